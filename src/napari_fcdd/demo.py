"""Synthetic photos of a fibrous material, with hairline splits and frayed tips."""

from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from scipy import ndimage
from skimage import draw

from napari_fcdd.data.files import replacing
from napari_fcdd.progress import Listener, silent, track

SHAPE = (1942, 2590)
SAMPLE_SEED = 1000  # of the image that is shown; training uses the seeds from 0
_FIBRE_WIDTH = 26


def fibres(
    seed: int, defects: int = 0, shape: tuple[int, int] = SHAPE
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """A grey photo of upright fibres, and the mask of its `defects`."""
    rng = np.random.default_rng(seed)
    height, width = shape
    rows, columns = np.arange(height, dtype=np.float32)[:, None], np.arange(width, dtype=np.float32)

    def cloud(cell: tuple[int, int]) -> NDArray[np.float32]:
        coarse = rng.standard_normal((height // cell[0] + 2, width // cell[1] + 2), np.float32)
        return np.asarray(
            PIL.Image.fromarray(coarse).resize((width, height), PIL.Image.Resampling.BICUBIC)
        )

    position = (columns + 7 * cloud((700, 160))) / _FIBRE_WIDTH + 4
    fibre = position.astype(np.intp)
    across = 2 * (position - np.floor(position)) - 1
    count = int(fibre.max()) + 1
    tips = (height * rng.uniform(0.08, 0.16, count)).astype(np.float32)
    cover = np.clip((rows - tips[fibre] - 14 * across**2) / 3, 0, 1)
    shade = rng.uniform(0.62, 0.8, count).astype(np.float32)[fibre] * (1 - 0.62 * across**4)
    photo = 0.13 + cover * (shade + 0.022 * cloud((60, 3)) - 0.13)
    photo *= rng.uniform(0.95, 1.05) + 0.025 * cloud((900, 900))

    mask = np.zeros(shape, bool)
    for number in range(defects):
        column = int(rng.uniform(0.12, 0.88) * width)
        if (seed + number) % 2:  # a split runs along the middle of a fibre
            start = int(rng.uniform(0.25, 0.75) * height)
            along = np.arange(start, min(start + int(rng.integers(30, 70)), height))
            middle = (
                fibre[start, column] + 0.5 + rng.uniform(-0.2, 0.2) * np.linspace(-1, 1, along.size)
            )
            strands = [(along, np.abs(position[along] - middle[:, None]).argmin(axis=1))]
            _mark(photo, mask, strands, 0.22)
        else:  # strands fan out from a tip
            own = fibre[int(0.12 * height), column]
            row = int(tips[own]) + 2
            column = int(np.abs(position[row] - own - 0.5).argmin())
            ends = [
                (row - rng.integers(14, 30), column + reach) for reach in rng.integers(-14, 15, 3)
            ]
            _mark(photo, mask, [draw.line(row, column, *end) for end in ends], 0.6)
    photo += 0.008 * rng.standard_normal(shape, np.float32)
    return (255 * photo.clip(0, 1)).astype(np.uint8), mask


def _mark(
    photo: NDArray[np.float32], mask: NDArray[np.bool_], strands: list[Any], grey: float
) -> None:
    rows, columns = np.clip(np.hstack(strands), 0, np.subtract(photo.shape, 1)[:, None])
    top, left = max(rows.min() - 4, 0), max(columns.min() - 4, 0)
    window = slice(top, rows.max() + 5), slice(left, columns.max() + 5)
    line = np.zeros_like(photo[window])
    line[rows - top, columns - left] = 1
    line = np.minimum(1.7 * ndimage.gaussian_filter(line, 0.7), 1)
    photo[window] += line * (grey - photo[window])
    mask[window] |= line > 0.25


def write_fibres(
    folder: Path,
    count: int = 6,
    shape: tuple[int, int] = SHAPE,
    *,
    seed: int = 0,
    defects: int = 4,
    progress: Listener = silent,
) -> Path:
    """Write `count` images each to ``good`` and ``defective``, and their ``masks``."""
    for index in track(range(2 * count), "Drawing synthetic fibres", progress):
        bad = index >= count
        photo, mask = fibres(seed + index, defects * bad, shape)
        files = {"defective": photo, "masks": mask} if bad else {"good": photo}
        for name, pixels in files.items():
            with replacing(
                folder / name / f"synthetic_{seed + index:02}.png", durable=False
            ) as scratch:
                PIL.Image.fromarray(pixels).save(scratch, compress_level=1)
    return folder
