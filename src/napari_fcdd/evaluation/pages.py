"""Self-contained HTML pages, in which users' text stays text."""

from typing import Any

import jinja2

from napari_fcdd.data.files import PathLike, replacing


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:.4g}"


def write_page(path: PathLike, template: str, **content: Any) -> None:
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    page = pages.get_template(template).render(number=number, **content)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")
