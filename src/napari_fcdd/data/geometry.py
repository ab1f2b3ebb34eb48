"""Where each cell of a map lies in the source image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

Window = tuple[slice, slice]
WHOLE: Window = (slice(None), slice(None))


@dataclass(frozen=True)
class Grid:
    """Cell `i` is centred on pixel `offset + i * stride` of a network's input, on both axes."""

    stride: float = 1
    offset: float = 0
    spread: float = 0  # sigma of Gaussian upsampling in input pixels; 0 interpolates linearly


@dataclass(frozen=True)
class Geometry:
    """The path from a source image through crop and resize to a grid of cells.

    Pixel centres lie on whole numbers, as in napari.

    Examples
    --------
    >>> halved = Geometry((100, 100), (0, 0, 100, 100), (50, 50), Grid(stride=8, offset=3.5))
    >>> halved.centre(0, 1)
    (7.5, 23.5)
    """

    source: tuple[int, int]
    crop: tuple[int, int, int, int]  # top, left, height, width
    size: tuple[int, int]  # of the network's input
    grid: Grid = Grid()

    @property
    def scale(self) -> tuple[float, float]:
        """Source pixels per input pixel."""
        return self.crop[2] / self.size[0], self.crop[3] / self.size[1]

    @property
    def cell_size(self) -> tuple[float, float]:
        """Source pixels per cell."""
        return self.scale[0] * self.grid.stride, self.scale[1] * self.grid.stride

    def centre(self, row: float, column: float) -> tuple[float, float]:
        """The source coordinates of a cell."""
        y, x = (
            self.crop[axis] - 0.5 + (self.grid.offset + 0.5 + index * self.grid.stride) * scale
            for axis, (index, scale) in enumerate(zip((row, column), self.scale, strict=True))
        )
        return y, x

    def render(self, cells: NDArray[Any], window: Window = WHOLE) -> NDArray[np.float32]:
        """Spread `cells` (h, w) over the source's pixels in `window`; outside the crop is 0."""
        rows, columns = (self._weights(axis, cells.shape[axis], window[axis]) for axis in (0, 1))
        down, across = (slice(m.indices.min(), m.indices.max() + 1) for m in (rows, columns))
        spread = columns[:, across] @ cells[down, across].T.astype(np.float32)
        return rows[:, down] @ np.ascontiguousarray(spread.T)

    def coverage(self, mask: NDArray[np.bool_], shape: tuple[int, int]) -> NDArray[np.float32]:
        """The share of each of `shape` cells that `mask`, of the source's size, covers."""
        rows, columns = (self._weights(axis, shape[axis], slice(None)) for axis in (0, 1))
        covered = np.zeros((shape[0], mask.shape[1]), np.float32)
        marked = np.flatnonzero(mask.any(axis=1))
        for band in np.array_split(marked, 1 + marked.size // 2048):
            covered += rows[band].T @ mask[band].astype(np.float32)
        area = np.outer(rows.sum(axis=0), columns.sum(axis=0))
        return covered @ columns / np.maximum(area, 1e-6)

    def _weights(self, axis: int, count: int, span: slice) -> scipy.sparse.csr_array:
        """The (pixels, cells) matrix that interpolates along one axis."""
        pixels = np.arange(self.source[axis])[span]
        position = (pixels - self.centre(0, 0)[axis]) / self.cell_size[axis]
        position = np.clip(position, 0, count - 1)[:, None]
        sigma = self.grid.spread / self.grid.stride
        reach = 1 + int(3 * sigma)
        cells = position.astype(int) + np.arange(1 - reach, reach + 1)
        distance = np.abs(cells - position)
        weights = np.exp(-0.5 * (distance / sigma) ** 2) if sigma else 1 - distance
        weights *= (cells >= 0) & (cells < count)
        # Normalised, so that a defect in a corner shows at full strength.
        weights /= weights.sum(axis=1, keepdims=True)
        weights[(pixels < self.crop[axis]) | (pixels >= self.crop[axis] + self.crop[axis + 2])] = 0
        return scipy.sparse.csr_array(
            (
                weights.astype(np.float32).ravel(),
                cells.clip(0, count - 1).ravel(),
                np.arange(pixels.size + 1) * 2 * reach,
            ),
            shape=(pixels.size, count),
        )
