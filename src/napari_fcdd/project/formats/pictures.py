"""Mask images, as ``--masks`` takes them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image

from napari_fcdd.data.files import find_images, replacing
from napari_fcdd.data.geometry import WHOLE
from napari_fcdd.data.masks import mask_stem, read_mask
from napari_fcdd.project.formats.sheet import Drawing, Mark, Shape, Sheet


def read(path: Path) -> Iterator[Sheet]:
    for file in find_images(path) if path.is_dir() else [path]:
        yield Sheet(file, str(file.absolute().with_stem(mask_stem(file))), partial(_marks, file))


def _marks(file: Path, shape: Shape) -> Iterator[Mark]:
    """A mask names no type, so the image's own label does."""
    yield Mark("", WHOLE, read_mask(file, shape))


def write(folder: Path, drawings: Iterable[Drawing], names: Sequence[str]) -> None:
    for drawing in drawings:
        pixels = np.zeros(drawing.shape, np.uint8)
        for mark in drawing.marks:
            pixels[mark.window][mark.mask] = 255
        file = folder / drawing.name
        with replacing(file.with_name(f"{file.stem}_mask.png"), durable=False) as scratch:
            PIL.Image.fromarray(pixels).save(scratch, compress_level=1)
