"""Made-up pieces to learn from: crops with synthetic defects, and real ones mirrored and relit."""

import functools
import math
import operator
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_fcdd.data.geometry import Window
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.models import tiling
from napari_fcdd.models.cores import tracked
from napari_fcdd.models.heads import MEMBERS
from napari_fcdd.progress import Listener
from napari_fcdd.training import softness, synthetic
from napari_fcdd.training.cache import Tensors
from napari_fcdd.training.features import FeatureStore
from napari_fcdd.training.items import Item
from napari_fcdd.training.pieces import Labels, Piece

_SIDE = 512
_MEASURED = 16  # crops that tell how soft the images are
_SHARP_EVERY = 4  # of a soft image's crops: dust on the sensor is sharp whatever the lens
_CANDIDATES = 128  # cells, of which one becomes a crop's centre
_MOST_VARIED = 256  # images of each side
_MIRRORS = ((1,), (0,), (0, 1))
_DAMAGED_LIGHT, _VARIED_LIGHT = 0.2, 0.35


def damaged_pieces(
    store: FeatureStore, pieces: list[Piece], wanted: int, seed: int, listener: Listener
) -> list[Piece]:
    """Each shares the fold of its source, unless there are too few sources to serve every fold."""
    # An image's crops come in turn, and a full cache would recompute its features for each.
    last = functools.lru_cache(maxsize=1)(operator.call)
    good = [replace(p, features=functools.partial(last, p.features)) for p in pieces if p.good]
    sources = _by_image(good)[:wanted]
    copies = min(math.ceil(wanted / len(sources)), 24)
    jobs = [(blocks[copy % len(blocks)], copy) for blocks in sources for copy in range(copies)]
    blur = _blur(store, [blocks[0] for blocks in sources], listener) if store.network.context else 1
    stage = "Making practice defects"
    made = tracked(lambda job: _damaged(store, *job, seed, blur), jobs, _small, stage, listener)
    if len(sources) < MEMBERS:
        return [replace(piece, fold=number % MEMBERS) for number, piece in enumerate(made)]
    return made


def varied_pieces(store: FeatureStore, pieces: list[Piece], listener: Listener) -> list[Piece]:
    """Each marked image in three mirrors and, so that a mirror alone tells nothing, good ones."""
    marked = _by_image([piece for piece in pieces if piece.labels.defect.any()])[:_MOST_VARIED]
    good = _by_image([piece for piece in pieces if piece.item and piece.item.good])[: len(marked)]
    jobs = [(blocks[n % len(blocks)], n) for blocks in marked for n in range(len(_MIRRORS))]
    jobs += [(blocks[0], n % len(_MIRRORS)) for n, blocks in enumerate(good) if blocks[0].good]
    return tracked(lambda job: _varied(store, *job), jobs, _small, "Varying the defects", listener)


def _small(job: tuple[Piece, int]) -> bool:
    """A large source is decoded once for all of its crops, so those are made in turn."""
    return job[0].small


def _by_image(pieces: list[Piece]) -> list[list[Piece]]:
    """Ordered by content, so that one more image leaves most crops in the cache."""
    by_image = defaultdict(list)
    for piece in pieces:
        by_image[piece.item and piece.item.fingerprint].append(piece)
    return [by_image[fingerprint] for fingerprint in sorted(by_image, key=str)]


@dataclass(frozen=True)
class _Crop:
    source: Piece
    item: Item
    window: Window
    size: tuple[int, int]
    shape: tuple[int, int]  # in cells

    @classmethod
    def on_part(cls, store: FeatureStore, source: Piece, rng: np.random.Generator) -> _Crop:
        """Where the features vary: a small part's plain background has little to teach."""
        cells = rng.choice(source.labels.sound.nonzero().numpy(), _CANDIDATES)
        detail = source.features().detail[0].permute(1, 2, 0)
        own, beside = (detail[*at.T].float() for at in (cells, np.maximum(cells - 1, 0)))
        busy = (own - beside).square().sum(dim=1).cpu().numpy().astype(float) + 1e-12
        return cls.around(store, source, rng.choice(cells, p=busy / busy.sum()))

    @classmethod
    def around(cls, store: FeatureStore, source: Piece, cell: NDArray[np.intp]) -> _Crop:
        item, network = source.item, store.network
        assert item
        # The paper's head takes batches of whole images.
        side = _SIDE if network.context else max(item.geometry.size)
        height, width = (min(n, side) for n in item.geometry.size)
        corner = (cell + source.corner) * network.grid.stride - np.array([height, width]) // 2
        room = np.subtract(item.geometry.size, (height, width))
        top, left = np.clip(corner, 0, room).astype(int).tolist()
        window = slice(top, top + height), slice(left, left + width)
        return cls(source, item, window, (height, width), network.detail.shape((height, width)))

    def read(self) -> NDArray[np.float32]:
        """Grey that was saved as colour gets the same defects as grey."""
        return self.item.prepare().part(self.window).plainest().floats()

    def labels(self, store: FeatureStore, mirrored: tuple[int, ...] = ()) -> Labels:
        """The source's labels, on this crop's cells."""
        grid, at = store.network.grid, []
        for axis, span in enumerate(self.window):
            pixels = grid.offset + grid.stride * torch.arange(self.shape[axis])
            pixels = span.stop - 1 - pixels if axis in mirrored else span.start + pixels
            at.append((pixels - grid.offset) / grid.stride - self.source.corner[axis])
        labels = self.source.labels
        both = torch.stack([labels.defect, labels.sound.float()])[None]
        defect, sound = tiling.resample(both, *at)[0]
        rows, columns = ((p > -1) & (p < n) for p, n in zip(at, labels.sound.shape, strict=True))
        known = rows[:, None] & columns
        return Labels.of(defect * known, (sound > 0.99) & known)


def _blur(store: FeatureStore, sources: list[Piece], listener: Listener) -> int:
    """A head that practised on sharp defects alone would pass the soft ones of a soft image."""

    def measure(job: tuple[Piece, int]) -> Tensor:
        source, number = job
        crop = _Crop.on_part(store, source, np.random.default_rng(number))
        key = crop.item.key, "curvatures", repr(crop.window)
        entry = store.entry(key, lambda: {"bends": torch.tensor(softness.curvatures(crop.read()))})
        return entry()["bends"]

    jobs = [(sources[n * len(sources) // _MEASURED], n) for n in range(_MEASURED)]
    measured = tracked(measure, jobs, _small, "Measuring sharpness", listener)
    return softness.blur(np.mean(measured, axis=0))


def _damaged(store: FeatureStore, source: Piece, copy: int, seed: int, blur: int) -> Piece:
    number = int(str(source.unit), 16)
    rng = np.random.default_rng([number, seed, copy])
    crop, network = _Crop.on_part(store, source, rng), store.network
    scale = blur if (number + copy) % _SHARP_EVERY else 1

    def compute() -> Tensors:
        same = deepcopy(rng)  # a full cache calls this again, and the labels must still fit
        lit = synthetic.relit(crop.read(), crop.item.exposure, _DAMAGED_LIGHT, same)
        pixels, mask = synthetic.add_defects(lit, same, scale)
        damaged = Prepared.of(pixels)
        defect = replace(damaged.geometry, grid=network.grid).coverage(mask, crop.shape)
        return store.of_crop(damaged) | {"defect": torch.from_numpy(defect)}

    key = crop.item.key, synthetic.VERSION, seed, copy, blur, scale, repr(crop.window)
    entry, known = store.entry(key, compute), crop.labels(store).sound
    defect = entry()["defect"] * known
    features = functools.partial(store.placed, entry, crop.size, tiling.whole(crop.shape))
    labels = Labels.of(defect, known & (defect < 0.01))
    return Piece(key, features, labels, fold=source.fold, synthetic=True)


def _varied(store: FeatureStore, source: Piece, copy: int) -> Piece:
    rng, labels = np.random.default_rng([int(str(source.unit), 16), copy]), source.labels
    cells = labels.defect > labels.defect.max() / 2 if labels.defect.any() else labels.sound
    crop = _Crop.around(store, source, rng.choice(cells.nonzero().numpy()))

    def compute() -> Tensors:
        pixels = np.flip(crop.read(), _MIRRORS[copy])
        lit = synthetic.relit(pixels, crop.item.exposure, _VARIED_LIGHT, deepcopy(rng))
        return store.of_crop(Prepared.of(lit))

    key = crop.item.key, synthetic.VERSION, "varied", copy, repr(crop.window)
    entry = store.entry(key, compute)
    entry()
    features = functools.partial(store.placed, entry, crop.size, tiling.whole(crop.shape))
    return Piece(key, features, crop.labels(store, _MIRRORS[copy]), fold=source.fold)
