"""Training images as pieces: a block of cached features, what is known of its cells, and a fold."""

import functools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_fcdd.data.geometry import Geometry, Window
from napari_fcdd.errors import InputError
from napari_fcdd.models.cores import on_this_thread, tracked
from napari_fcdd.models.heads import MEMBERS, Features
from napari_fcdd.progress import Listener, Progress
from napari_fcdd.training.cache import Tensors
from napari_fcdd.training.features import FeatureStore
from napari_fcdd.training.items import Item
from napari_fcdd.training.survey import Survey

_TOUCHED = 0.15  # the share of a cell that a brush must cover to mean it


@dataclass(frozen=True)
class Labels:
    """Of (h, w) cells: the share that is `defect`, and which are known to be `sound`.

    `accepted` cells are sound ones that a user pointed out. Only `judged` cells count at all.
    """

    defect: Tensor
    sound: Tensor
    accepted: Tensor
    judged: Tensor

    @classmethod
    def of(cls, defect: Tensor, sound: Tensor) -> Labels:
        return cls(defect, sound, *(torch.tensor(v).expand(sound.shape) for v in (False, True)))

    def __getitem__(self, window: Window | slice) -> Labels:
        return Labels(*(cells[window] for cells in vars(self).values()))

    def equals(self, other: Labels) -> bool:
        return all(map(torch.equal, vars(self).values(), vars(other).values(), strict=True))


@dataclass(frozen=True)
class Piece:
    """The cells of `item` from `corner` on. Pieces of one `unit` are scored together.

    `good` pieces show what good material is like. `hidden` means that the unit has a defect
    somewhere unknown. A piece without an `item` is made up, and is never scored.
    """

    key: Hashable
    features: Callable[[], Features]
    labels: Labels
    item: Item | None = None
    unit: Hashable = None
    corner: tuple[int, int] = (0, 0)
    fold: int = 0
    good: bool = False
    hidden: bool = False
    synthetic: bool = False

    @property
    def small(self) -> bool:
        """A made-up piece is only a crop."""
        return self.item is None or self.item.small


def real_pieces(
    store: FeatureStore, survey: Survey, listener: Listener
) -> tuple[list[Piece], NDArray[np.float32]]:
    """The blocks of which anything is known, and each image's embedding."""
    stage, items = "Computing features", survey.items
    report = on_this_thread(listener)
    store.expect(items)

    def of_image(done: int) -> tuple[list[Piece], NDArray[np.float32]]:
        tick = functools.partial(report, Progress(stage, done, len(items)))
        return _pieces_of(store, survey, items[done], tick)

    found = tracked(of_image, range(len(items)), lambda n: items[n].small, stage, listener)
    pieces = [piece for own, _ in found for piece in own]
    if not any(piece.good for piece in pieces):
        pieces = [replace(piece, good=bool(piece.labels.sound.any())) for piece in pieces]
    if not any(piece.good for piece in pieces):
        raise InputError(
            "No image has an area that is known to be good. Label a good image, or paint sound "
            "material as acceptable."
        )
    return pieces, np.stack([embedding for _, embedding in found])


def _pieces_of(
    store: FeatureStore, survey: Survey, item: Item, tick: Callable[[], None]
) -> tuple[list[Piece], NDArray[np.float32]]:
    pieces, labels = [], _labels(store, survey, item)
    hidden = bool(item.sample.label) and not item.good and not labels.defect.any()
    blocks = store.network.blocks(item.geometry.size)
    known = [w for w in blocks if _teaches(labels[w], hidden)]
    entries = [store.block(item, window, tick) for window in known or blocks[:1]]
    for window, entry in zip(known, entries, strict=False):
        corner = window[0].start, window[1].start
        features = functools.partial(store.placed, entry, item.geometry.size, window)
        piece = Piece((item.key, corner), features, labels[window], item, item.fingerprint)
        good = item.good and bool(piece.labels.sound.any())
        pieces.append(replace(piece, corner=corner, good=good, hidden=hidden))
    return pieces, np.mean([entry()["embedding"].numpy() for entry in entries], axis=0)


def _teaches(labels: Labels, hidden: bool) -> bool:
    return bool(labels.sound.any() or labels.defect.any() or (hidden and labels.judged.any()))


def _labels(store: FeatureStore, survey: Survey, item: Item) -> Labels:
    shape = store.network.detail.shape(item.geometry.size)
    geometry = replace(item.geometry, grid=store.network.grid)
    labels = Labels.of(torch.zeros(1).expand(shape), torch.tensor(item.good).expand(shape))
    if item.sample.mask:
        key = "labels", item.sample.truth_key(), item.good, geometry, shape
        stored = survey.cache.get(key, functools.partial(_on_cells, item, geometry, labels))
        labels = Labels(**{name: cells.clone() for name, cells in stored.items()})
    if area := survey.preprocessing.area:
        inside = torch.from_numpy(area.cells(geometry, shape))
        labels = Labels(*(cells * inside for cells in vars(labels).values()))
    return labels


def _on_cells(item: Item, geometry: Geometry, unmarked: Labels) -> Tensors:
    truth = item.sample.truth(geometry.source)
    if truth is None:
        return vars(unmarked)
    shape = unmarked.sound.shape[0], unmarked.sound.shape[1]
    defect, doubt, accepted, ignored = (
        torch.zeros(shape) if mask is None else torch.from_numpy(geometry.coverage(mask, shape))
        for mask in (truth.defect, ~truth.sound, truth.accepted, truth.ignored)
    )
    judged = (ignored < _TOUCHED) | (defect > _TOUCHED)
    accepted = (accepted > _TOUCHED) & (defect == 0) & judged
    return vars(Labels(defect * judged, (doubt < 0.01) | accepted, accepted, judged))


def in_bands(pieces: list[Piece]) -> Iterator[Piece]:
    """With fewer good images than folds, hold out bands of them instead of whole images."""
    if len({piece.unit for piece in pieces if piece.good}) >= MEMBERS:
        yield from pieces
        return
    count = 0
    for piece in pieces:
        if not piece.good:
            yield piece
            continue
        # The bands hold equal shares of the sound cells.
        share = piece.labels.sound.sum(dim=1).cumsum(0) / piece.labels.sound.sum()
        cuts = torch.searchsorted(share, torch.arange(1, 2 * MEMBERS) / (2 * MEMBERS)) + 1
        edges = sorted({0, *cuts.tolist(), len(share)})
        for rows in map(slice, edges[:-1], edges[1:], strict=True):
            count += 1
            key = piece.key, rows.start, rows.stop
            yield replace(
                piece,
                key=key,
                unit=piece.unit if piece.hidden else key,
                corner=(piece.corner[0] + rows.start, piece.corner[1]),
                fold=count % MEMBERS,
                features=functools.partial(_band, piece.features, rows),
                labels=piece.labels[rows],
                good=bool(piece.labels.sound[rows].any()),
            )


def _band(load: Callable[[], Features], rows: slice) -> Features:
    features = load()
    return replace(features, detail=features.detail[:, :, rows], rows=features.rows[rows])
