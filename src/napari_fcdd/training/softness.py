"""How wide an image's sharpest features are. No defect in it is much sharper than those."""

import numpy as np
from numpy.typing import NDArray
from skimage.measure import block_reduce

_BLOCKS = (2, 4, 8)  # pixels a side; single pixels would show mostly noise
_STRONGEST = 0.999


def curvatures(pixels: NDArray[np.float32]) -> list[float]:
    """The strongest second differences of (H, W, C) `pixels`, averaged over each of `_BLOCKS`."""
    found = []
    for side in _BLOCKS:
        rows, columns = (length // side * side for length in pixels.shape[:2])
        means = block_reduce(pixels[:rows, :columns], (side, side, 1), np.mean)
        bends = np.concatenate([np.diff(means, 2, axis).ravel() for axis in (0, 1)])
        found.append(float(np.quantile(np.abs(bends), _STRONGEST)) if bends.size else 0)
    return found


def blur(curvatures: NDArray[np.float64]) -> int:
    """The largest block that bends twice as much as every finer one; 1 for a sharp image.

    Within a blurred edge, the bend grows with the square of the block. Across a sharp edge it
    stays the same, and that of noise or a fine texture falls.

    Examples
    --------
    >>> blur(np.array([3, 12, 20])), blur(np.array([30, 12, 48]))
    (4, 1)
    """
    finer = np.maximum.accumulate(curvatures)
    rising = zip(_BLOCKS[1:], curvatures[1:] > 2 * finer[:-1], strict=True)
    return max((side for side, rises in rising if rises), default=1)
