"""Made-up pieces to learn from: crops of sound material, with synthetic defects."""

import functools
import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch

from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.models import tiling
from napari_fcdd.models.heads import MEMBERS
from napari_fcdd.progress import Listener, track
from napari_fcdd.training import synthetic
from napari_fcdd.training.cache import Tensors
from napari_fcdd.training.features import FeatureStore, stored
from napari_fcdd.training.pieces import Labels, Piece

_SIDE = 512
_CROPS = 96


def damaged_pieces(
    store: FeatureStore, pieces: list[Piece], seed: int, listener: Listener
) -> list[Piece]:
    """Each shares the fold of its source, unless there are too few sources to serve every fold."""
    by_image = defaultdict(list)
    for piece in pieces:
        if piece.good and piece.item:
            by_image[piece.item.fingerprint].append(piece)
    # Ordered by content, so that one more image leaves most of these in the cache.
    sources = [by_image[fingerprint] for fingerprint in sorted(by_image)[:_CROPS]]
    copies = min(math.ceil(_CROPS / len(sources)), 24)
    jobs = [(blocks[copy % len(blocks)], copy) for blocks in sources for copy in range(copies)]
    made = [_damaged(store, *job, seed) for job in track(jobs, "Making practice defects", listener)]
    if len(sources) < MEMBERS:
        return [replace(piece, fold=number % MEMBERS) for number, piece in enumerate(made)]
    return made


def _damaged(store: FeatureStore, source: Piece, copy: int, seed: int) -> Piece:
    item, network = source.item, store.network
    assert item
    rng = np.random.default_rng([int(item.fingerprint, 16), seed, copy])
    # The paper's head takes batches of whole images.
    side = _SIDE if network.context else max(item.geometry.size)
    height, width = (min(n, side) for n in item.geometry.size)
    size, stride = (height, width), network.grid.stride
    centres = (source.labels.sound.nonzero().numpy() + source.corner) * stride
    corner = centres[rng.integers(len(centres))] - np.array(size) // 2
    top, left = np.clip(corner, 0, np.subtract(item.geometry.size, size)).astype(int).tolist()
    shape = network.detail.shape(size)

    def compute() -> Tensors:
        crop = item.prepare().read((slice(top, top + height), slice(left, left + width)))
        pixels, mask = synthetic.add_defects(crop, rng)
        damaged = Prepared.of(pixels)
        defect = replace(damaged.geometry, grid=network.grid).coverage(mask, shape)
        features = network.features(damaged, tiling.whole(shape))
        return stored(features) | {"defect": torch.from_numpy(defect)}

    key = item.key, synthetic.VERSION, seed, copy, top, left
    entry = store.entry(key, compute)
    rows, columns = (
        (torch.arange(count) + round(start / stride) - first).clamp(0, length - 1)
        for count, start, first, length in zip(
            shape, (top, left), source.corner, source.labels.sound.shape, strict=True
        )
    )
    known = source.labels.sound[rows][:, columns]
    defect = entry()["defect"] * known
    return Piece(
        key,
        functools.partial(store.placed, entry, size, tiling.whole(shape)),
        Labels.of(defect, known & (defect < 0.01)),
        fold=source.fold,
        synthetic=True,
    )
