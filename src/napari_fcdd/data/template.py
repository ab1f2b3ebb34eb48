"""Finding the same part in every image, by normalised cross-correlation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import skimage
from numpy.typing import NDArray

from napari_fcdd.data.images import Image
from napari_fcdd.errors import InputError, UsageError

Box = tuple[int, int, int, int]  # top, left, height, width

LEAST_MATCH = 0.5
_COARSE_SIDE = 48  # the template's shorter side during the search of the whole image


@dataclass(frozen=True)
class Template:
    """A grey (h, w) picture of the part."""

    pixels: NDArray[np.float32]

    @classmethod
    def cut(cls, image: Image, box: Box) -> Template:
        top, left, height, width = box
        pixels = _grey(image.pixels[max(top, 0) : top + height, max(left, 0) : left + width])
        if pixels.shape != (height, width) or min(height, width) < 8:
            raise UsageError(f"{image.name}: the crop {box} must lie inside it and span 8 px")
        if pixels.std() == 0:
            raise UsageError(f"{image.name}: the crop {box} is blank, so it cannot be found again")
        return cls(pixels)

    def locate(self, image: Image) -> Box:
        """Search a reduced image, then refine to the pixel."""
        height, width = self.pixels.shape
        if image.shape[0] < height or image.shape[1] < width:
            raise InputError(f"{image.name}: is smaller than the model's {width}×{height} crop")
        grey = _grey(image.pixels)
        step = max(1, min(height, width) // _COARSE_SIDE)
        row, column, _ = _best(_reduce(grey, step), _reduce(self.pixels, step))
        top, left = (
            max(0, min(index * step, room) - 2 * step)
            for index, room in ((row, grey.shape[0] - height), (column, grey.shape[1] - width))
        )
        near = grey[top : top + height + 4 * step, left : left + width + 4 * step]
        row, column, match = _best(near, self.pixels)
        if match < LEAST_MATCH:
            raise InputError(
                f"{image.name}: the part to crop was not found "
                f"(best match {match:.2f}, needed {LEAST_MATCH})"
            )
        return top + row, left + column, height, width


def _grey(pixels: NDArray[Any]) -> NDArray[np.float32]:
    return np.nan_to_num(np.asarray(pixels.mean(axis=2, dtype=np.float32)), posinf=0, neginf=0)


def _reduce(grey: NDArray[np.float32], step: int) -> NDArray[np.float32]:
    rows, columns = (length // step * step for length in grey.shape)
    return skimage.transform.downscale_local_mean(grey[:rows, :columns], step)


def _best(grey: NDArray[np.float32], pattern: NDArray[np.float32]) -> tuple[int, int, float]:
    # Float32 sums cancel on flat backgrounds, and would report a match there.
    response = skimage.feature.match_template(grey.astype(np.float64), pattern.astype(np.float64))
    row, column = np.unravel_index(response.argmax(), response.shape)
    return int(row), int(column), float(response[row, column])
