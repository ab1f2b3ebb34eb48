"""From held-out maps to the scores that the threshold is chosen on."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from torch import Tensor

from napari_fcdd.data.geometry import Grid
from napari_fcdd.header import Calibration, HeldOut
from napari_fcdd.training.pieces import Piece
from napari_fcdd.training.pools import around

_NEAR = 3  # cells from a defect, within which a response is no false alarm
# One net that saw part of the images peaks higher than the mean of all. In cross-validation
# it did so by 0.7 to 1.6 log odds on good images, and by less on defective ones. Held-out
# bands get no such allowance: they are more like the rest of their image than a new one is.
_EXCESS = 0.75


def calibrate(
    maps: Iterable[tuple[Piece, Tensor]], grid: Grid
) -> tuple[Calibration, dict[str, HeldOut]]:
    """The good and the defective units' scores, and those of the images that were seen whole."""
    good: dict[Hashable, float] = defaultdict(float)
    defective: dict[Hashable, float] = defaultdict(float)
    images: dict[str, HeldOut] = {}
    banded = False
    for piece, heat in maps:
        assert piece.item
        banded |= piece.unit != piece.item.fingerprint
        labels, heat = piece.labels, heat * piece.labels.judged
        near = around(labels.defect, _NEAR)
        if piece.good:
            good[piece.unit] = max(good[piece.unit], float((heat * (labels.sound & ~near)).max()))
        if piece.hidden or labels.defect.any():
            peak = (heat * near if piece.good and not piece.hidden else heat).max()
            defective[piece.unit] = max(defective[piece.unit], float(peak))
        earlier = images.get(piece.item.fingerprint)
        if piece.item.sample.label and (earlier is None or heat.max() > earlier.score):
            row, column = divmod(int(heat.argmax()), heat.shape[1])
            geometry = replace(piece.item.geometry, grid=grid)
            y, x = geometry.centre(piece.corner[0] + row, piece.corner[1] + column)
            images[piece.item.fingerprint] = HeldOut(score=heat.max(), spot=(round(y), round(x)))
    scores = Calibration(
        good=tuple(good.values()),
        defective=tuple(defective.values()),
        excess=0 if banded else _EXCESS,
    )
    return scores, images
