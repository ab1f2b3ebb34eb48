"""Making a draft map's peak exact, so that a score does not depend on the draft's rounding."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from napari_fcdd.data.geometry import Window
from napari_fcdd.models import tiling

Cells = NDArray[np.float32]

_REACH = 4  # cells around a peak
_MOST_PEAKS = 24  # more would take longer than all of the map
_SAFETY = 2  # times the largest error seen
_NEGLIGIBLE = 0.002  # thresholds lie near 1


def confirmed(
    draft: Cells, counted: NDArray[np.bool_], exactly: Callable[[Window], Cells]
) -> Cells:
    """`draft`, redone `exactly` around every `counted` cell that may be the hottest.

    The redone cells show how far off the draft can be, and so which others are in doubt.
    """
    cells, doubtful = draft.copy(), np.where(counted, _logits(draft), -np.inf)
    hottest, error = -np.inf, 0.0
    for _ in range(_MOST_PEAKS):
        if doubtful.max() + _SAFETY * error <= hottest:
            return cells
        peak = np.unravel_index(doubtful.argmax(), cells.shape)
        row, column = (slice(int(at), int(at) + 1) for at in peak)
        window = tiling.widened((row, column), _REACH, cells.shape)
        cells[window], doubtful[window] = exactly(window), -np.inf
        error = max(error, float(np.abs(_logits(cells[window]) - _logits(draft[window])).max()))
        hottest = max(hottest, float(_logits(cells[window][counted[window]] + _NEGLIGIBLE).max()))
    return exactly(tiling.whole(cells.shape))


def _logits(cells: Cells) -> Cells:
    """Undoes the head's last two steps: the error is about the same at every logit."""
    softplus = np.sqrt(cells) * np.sqrt(cells + 2) + 1e-6
    return softplus + np.log(-np.expm1(-softplus))
