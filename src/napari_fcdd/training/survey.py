"""Checking every image and mask before training starts, and deciding the preprocessing."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import TypeAdapter

from napari_fcdd.data.dataset import Dataset, Sample
from napari_fcdd.data.files import digest
from napari_fcdd.data.geometry import Geometry, Grid
from napari_fcdd.data.images import ImageLike, read_image
from napari_fcdd.data.preprocessing import Prepared, Preprocessing, choose_levels, value_range
from napari_fcdd.data.template import Template
from napari_fcdd.errors import InputError
from napari_fcdd.header import Calibration
from napari_fcdd.inspection.familiarity import Look, look_of
from napari_fcdd.progress import Listener, track
from napari_fcdd.recipe import Recipe
from napari_fcdd.training.cache import Cache, Tensors, checksum


class _Facts(NamedTuple):
    fingerprint: str
    shape: tuple[int, int]
    number_type: str
    least: float
    greatest: float


class _Framing(NamedTuple):
    crop: tuple[int, int, int, int]
    size: tuple[int, int]
    look: Look


@dataclass(frozen=True)
class Item:
    """A checked training image. `key` identifies the network's input, which `prepare` gives."""

    sample: Sample
    good: bool
    fingerprint: str
    key: tuple[object, ...]
    geometry: Geometry
    look: Look
    prepare: Callable[[], Prepared]


@dataclass(frozen=True)
class Survey:
    items: list[Item]
    classes: tuple[str, ...]
    good: str | None
    preprocessing: Preprocessing
    cache: Cache
    notes: list[str]


@dataclass(frozen=True)
class Outcome:
    """What fitting a network leaves besides its weights. `embeddings` has a row per item."""

    calibration: Calibration
    peaks: Calibration  # of the maps, for the colour scale
    embeddings: NDArray[np.float32]
    stopped: bool = False


def survey(
    dataset: Dataset, recipe: Recipe, crop_image: ImageLike | None, listener: Listener
) -> Survey:
    cache = Cache()
    read = functools.lru_cache(maxsize=1)(read_image)
    template = None
    if recipe.crop:
        reference = dataset.samples[0].path if crop_image is None else crop_image
        template = Template.cut(read_image(reference), recipe.crop)

    def facts_of(sample: Sample) -> _Facts:
        image = read(sample.path)
        return _Facts(
            image.fingerprint(), image.shape, image.pixels.dtype.name, *value_range(image)
        )

    unique: dict[str, tuple[Sample, _Facts]] = {}
    unmarked = 0
    for sample in track(dataset.samples, "Checking images", listener):
        facts = _record(cache, digest(sample.path), _Facts, functools.partial(facts_of, sample))
        truth = sample.truth(facts.shape)
        if truth and sample.label == dataset.good and truth.defect.any():
            raise InputError(f"{sample.mask}: marks a defect on the good image {sample.path}")
        twin, _ = unique.setdefault(facts.fingerprint, (sample, facts))
        if (twin.label, twin.target) != (sample.label, sample.target):
            raise InputError(
                f"{sample.path}: is the same picture as {twin.path}, labelled otherwise"
            )
        if truth and not twin.mask:
            unique[facts.fingerprint] = sample, facts
        unmarked += sample.label != dataset.good and truth is None

    preprocessing = Preprocessing(
        choose_levels(facts[2:] for _, facts in unique.values()),
        (recipe.size, recipe.size) if recipe.size else None,
        template,
    )
    pattern = template and checksum({"template": torch.from_numpy(template.pixels)})
    prepare = functools.lru_cache(maxsize=1)(lambda path: preprocessing.prepare(read(path)))

    def framing_of(sample: Sample) -> _Framing:
        prepared = prepare(sample.path)
        return _Framing(prepared.geometry.crop, prepared.shape, look_of(prepared))

    items = []
    for sample, facts in track(list(unique.values()), "Measuring exposure", listener):
        key = facts.fingerprint, preprocessing.levels[facts.number_type], recipe.size, pattern
        crop, size, look = _record(cache, key, _Framing, functools.partial(framing_of, sample))
        geometry = Geometry(facts.shape, crop, size, Grid())
        good = sample.label == dataset.good
        source = functools.partial(prepare, sample.path)
        items.append(Item(sample, good, facts.fingerprint, key, geometry, look, source))

    notes = []
    if copies := len(dataset.samples) - len(items):
        notes.append(f"{copies} image(s) repeat another and were used once.")
    if unmarked and any(sample.mask for sample in dataset.samples) and recipe.model == "fcdd":
        notes.append(
            f"{unmarked} defective image(s) have no mask, or an empty one: label alone used."
        )
    classes = tuple(name for name in dataset.counts if name)
    return Survey(items, classes, dataset.good, preprocessing, cache, notes)


T = TypeVar("T")
_adapter: Callable[[type], Any] = functools.cache(TypeAdapter)


def _record(cache: Cache, key: object, kind: type[T], compute: Callable[[], T]) -> T:
    """Cache a small record as JSON."""

    def encode() -> Tensors:
        return {"json": torch.tensor(list(_adapter(kind).dump_json(compute())), dtype=torch.uint8)}

    return _adapter(kind).validate_json(
        cache.get((kind.__name__, key), encode)["json"].numpy().tobytes()
    )
