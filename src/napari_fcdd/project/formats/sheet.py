"""What the label formats have in common."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ValidationError

from napari_fcdd.data import polygons
from napari_fcdd.data.files import read_limited, replacing
from napari_fcdd.data.geometry import Window
from napari_fcdd.errors import InputError, describe

Shape = tuple[int, int]


class Mark(NamedTuple):
    """One object: a defect type, ``acceptable`` or ``ignore``, and its pixels within `window`."""

    name: str
    window: Window
    mask: polygons.Mask

    @property
    def corner(self) -> tuple[int, int]:
        return int(self.window[0].start), int(self.window[1].start)


@dataclass(frozen=True)
class Sheet:
    """One image's labels, as found in `file`. `marks` draws them for the image's shape."""

    file: Path
    image: str
    marks: Callable[[Shape], Iterator[Mark]]
    shape: Shape | None = None
    complete: bool = True


@dataclass(frozen=True)
class Drawing:
    """One image's labels, to be written."""

    name: str
    path: Path
    shape: Shape
    marks: Sequence[Mark]
    complete: bool


def outline(name: str, xy: ArrayLike, shape: Shape) -> Mark:
    """A polygon of (x, y) points, measured from the image's corner."""
    points = np.asarray(xy, float).reshape(-1, 2)[:, ::-1] - 0.5
    if len(points) < 3 or not (np.abs(points) < 2 * np.array(shape) + 2).all():
        raise ValueError(
            f"an outline of '{name}' has under 3 points, or lies far outside the image"
        )
    window, mask = polygons.fill(points, shape)
    if mask.size and not mask.any():  # thinner than a pixel, but meant all the same
        inside = np.round(points - (window[0].start, window[1].start)).astype(int)
        mask[*inside.clip(0, np.subtract(mask.shape, 1)).T] = True
    return Mark(name, window, mask)


def box(name: str, left: float, top: float, right: float, bottom: float, shape: Shape) -> Mark:
    return outline(name, polygons.box_corners(left, top, right, bottom), shape)


def borders(mark: Mark) -> list[np.ndarray]:
    """The outline, then the holes' rims, as (x, y) points measured from the image's corner."""
    return [(points[:-1] + mark.corner + 0.5)[:, ::-1] for points in polygons.trace(mark.mask)]


def read_text(path: Path) -> str:
    content = read_limited(path)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not Unicode text; save it as UTF-8") from error


def read_json[Record: BaseModel](path: Path, kind: type[Record], title: str) -> Record:
    try:
        return kind.model_validate_json(read_text(path))
    except ValidationError as error:
        raise InputError(f"{path}: is not a {title} file ({describe(error)})") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path, durable=False) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content))
