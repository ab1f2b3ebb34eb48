"""How well maps agree with masks."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from sklearn.metrics import average_precision_score

from napari_fcdd.data.regions import Region
from napari_fcdd.evaluation.metrics import Figures, share

TOLERANCE = 16  # pixels between a peak or a region and the mask, for it to count as a hit
_SIZES = {"under 100 px": 100, "100 to 999 px": 1000, "1,000 to 9,999 px": 10_000, "larger": np.inf}
_DROPPED_BITS = 13

Heat = NDArray[np.float32]
Mask = NDArray[np.bool_]


class PixelRanking:
    """Average precision over any number of pixels, in fixed memory.

    Values are counted in bins 0.1% wide, by their leading bits. Negative values count as 0.
    """

    def __init__(self) -> None:
        self._counts = np.zeros((2, 2 ** (31 - _DROPPED_BITS)), np.int64)

    def add(self, heat: Heat, mask: Mask | None) -> None:
        bins = np.maximum(heat.astype(np.float32, copy=False).view(np.int32), 0) >> _DROPPED_BITS
        size = self._counts.shape[1]
        inside = np.bincount(bins[mask], minlength=size) if mask is not None else 0
        self._counts[0] += np.bincount(bins.ravel(), minlength=size) - inside
        self._counts[1] += inside

    def average_precision(self) -> float | None:
        if not self._counts[1].any():
            return None
        truth, level = np.nonzero(self._counts)
        return float(
            average_precision_score(truth, level, sample_weight=self._counts[truth, level])
        )


def peak_hit(heat: Heat, mask: Mask) -> bool:
    """Whether the hottest pixel lies within `TOLERANCE` of the mask. A flat map hits nothing."""
    peak = np.unravel_index(heat.argmax(), heat.shape)
    corner = [max(0, int(at) - TOLERANCE) for at in peak]
    near = np.argwhere(
        mask[corner[0] : peak[0] + TOLERANCE + 1, corner[1] : peak[1] + TOLERANCE + 1]
    )
    close = np.hypot(*(near + corner - np.array(peak)).T) <= TOLERANCE
    return bool(close.any() and heat.max() > heat.min())


def mass_inside(heat: Heat, mask: Mask) -> float:
    """The share of the map's positive mass that lies on the mask."""
    positive = np.maximum(heat, 0)
    return share(positive[mask].sum(dtype=float), positive.sum(dtype=float)) or 0.0


class Localisation:
    """Gathers maps with their masks; a good image has none."""

    def __init__(self) -> None:
        self._ranking = PixelRanking()
        self._hits: list[bool] = []
        self._defects: Counter[str] = Counter()
        self._found: Counter[str] = Counter()

    def add(self, heat: Heat, mask: Mask | None, regions: list[Region]) -> None:
        self._ranking.add(heat, mask)
        if mask is None:
            return
        self._hits.append(peak_hit(heat, mask))
        flagged = np.zeros_like(mask)
        for region in regions:
            top, left, bottom, right = region.box
            flagged[top:bottom, left:right] |= region.mask
        labels, _ = ndimage.label(mask, np.ones((3, 3)))
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            around = tuple(slice(max(0, s.start - TOLERANCE), s.stop + TOLERANCE) for s in box)
            defect = labels[around] == label
            size = next(name for name, limit in _SIZES.items() if defect.sum() < limit)
            near = ndimage.distance_transform_edt(~defect) <= TOLERANCE
            self._defects[size] += 1
            self._found[size] += bool(flagged[around][near].any())

    def figures(self) -> Figures:
        if not self._hits:
            return {}
        return {
            "pixel_ap": self._ranking.average_precision(),
            "peak_hit": float(np.mean(self._hits)),
            "found_by_size": {
                size: {"found": self._found[size], "of": self._defects[size]}
                for size in _SIZES
                if self._defects[size]
            },
        }
