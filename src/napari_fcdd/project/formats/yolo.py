"""YOLO: one text file per image, with a box or a polygon on each line, in shares of the image."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import yaml

from napari_fcdd.data.files import find_files
from napari_fcdd.errors import InputError
from napari_fcdd.project.formats import sheet
from napari_fcdd.project.formats.sheet import Drawing, Mark, Shape, Sheet

_CLASS_LISTS = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names")


def read(path: Path) -> Iterator[Sheet]:
    names = _class_names(path)
    for file in find_files(path, ".txt"):
        if file.name.casefold() not in _CLASS_LISTS:
            yield Sheet(file, str(file.absolute()), partial(_marks, file, names))


def _class_names(path: Path) -> dict[int, str]:
    folders = [path, *path.absolute().parents[:2]]
    file = next((f / n for f in folders for n in _CLASS_LISTS if (f / n).is_file()), None)
    if file is None:
        return {}
    text = sheet.read_text(file)
    try:
        names = (
            yaml.safe_load(text)["names"] if file.suffix == ".yaml" else text.strip().splitlines()
        )
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): str(name) for number, name in numbered}
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file}: has no list of class names") from error


def _marks(file: Path, names: dict[int, str], shape: Shape) -> Iterator[Mark]:
    for place, line in enumerate(sheet.read_text(file).splitlines(), 1):
        if not line.strip():
            continue
        try:
            number, *values = map(float, line.split())
        except ValueError:
            raise ValueError(f"line {place} is not numbers with spaces between them") from None
        if len(values) == 5:  # a predicted box, with its confidence
            values.pop()
        if len(values) < 4 or len(values) % 2 or not all(-0.5 <= v <= 1.5 for v in values):
            raise ValueError(f"line {place} is not a class, then a box or points from 0 to 1")
        if not number.is_integer() or (names and number not in names):
            raise ValueError(f"line {place} has class {number:g}, which is not in the list")
        name = names.get(int(number), f"class {number:g}")
        points = np.reshape(values, (-1, 2)) * shape[::-1]
        if len(points) == 2:
            centre, size = points
            yield sheet.box(name, *(centre - size / 2), *(centre + size / 2), shape)  # type: ignore[call-arg]
        else:
            yield sheet.outline(name, points, shape)


def write(folder: Path, drawings: Iterable[Drawing], names: Sequence[str]) -> None:
    """YOLO has no holes, so they are filled."""
    sheet.write_text(folder / "classes.txt", "".join(f"{name}\n" for name in names))
    for drawing in drawings:
        lines = []
        for mark in drawing.marks:
            shares = (sheet.borders(mark)[0] / drawing.shape[::-1]).ravel()
            lines.append(f"{names.index(mark.name)} {' '.join(f'{v:.7f}' for v in shares)}\n")
        sheet.write_text((folder / "labels" / drawing.name).with_suffix(".txt"), "".join(lines))
