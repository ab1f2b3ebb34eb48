"""Training images as pieces: a block of cached features, what is known of its cells, and a fold."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_fcdd.data.geometry import Window
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.errors import InputError
from napari_fcdd.models import tiling
from napari_fcdd.models.device import device, uses_bf16
from napari_fcdd.models.fcdd import Fcdd, embed
from napari_fcdd.models.heads import MEMBERS, Features
from napari_fcdd.progress import Listener, Progress, track
from napari_fcdd.training import synthetic
from napari_fcdd.training.cache import Tensors, checksum
from napari_fcdd.training.survey import Item, Survey

_SYNTHETIC_SIDE = 512
_SYNTHETIC_IMAGES = 96
_HALF_MAX = torch.finfo(torch.float16).max


@dataclass(frozen=True)
class Piece:
    """`defect` and `sound` give the share of each (h, w) cell that is known to be so.

    Pieces of one `unit` are scored together. `hidden` means that the unit has a defect somewhere
    unknown.
    """

    unit: int
    fold: int
    features: Callable[[], Features]
    defect: Tensor
    sound: Tensor
    good: bool = False
    hidden: bool = False
    synthetic: bool = False


class PieceMaker:
    """Runs the encoders once per image, ever; `embeddings` fills as it goes."""

    def __init__(self, network: Fcdd, survey: Survey, seed: int, listener: Listener) -> None:
        self._network, self._survey, self._seed, self._listener = network, survey, seed, listener
        encoders = {k: v for k, v in network.state_dict().items() if not k.startswith("head.")}
        grids = [(e.grid, list(e.trunk.outputs)) for e in (network.detail, network.context) if e]
        self._identity = checksum(encoders), grids, uses_bf16()
        self._folds = _assign_folds(survey.items, seed)
        self._sources: list[tuple[int, Tensor]] = []
        self.embeddings: list[NDArray[np.float32]] = []

    def real(self) -> list[Piece]:
        items, pieces = self._survey.items, []
        for unit, item in enumerate(track(items, "Computing features", self._listener)):
            step = Progress("Computing features", unit, len(items))
            defect, sound = self._labels(item)
            hidden = not item.good and not defect.any()
            embeddings = []
            for window in self._network.blocks(item.geometry.size):
                entry = self._entry(item.key, item.prepare, window, step)
                embeddings.append(entry()["embedding"].numpy().copy())
                features = functools.partial(self._placed, entry, item.geometry.size, window)
                labels = defect[window], sound[window]
                pieces.append(Piece(unit, self._folds[unit], features, *labels, item.good, hidden))
            self.embeddings.append(np.mean(embeddings, axis=0))
            if sound.any():
                self._sources.append((unit, sound))
        if not self._sources:
            raise InputError("No image has an area that is known to be good.")
        return pieces

    def synthetic(self) -> list[Piece]:
        """Damaged crops of sound material. Each shares the fold of its source image."""
        items = self._survey.items
        sources = [s for s in self._sources if items[s[0]].good] or self._sources
        # Ordered by content, so that one more image leaves most of these in the cache.
        sources = sorted(sources, key=lambda source: items[source[0]].fingerprint)[
            :_SYNTHETIC_IMAGES
        ]
        copies = min(math.ceil(_SYNTHETIC_IMAGES / len(sources)), 24)
        jobs = [(unit, sound, copy) for unit, sound in sources for copy in range(copies)]
        return [
            self._damaged(*job) for job in track(jobs, "Making practice defects", self._listener)
        ]

    def _labels(self, item: Item) -> tuple[Tensor, Tensor]:
        shape = self._network.detail.shape(item.geometry.size)
        truth = item.sample.truth(item.geometry.source)
        if truth is None:
            return torch.zeros(1).expand(shape), torch.full((1,), float(item.good)).expand(shape)
        geometry = replace(item.geometry, grid=self._network.grid)
        defect, doubt = (geometry.coverage(mask, shape) for mask in (truth.defect, ~truth.sound))
        return torch.from_numpy(defect), torch.from_numpy(1 - doubt)

    def _damaged(self, unit: int, sound: Tensor, copy: int) -> Piece:
        item = self._survey.items[unit]
        rng = np.random.default_rng([int(item.fingerprint, 16), self._seed, copy])
        # The paper's head takes batches of whole images.
        side = _SYNTHETIC_SIDE if self._network.context else max(item.geometry.size)
        height, width = size = tuple(min(n, side) for n in item.geometry.size)
        centres = (sound == sound.max()).nonzero().numpy() * self._network.grid.stride
        corner = centres[rng.integers(len(centres))] - np.array(size) // 2
        top, left = np.clip(corner, 0, np.subtract(item.geometry.size, size)).astype(int).tolist()
        shape = self._network.detail.shape((height, width))

        def compute() -> Tensors:
            crop = item.prepare().read((slice(top, top + height), slice(left, left + width)))
            pixels, mask = synthetic.add_defects(crop, rng)
            damaged = Prepared.of(pixels)
            geometry = replace(damaged.geometry, grid=self._network.grid)
            features = self._network.features(damaged, tiling.whole(shape))
            return _stored(features) | {"defect": torch.from_numpy(geometry.coverage(mask, shape))}

        key = self._identity, item.key, synthetic.VERSION, self._seed, copy, top, left
        entry = functools.partial(self._survey.cache.get, key, compute)
        defect = entry()["defect"].clone()
        features = functools.partial(self._placed, entry, (height, width), tiling.whole(shape))
        wholly_sound = bool(sound.min() == 1)
        return Piece(
            -1, self._folds[unit], features, defect, (1 - defect) * wholly_sound, synthetic=True
        )

    def _entry(
        self, key: object, prepare: Callable[[], Prepared], window: Window, step: Progress
    ) -> Callable[[], Tensors]:
        def compute() -> Tensors:
            return _stored(self._network.features(prepare(), window, lambda: self._listener(step)))

        return functools.partial(self._survey.cache.get, (self._identity, key, window), compute)

    def _placed(
        self, entry: Callable[[], Tensors], size: tuple[int, int], window: Window
    ) -> Features:
        tensors = entry()
        levels = [tensors[name] for name in ("detail", "context") if name in tensors]
        return self._network.place(
            size, window, *(t.to(device()).permute(0, 3, 1, 2) for t in levels)
        )


def _stored(features: Features) -> Tensors:
    """Half precision halves the cache, and is finer than the features' own noise."""
    levels = {"detail": features.detail, "context": features.context}
    return {"embedding": torch.from_numpy(embed(features))} | {
        name: level.permute(0, 2, 3, 1).half().clamp_(-_HALF_MAX, _HALF_MAX)
        for name, level in levels.items()
        if level.numel()
    }


def _assign_folds(items: list[Item], seed: int) -> list[int]:
    """Deal each class out evenly, in an order that the files' names do not affect."""
    order = sorted(
        range(len(items)),
        key=lambda i: (items[i].sample.label, hash((int(items[i].fingerprint, 16), seed))),
    )
    return (np.argsort(order) % MEMBERS).tolist()


def in_bands(pieces: list[Piece]) -> Iterator[Piece]:
    """With fewer good images than folds, hold out bands of them instead of whole images."""
    sound = [piece for piece in pieces if piece.good] or [p for p in pieces if p.sound.any()]
    if len({piece.unit for piece in sound}) >= MEMBERS:
        yield from pieces
        return
    unit = max(piece.unit for piece in pieces)
    for piece in pieces:
        if not any(piece is other for other in sound):
            yield piece
            continue
        # The bands hold equal shares of the sound cells.
        share = piece.sound.sum(dim=1).cumsum(0) / piece.sound.sum()
        cuts = torch.searchsorted(share, torch.arange(1, 2 * MEMBERS) / (2 * MEMBERS)) + 1
        edges = sorted({0, *cuts.tolist(), len(share)})
        for rows in map(slice, edges, edges[1:]):
            unit += 1
            yield replace(
                piece,
                unit=piece.unit if piece.hidden else unit,
                fold=unit % MEMBERS,
                features=functools.partial(_band, piece.features, rows),
                defect=piece.defect[rows],
                sound=piece.sound[rows],
            )


def _band(load: Callable[[], Features], rows: slice) -> Features:
    features = load()
    return replace(features, detail=features.detail[:, :, rows], rows=features.rows[rows])
