"""Images as training sees them. What was once measured of a file is not decoded again."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from napari_fcdd.data.files import digest
from napari_fcdd.data.geometry import Geometry
from napari_fcdd.data.images import Image, fewest_channels, read_image
from napari_fcdd.data.levels import Levels, Spread, exposure_range, spread_of
from napari_fcdd.data.preprocessing import Prepared, Preprocessing, resize
from napari_fcdd.data.samples import Sample
from napari_fcdd.inspection.familiarity import Look, look_of
from napari_fcdd.models.cores import is_small
from napari_fcdd.training.cache import Cache, checksum

_SKETCH_SIDE = 24
_FACTS_VERSION = 2  # raise it when the same file would give other facts


class Facts(NamedTuple):
    fingerprint: str
    shape: tuple[int, int]
    pixel_size: tuple[float, float] | None
    number_type: str
    spread: Spread


class _Framed(NamedTuple):
    crop: tuple[int, int, int, int]
    size: tuple[int, int]
    look: Look
    sketch: list[list[float]]


@dataclass(frozen=True)
class Item:
    """`key` identifies the network's input, which `prepare` gives."""

    sample: Sample
    good: bool
    fingerprint: str
    key: tuple[object, ...]
    geometry: Geometry
    look: Look
    sketch: NDArray[np.float32]  # the whole picture in a few grey pixels
    prepare: Callable[[], Prepared]
    exposure: Levels  # the input for no light, and for saturation

    @property
    def small(self) -> bool:
        return is_small(self.geometry.source) and is_small(self.geometry.size)


class Examiner:
    """Holds the last image, and small ones until they fill `room` bytes."""

    def __init__(self, cache: Cache, room: int = 0) -> None:
        self._cache, self._room = cache, room
        self._decode = functools.lru_cache(maxsize=1)(read_image)
        self._kept: dict[Path, Image] = {}
        self._prepared: tuple[object, Prepared] | None = None

    def _read(self, path: Path) -> Image:
        if path in self._kept:
            return self._kept[path]
        image = self._decode(path)
        if self._room > 0 and is_small(image.shape):
            image = self._kept[path] = replace(image, pixels=fewest_channels(image.pixels).copy())
            self._room -= image.pixels.nbytes
        return image

    def facts(self, path: Path) -> Facts:
        def measure() -> Facts:
            image = self._read(path)
            kind = image.pixels.dtype.name
            return Facts(image.fingerprint(), image.shape, image.pixel_size, kind, spread_of(image))

        return self._cache.record((digest(path), _FACTS_VERSION), Facts, measure)

    def item(self, sample: Sample, good: bool, preprocessing: Preprocessing, facts: Facts) -> Item:
        template, size = preprocessing.template, preprocessing.size
        pattern = template and checksum({"template": torch.from_numpy(template.pixels)})
        framing = (size, preprocessing.area) if size else None
        zoom = (preprocessing.zoom,) if preprocessing.zoom > 1 else ()
        levels = preprocessing.levels.get(facts.number_type)
        key = facts.fingerprint, (levels, preprocessing.bounded), framing, pattern, *zoom

        def prepare() -> Prepared:
            held = self._prepared  # another thread may replace it
            if held is None or held[0] != key:
                held = self._prepared = key, preprocessing.prepare(self._read(sample.path))
            return held[1]

        def measure() -> _Framed:
            image = prepare()
            every = slice(None, None, min(image.shape) // (8 * _SKETCH_SIDE) | 1)
            sampled = image.part((every, every)).plainest().floats()
            sketch = resize(sampled, (_SKETCH_SIDE, _SKETCH_SIDE)).mean(axis=2)
            sketch = np.nan_to_num(sketch).tolist()
            return _Framed(image.geometry.crop, image.shape, look_of(image), sketch)

        crop, shape, look, sketch = self._cache.record(key, _Framed, measure)
        geometry = Geometry(facts.shape, crop, shape)
        return Item(
            sample,
            good,
            facts.fingerprint,
            key,
            geometry,
            look,
            np.array(sketch, np.float32),
            prepare,
            exposure_range(facts.number_type, levels or (0, 1)),
        )
