"""What the model proposes on an image, for the user to accept or reject."""

from collections.abc import Callable

import numpy as np

from napari_fcdd.data.regions import Region, find_regions
from napari_fcdd.data.result import GOOD, Result
from napari_fcdd.gui.viewer.findings import MOST_OUTLINES
from napari_fcdd.project.queue import Card

_SPOT_RADIUS = 12


def propose(result: Result, card: Card, painted: Callable[[Region], bool]) -> list[Region]:
    """The regions that no stroke has settled or, if there never were any, the best guess."""
    regions = result.regions
    if not regions and result.cells is not None and result.geometry:
        if card.reason == "false alarm" and card.score and card.score.spot:
            # The model has learnt this image by heart; a head that had not was alarmed here.
            regions = [_spot(card.score.spot, result.geometry.source, card.score.value or 0)]
        elif card.label not in (None, GOOD) and not card.entry.painted and result.cells.any():
            level = 0.999 * float(result.cells.max())
            regions = find_regions(result.cells, result.geometry, level, result.pixel_size)[:1]
    unsettled = (region for region in regions if not painted(region))
    return [region for region, _ in zip(unsettled, range(MOST_OUTLINES), strict=False)]


def _spot(centre: tuple[int, int], shape: tuple[int, int], peak: float) -> Region:
    middle = np.clip(centre, 0, np.subtract(shape, 1))
    top, left = np.maximum(middle - _SPOT_RADIUS, 0).tolist()
    bottom, right = np.minimum(middle + _SPOT_RADIUS + 1, shape).tolist()
    rows, columns = np.ogrid[top:bottom, left:right]
    mask = np.hypot(rows - middle[0], columns - middle[1]) <= _SPOT_RADIUS
    box = top, left, bottom, right
    return Region(box, int(mask.sum()), 2.0 * _SPOT_RADIUS, peak, None, None, mask)
