"""How much the doubtful kinds of defect count in the loss, given how many real ones are known."""

from collections.abc import Collection
from typing import NamedTuple

from napari_fcdd.training.pieces import Piece

_MARKS_NEEDED, _LABELS_A_MARK, _LEAST_SYNTHETIC = 5, 5, 0.2
_MANY_LABELS, _LEAST_LABELS = 40, 0.25


class Reliance(NamedTuple):
    synthetic: float  # in full until a few real defects are known, and then less
    labels: float  # less among few images, where each wrongly blamed cell would weigh much


def reliance(pieces: Collection[Piece]) -> Reliance:
    marked = {
        piece.item.fingerprint for piece in pieces if piece.item and piece.labels.defect.any()
    }
    labelled = {piece.unit for piece in pieces if piece.hidden}
    known = len(marked) + len(labelled) / _LABELS_A_MARK
    return Reliance(
        synthetic=max(_MARKS_NEEDED / max(known, _MARKS_NEEDED), _LEAST_SYNTHETIC),
        labels=min(max(len(labelled) / _MANY_LABELS, _LEAST_LABELS), 1),
    )
