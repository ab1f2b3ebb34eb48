"""COCO: one JSON file of polygons, run lengths or boxes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from napari_fcdd.data import polygons
from napari_fcdd.data.geometry import WHOLE
from napari_fcdd.errors import InputError
from napari_fcdd.project.formats import sheet
from napari_fcdd.project.formats.sheet import Drawing, Mark, Shape, Sheet


class _Runs(BaseModel):
    size: tuple[int, int]
    counts: str | list[int]


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    segmentation: list[list[float]] | _Runs | None = None
    bbox: tuple[float, float, float, float] | tuple[()] | None = None


class _Image(BaseModel):
    id: int | str
    file_name: str
    height: int | None = None
    width: int | None = None
    complete: bool = True


class _Category(BaseModel):
    id: int | str
    name: str


class _File(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read(path: Path) -> Iterator[Sheet]:
    content = sheet.read_json(path, _File, "COCO")
    names = {category.id: category.name for category in content.categories}
    by_image = defaultdict(list)
    for annotation in content.annotations:
        if annotation.category_id not in names:
            raise InputError(f"{path}: category {annotation.category_id} is used but not listed")
        by_image[annotation.image_id].append((names[annotation.category_id], annotation))
    if unlisted := by_image.keys() - {image.id for image in content.images}:
        raise InputError(f"{path}: image {unlisted.pop()} is annotated but not listed")
    for image in content.images:
        shape = (image.height, image.width) if image.height and image.width else None
        yield Sheet(
            path, image.file_name, partial(_marks, by_image[image.id]), shape, image.complete
        )


def _marks(annotations: list[tuple[str, _Annotation]], shape: Shape) -> Iterator[Mark]:
    for name, annotation in annotations:
        if isinstance(runs := annotation.segmentation, _Runs):
            if runs.size != shape:
                raise ValueError(f"a mask of '{name}' is {runs.size}, but its image is {shape}")
            yield Mark(name, WHOLE, polygons.decode_runs(runs.model_dump()))
        elif runs and any(runs):
            yield from (sheet.outline(name, points, shape) for points in runs)
        elif annotation.bbox:
            left, top, width, height = annotation.bbox
            yield sheet.box(name, left, top, left + width, top + height, shape)
        else:
            raise ValueError(f"an annotation of '{name}' has neither an outline nor a box")


def write(folder: Path, drawings: Iterable[Drawing], names: Sequence[str]) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, drawing in enumerate(drawings, 1):
        height, width = drawing.shape
        image = _Image(id=number, file_name=drawing.name, height=height, width=width)
        images.append(image.model_dump() | {"complete": drawing.complete})
        for mark in drawing.marks:
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": names.index(mark.name) + 1,
                    "segmentation": _segmentation(mark, drawing.shape),
                    "bbox": [*mark.corner[::-1], *mark.mask.shape[::-1]],
                    "area": int(mark.mask.sum()),
                    "iscrowd": 0,
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    sheet.write_json(folder / "annotations.json", content)


def _segmentation(mark: Mark, shape: Shape) -> Any:
    """A polygon, which every tool reads, unless there is a hole."""
    outline, *holes = sheet.borders(mark)
    if not holes:
        return [outline.ravel().tolist()]
    whole = np.zeros(shape, bool, order="F")
    whole[mark.window] = mark.mask
    return polygons.encode_runs(whole)
