"""Checking every image and mask before training starts, and deciding the preprocessing."""

import functools
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from napari_fcdd.data.images import ImageLike, read_image
from napari_fcdd.data.levels import choose_levels
from napari_fcdd.data.preprocessing import Preprocessing
from napari_fcdd.data.samples import Dataset, Sample
from napari_fcdd.data.template import Template
from napari_fcdd.errors import InputError
from napari_fcdd.header import Calibration, HeldOut
from napari_fcdd.models.cores import is_small, tracked
from napari_fcdd.models.heads import MEMBERS
from napari_fcdd.progress import Listener
from napari_fcdd.recipe import Recipe
from napari_fcdd.training.cache import Cache
from napari_fcdd.training.items import Examiner, Facts, Item

_ENOUGH_ALONE = 10  # good images, with no defective one
_KEPT_BYTES = 256_000_000  # of decoded images, since training reads each three times
_TINY_SIDE = 128  # pixels; enlarging helped at 96, and not at 160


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
    held_out: dict[str, HeldOut] = field(default_factory=dict)


def survey(
    dataset: Dataset, recipe: Recipe, crop_image: ImageLike | None, listener: Listener
) -> Survey:
    cache = Cache()
    examiner = Examiner(cache, _KEPT_BYTES)
    template = None
    if recipe.crop:
        reference = dataset.samples[0].path if crop_image is None else crop_image
        template = Template.cut(read_image(reference), recipe.crop)

    def examine(sample: Sample) -> tuple[Facts, bool]:
        facts = examiner.facts(sample.path)
        check = functools.partial(_marks_a_defect, sample, facts.shape)
        return facts, bool(sample.mask) and cache.record(
            (sample.truth_key(), facts.shape), bool, check
        )

    # Sizes show only on decoding, so the first stands for all.
    small = is_small(examiner.facts(dataset.samples[0].path).shape)
    examined = tracked(examine, dataset.samples, lambda _: small, "Checking images", listener)
    unique: dict[str, tuple[Sample, Facts]] = {}
    unmarked = 0
    for sample, (facts, marked) in zip(dataset.samples, examined, strict=True):
        if marked and sample.label == dataset.good:
            raise InputError(f"{sample.mask}: marks a defect on the good image {sample.path}")
        twin, _ = unique.setdefault(facts.fingerprint, (sample, facts))
        known = all(s.label or s.target is not None for s in (twin, sample))
        if known and (twin.label, twin.target) != (sample.label, sample.target):
            raise InputError(
                f"{sample.path}: is the same picture as {twin.path}, labelled otherwise"
            )
        if (sample.label and not twin.label) or (marked and not twin.mask):
            unique[facts.fingerprint] = sample, facts
        unmarked += sample.label not in (dataset.good, "") and not marked

    spreads = [(facts.number_type, facts.spread) for _, facts in unique.values()]
    relit = recipe.model == "fcdd" and recipe.preset != "paper"
    levels, bounded = choose_levels(spreads, relit=relit)
    size = (recipe.size, recipe.size) if recipe.size else None
    zoom = _zoom(recipe, [facts.shape for _, facts in unique.values()])
    preprocessing = Preprocessing(levels, size, template, dataset.area, bounded=bounded, zoom=zoom)

    def item(found: tuple[Sample, Facts]) -> Item:
        sample, facts = found
        return examiner.item(sample, sample.label == dataset.good, preprocessing, facts)

    found = list(unique.values())
    items = tracked(item, found, lambda f: is_small(f[1].shape), "Measuring exposure", listener)

    notes = []
    if copies := len(dataset.samples) - len(items):
        notes.append(f"{copies} image(s) repeat another and were used once.")
    if unmarked and any(sample.mask for sample in dataset.samples) and recipe.model == "fcdd":
        notes.append(
            f"{unmarked} defective image(s) have no mask, or an empty one: label alone used."
        )
    good = sum(item.good for item in items)
    if 0 < good < (_ENOUGH_ALONE if good == len(items) else MEMBERS) and recipe.model == "fcdd":
        notes.append(
            f"{good} good image(s) cannot show how good parts vary, so many may be rejected. "
            "Train on twenty or more if you can."
        )
    classes = tuple(name for name in dict.fromkeys([dataset.good, *dataset.counts]) if name)
    return Survey(items, classes, dataset.good, preprocessing, cache, notes)


def _zoom(recipe: Recipe, shapes: list[tuple[int, int]]) -> int:
    """A tiny image has too few cells to tell a defect from the part around it."""
    longest = max(recipe.crop[2:]) if recipe.crop else max(map(max, shapes))
    usual = (recipe.model, recipe.preset, recipe.size) == ("fcdd", "default", None)
    return 2 if usual and longest < _TINY_SIDE else 1


def _marks_a_defect(sample: Sample, shape: tuple[int, int]) -> bool:
    truth = sample.truth(shape)
    return bool(truth and truth.defect.any())
