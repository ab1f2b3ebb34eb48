"""Self-contained HTML pages, in which users' text stays text."""

import base64
import io
from collections.abc import Callable
from typing import Any

import jinja2

from napari_fcdd.data.files import PathLike, replacing


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:.4g}"


def embedded(kind: str, save: Callable[..., object]) -> str:
    """A picture as the source of an ``img``. `save` is Pillow's or Matplotlib's."""
    content = io.BytesIO()
    save(content, format=kind)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def write_page(path: PathLike, template: str, **content: Any) -> None:
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    page = pages.get_template(template).render(number=number, **content)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")
