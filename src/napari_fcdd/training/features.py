"""An FCDD's features, computed once per image and kept in the cache."""

import functools
import math
from collections.abc import Callable

import torch

from napari_fcdd.data.geometry import Window
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.models import tiling
from napari_fcdd.models.device import device
from napari_fcdd.models.fcdd import Fcdd, embed
from napari_fcdd.models.heads import Features
from napari_fcdd.training.cache import Cache, Tensors, checksum
from napari_fcdd.training.items import Item

Entry = Callable[[], Tensors]

_HALF_MAX = torch.finfo(torch.float16).max
_ROOM = 2  # times the detail features: for the context and the practice crops too


class FeatureStore:
    """`identity` is the same for all networks with the same encoders.

    Training learns from drafts where it can: it adds more noise than their rounding does.
    """

    def __init__(self, network: Fcdd, cache: Cache) -> None:
        self.network, self._cache = network, cache
        encoders = {k: v for k, v in network.state_dict().items() if not k.startswith("head.")}
        grids = [(e.grid, list(e.trunk.outputs)) for e in (network.detail, network.context) if e]
        self._drafts = network.detail.draft_type()
        padding = ("edges",) if network.repeats_edges else ()
        self.identity = checksum(encoders), grids, network.surround, self._drafts, *padding

    def expect(self, items: list[Item]) -> None:
        """Ask for room, since each of a training's passes recomputes what does not fit."""
        detail = self.network.detail
        cells = sum(math.prod(detail.shape(item.geometry.size)) for item in items)
        self._cache.expect(_ROOM * cells * detail.channels * torch.float16.itemsize)

    def entry(self, key: tuple[object, ...], compute: Entry) -> Entry:
        """Gives the stored tensors, which are recomputed should the cache have dropped them."""
        return functools.partial(self._cache.get, (self.identity, *key), compute)

    def block(
        self, item: Item, window: Window, tick: Callable[[], None], *, draft: bool = True
    ) -> Entry:
        draft &= bool(self._drafts)
        return self.entry(
            (item.key, window, draft),
            lambda: _stored(self.network.features(item.prepare(), window, tick, draft=draft)),
        )

    def of_crop(self, crop: Prepared) -> Tensors:
        whole = tiling.whole(self.network.detail.shape(crop.shape))
        return _stored(self.network.features(crop, whole, draft=bool(self._drafts)))

    def placed(self, entry: Entry, size: tuple[int, int], window: Window) -> Features:
        tensors = entry()
        levels = [tensors[name] for name in ("detail", "context") if name in tensors]
        return self.network.place(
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
