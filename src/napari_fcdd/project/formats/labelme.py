"""LabelMe: one JSON file per image."""

import base64
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import imagecodecs
import numpy as np
from pydantic import BaseModel
from scipy import ndimage
from skimage import draw

from napari_fcdd.data.files import find_files
from napari_fcdd.project.formats import sheet
from napari_fcdd.project.formats.sheet import Drawing, Mark, Shape, Sheet

_LINE_RADIUS = 2  # pixels: lines and points have no width of their own


class _Shape(BaseModel):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: str | None = None


class _File(BaseModel):
    shapes: list[_Shape]
    imagePath: str
    imageHeight: int | None = None
    imageWidth: int | None = None
    flags: dict[str, Any] | None = None


def read(path: Path) -> Iterator[Sheet]:
    for file in find_files(path, ".json"):
        content = sheet.read_json(file, _File, "LabelMe")
        image = (file.parent / PureWindowsPath(content.imagePath).as_posix()).absolute()
        height, width = content.imageHeight, content.imageWidth
        yield Sheet(
            file,
            os.path.normpath(image),
            partial(_marks, content.shapes),
            (height, width) if height and width else None,
            bool((content.flags or {}).get("complete", True)),
        )


def _marks(shapes: list[_Shape], size: Shape) -> Iterator[Mark]:
    for shape in shapes:
        name, points, kind = shape.label, np.array(shape.points), shape.shape_type or "polygon"
        if kind == "polygon" or (kind.endswith("rectangle") and len(points) == 4):
            yield sheet.outline(name, points, size)
        elif kind == "rectangle":
            yield sheet.box(name, *points.ravel(), size)  # type: ignore[call-arg]
        elif kind == "circle":
            centre, rim = points
            turn = np.linspace(0, 2 * np.pi, 64, endpoint=False)[:, None]
            ring = np.hstack([np.cos(turn), np.sin(turn)]) * np.hypot(*(rim - centre))
            yield sheet.outline(name, centre + ring, size)
        elif kind == "mask":
            yield _picture(shape, size)
        elif kind in ("point", "line", "linestrip"):
            yield _line(name, points, size)
        else:
            raise ValueError(f"'{name}' has the unknown shape type '{kind}'")


def _picture(shape: _Shape, size: Shape) -> Mark:
    mask = np.atleast_3d(imagecodecs.png_decode(base64.b64decode(shape.mask or "")))[..., 0] > 0
    left, top = (int(at) for at in shape.points[0])
    if min(left, top) < 0:
        raise ValueError(f"a mask of '{shape.label}' starts outside the image")
    mask = mask[: max(size[0] - top, 0), : max(size[1] - left, 0)]
    return Mark(shape.label, np.s_[top : top + mask.shape[0], left : left + mask.shape[1]], mask)


def _line(name: str, xy: np.ndarray, size: Shape) -> Mark:
    points = xy[:, ::-1].clip(0, np.subtract(size, 1)).astype(int)
    start = np.maximum(points.min(axis=0) - _LINE_RADIUS, 0)
    stop = np.minimum(points.max(axis=0) + _LINE_RADIUS + 1, size)
    mask = np.zeros(stop - start, bool)
    for first, second in zip(
        points - start, [*points[1:] - start, points[-1] - start], strict=True
    ):
        mask[draw.line(*first, *second)] = True
    window = slice(start[0], stop[0]), slice(start[1], stop[1])
    return Mark(name, window, ndimage.binary_dilation(mask, iterations=_LINE_RADIUS))


def write(folder: Path, drawings: Iterable[Drawing], names: Sequence[str]) -> None:
    for drawing in drawings:
        file = (folder / drawing.name).with_suffix(".json").absolute()
        near = drawing.path.drive == file.drive
        content = {
            "version": "5.5.0",
            "flags": {"complete": drawing.complete},
            "shapes": [_shape(mark) for mark in drawing.marks],
            "imagePath": os.path.relpath(drawing.path, file.parent) if near else str(drawing.path),
            "imageData": None,
            "imageHeight": drawing.shape[0],
            "imageWidth": drawing.shape[1],
        }
        sheet.write_json(file, content)


def _shape(mark: Mark) -> dict[str, Any]:
    outline, *holes = sheet.borders(mark)
    shape: dict[str, Any] = {"label": mark.name, "group_id": None, "flags": {}}
    if not holes:
        return shape | {"shape_type": "polygon", "points": outline.tolist()}
    (top, left), (height, width) = mark.corner, mark.mask.shape
    picture = base64.b64encode(imagecodecs.png_encode(mark.mask.astype(np.uint8))).decode()
    corners = [[left, top], [left + width - 1, top + height - 1]]
    return shape | {"shape_type": "mask", "points": corners, "mask": picture}
