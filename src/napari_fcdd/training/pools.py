"""The cells that the default head learns from, sampled from each piece and pooled by kind."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from napari_fcdd.models import tiling
from napari_fcdd.models.heads import MEMBERS, CellHead, Features
from napari_fcdd.training.pieces import Labels, Piece

_SUSPECTS, _FEWEST_SUSPECTS = 64, 16  # cells of an image with only a label
_BOX_RIVALS = 4  # cells of a box, of which only the hottest is taken for the defect
_POOLED_CELLS = 60_000
_SEARCHES_KEPT = 5
_SLACK = 1  # cells by which a drawn mask may be off
_SMALL_DEFECT = 8  # cells; all up to this size count alike
_LARGEST_SHARE = 4
_RIM = 0.25  # the weight of the cells around a defect, against all of the image's others


@dataclass(frozen=True)
class Kind:
    """A pool of training rows: how many each step draws, and their weight in the loss.

    Of a defective row's cells, the `blamed` hottest take the loss.
    """

    name: str
    drawn: int
    weight: float
    defective: bool
    blamed: int = 1


ORDINARY = Kind("ordinary", 256, 3, False)
ALARM = Kind("false alarm", 384, 3, False)
ACCEPTED = Kind("accepted", 64, 3, False)
MARKED = Kind("marked", 192, 1, True)
SYNTHETIC = Kind("synthetic", 192, 1, True)
SUSPECT = Kind("suspect", 12, 1, True, blamed=4)
EDGE = Kind("edge", 96, 1, False)  # a row is a defect's cell, and a neighbour with less of it


@dataclass
class _Sampled:
    """Rows are (count, cells in a row, inputs), in half precision."""

    piece: Piece
    drawn: dict[Kind, Tensor] = field(default_factory=dict)  # cells that are yet to be gathered
    rows: dict[Kind, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    suspects: tuple[Tensor, Tensor] | None = None  # their heat, and their rows


class Pools:
    """Only `sample` draws random numbers, so pieces may be gathered and searched side by side."""

    def __init__(self, head: CellHead, pieces: list[Piece]) -> None:
        self._head = head
        self._quota = max(8, min(_POOLED_CELLS // len(pieces), 512))
        masks = [piece.labels.defect for piece in pieces if piece.item]
        self._rivals = _BOX_RIVALS if are_boxes(masks) else 1
        self._sampled: dict[Hashable, _Sampled] = {}

    def sample(self, piece: Piece) -> None:
        """Draw a piece's sound and defective cells, in place of any drawn from it before."""
        sampled = self._sampled[piece.key] = _Sampled(piece)
        if (sound := _surely_sound(piece)).any():
            sampled.drawn[ORDINARY] = draw(sound * _sound_weights(piece), self._quota)
        elif piece.hidden and (judged := piece.labels.judged.flatten()).any():
            # Most of it is sound. Else the head could tell it by its camera's noise or its light.
            sampled.drawn[ORDINARY] = draw(judged * _sound_weights(piece), self._quota // 4)
        if not piece.labels.defect.any():
            return
        weights, count = _defect_weights(piece), min(128, 2 * self._quota)
        if piece.synthetic:  # ranking its edges would weaken the response to real defects
            sampled.drawn[SYNTHETIC] = draw(weights, count)
            return
        rows = int(_share(piece.labels.defect) * count)
        sampled.drawn[MARKED] = draw(weights, rows * self._rivals).view(rows, -1)
        if len(pairs := edge_pairs(piece.labels, min(32, self._quota))):
            sampled.drawn[EDGE] = pairs

    def gather(self, piece: Piece, features: Features) -> None:
        """Add the cells that were drawn since the last time."""
        sampled = self._sampled[piece.key]
        for kind, cells in sampled.drawn.items():
            sampled.rows[kind].append(self._rows(features, cells))
        sampled.drawn.clear()

    def search(self, piece: Piece, features: Features, heat: Tensor, *, suspects: bool) -> None:
        """Add the sound cells that are hottest and, with `suspects`, the unknown ones."""
        sampled, labels, heat = self._sampled[piece.key], piece.labels, heat.flatten()
        sound = _surely_sound(piece)
        for kind, allowed, count in (
            (ALARM, sound, self._quota // 4),
            (ACCEPTED, sound & labels.accepted.flatten(), 16),
        ):
            if allowed.any():
                sampled.rows[kind].append(self._rows(features, _hottest(heat, allowed, count)))
                del sampled.rows[kind][:-_SEARCHES_KEPT]
        if suspects and piece.hidden and (unknown := labels.judged.flatten() & ~sound).any():
            cells = _hottest(heat, unknown, _SUSPECTS)
            sampled.suspects = heat[cells], self._rows(features, cells)

    def stacked(self) -> dict[Kind, tuple[Tensor, Tensor]]:
        """Each pool's (n, cells in a row, inputs), and which members may learn from each row."""
        pools: dict[Kind, list[tuple[Tensor, int]]] = defaultdict(list)
        suspects = defaultdict(list)
        for sampled in self._sampled.values():
            for kind, parts in sampled.rows.items():
                pools[kind] += [(part, sampled.piece.fold) for part in parts]
            if sampled.suspects:
                suspects[sampled.piece.unit].append((*sampled.suspects, sampled.piece.fold))
        size = max(_FEWEST_SUSPECTS, min(_SUSPECTS, _POOLED_CELLS // max(len(suspects), 1)))
        pools[SUSPECT] = [_bag(found, size) for found in suspects.values()]
        return {kind: _stacked(pool) for kind, pool in pools.items() if pool}

    def _rows(self, features: Features, cells: Tensor) -> Tensor:
        """The head's input for (count,) or (count, cells in a row) of a piece's cells."""
        width = features.detail.shape[3]
        rows, columns = cells.flatten() // width, cells.flatten() % width
        detail = self._head.detail_scale(features.detail[0].permute(1, 2, 0)[rows, columns])
        context = tiling.sample(features.context[0], features.rows[rows], features.columns[columns])
        inputs = torch.cat([detail, context], dim=1).clamp_(-1e4, 1e4).half()
        return inputs.unflatten(0, (len(cells), -1))


def draw(weights: Tensor, count: int) -> Tensor:
    return torch.multinomial(weights, count, replacement=True)


def around(defect: Tensor, reach: int) -> Tensor:
    if not defect.any():
        return torch.zeros(defect.shape, dtype=torch.bool)
    return functional.max_pool2d(defect[None], 2 * reach + 1, 1, reach)[0] > 0


def are_boxes(defects: list[Tensor]) -> bool:
    """Whether most marks are upright rectangles, of those that are large enough to tell."""
    boxes = []
    for defect in (defect.numpy() for defect in defects if defect.any()):
        for extent in ndimage.find_objects(ndimage.label(defect > 0.25)[0]):
            if min((cover := defect[extent]).shape) > 2:
                rectangle = np.outer(cover.max(axis=1), cover.max(axis=0)) / cover.max()
                boxes.append(np.allclose(cover, rectangle, atol=0.1))
    return sum(boxes) > len(boxes) / 2


def edge_pairs(labels: Labels, count: int) -> Tensor:
    """Draw (count, 2) cells: one well covered by a defect, and a neighbour far less so.

    There are none where it is not known that a defect ends, as at a stroke over only part of it.
    """
    most, at = functional.max_pool2d(labels.defect[None], 3, 1, 1, return_indices=True)
    central = most > (0.5 * functional.max_pool2d(most, 3, 1, 1)).clamp(min=0.05)
    outside = (labels.defect < 0.4 * most) & around(labels.sound.float(), 1) & labels.judged
    if not (weights := (most * central * outside).flatten()).any():
        return torch.empty(0, 2)
    cells = draw(weights, count)
    return torch.stack([at.flatten()[cells], cells], dim=1)


def _surely_sound(piece: Piece) -> Tensor:
    """Drawn masks are loose, so the cells beside one are neither right nor wrong to respond."""
    beside = around(piece.labels.defect, 0 if piece.synthetic else _SLACK)
    return (piece.labels.sound & ~beside).flatten()


def _hottest(heat: Tensor, allowed: Tensor, count: int) -> Tensor:
    return heat.masked_fill(~allowed, -torch.inf).topk(min(count, int(allowed.sum()))).indices


def _sound_weights(piece: Piece) -> Tensor:
    """Favour the image's edge, which sees padding, and defects' rims, which sharpen the map."""
    shape = piece.labels.sound.shape
    weights = torch.full(shape, max(1.0, min(shape) / 16))
    weights[1:-1, 1:-1] = 1
    rim = around(piece.labels.defect, _SLACK + 2)
    weights[rim] += _RIM * min(weights.numel() / max(int(rim.sum()), 1), 200)
    return weights.flatten()


def _share(defect: Tensor) -> float:
    """A broad defect has more looks to learn than a speck, but must not drown it."""
    return float((defect.sum() / _SMALL_DEFECT).pow(1 / 3).clamp(1, _LARGEST_SHARE))


def _defect_weights(piece: Piece) -> Tensor:
    """Favour well-covered cells. Synthetic specks must not be outnumbered by the stains."""
    defect = piece.labels.defect
    weights = (defect / defect.max()).square()
    if piece.synthetic:
        weights /= functional.avg_pool2d(functional.pad(defect, [3] * 4)[None], 7, 1)[0] + 1e-4
    return weights.flatten()


def _bag(found: list[tuple[Tensor, Tensor, int]], size: int) -> tuple[Tensor, int]:
    """An image's hottest cells over all of its pieces, as one row."""
    heats, rows, folds = zip(*found, strict=True)
    order = torch.cat(heats).argsort(descending=True)
    return torch.cat(rows)[order[torch.arange(size) % len(order)], 0][None], folds[0]


def _stacked(pool: list[tuple[Tensor, int]]) -> tuple[Tensor, Tensor]:
    rows = torch.cat([part for part, _ in pool])
    sizes, folds = torch.tensor([(len(part), fold) for part, fold in pool]).T
    return rows, (folds.repeat_interleave(sizes)[:, None] != torch.arange(MEMBERS)).to(rows.device)
