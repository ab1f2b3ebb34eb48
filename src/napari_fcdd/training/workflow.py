"""Training, from the data folder to a calibrated model."""

import dataclasses
import functools
import time
from typing import Any

import numpy as np
import torch

from napari_fcdd.data.dataset import DataLike, open_dataset
from napari_fcdd.data.files import PathLike
from napari_fcdd.data.images import ImageLike
from napari_fcdd.data.samples import Dataset
from napari_fcdd.errors import UsageError
from napari_fcdd.evaluation.thresholds import choose_threshold
from napari_fcdd.header import Calibration, ClassifierLayout, Header, Layout, Threshold
from napari_fcdd.inspection.familiarity import learn_familiar
from napari_fcdd.inspection.model import Model, ready
from napari_fcdd.kinds import KINDS
from napari_fcdd.models import backbones
from napari_fcdd.models.classifier import Classifier, plan_classifier
from napari_fcdd.models.device import own_seed
from napari_fcdd.models.network import Network
from napari_fcdd.progress import Listener, Progress, silent
from napari_fcdd.recipe import GOOD_ALONE_RULES, Recipe, make_recipe
from napari_fcdd.training.cnn import fit_cnn
from napari_fcdd.training.fcdd import Memory, fit_fcdd, update_fcdd
from napari_fcdd.training.survey import Outcome, Survey, survey


def train(
    data: DataLike,
    *,
    masks: PathLike | None = None,
    targets: PathLike | None = None,
    good: str | None = None,
    crop_image: ImageLike | None = None,
    memory: Memory | None = None,
    progress: Listener = silent,
    **settings: Any,
) -> Model:
    """Train a model.

    Parameters
    ----------
    data
        A project, a folder with one folder per class, or a mapping from class names to folders.
    masks
        A folder of masks, each with its image's stem, with or without ``_mask``.
    targets
        A CSV file of image names and measured values, to train a regression.
    good
        The good class's name, where the folders' names do not tell.
    crop_image
        The image on which the setting ``crop`` is measured; else the first one.
    memory
        Shared among trainings, it lets an FCDD go on from the last one when labels were added.
    progress
        Called as the work goes on. It may raise to cancel.
    **settings
        The fields of `napari_fcdd.recipe.Recipe`, such as ``model``, ``preset`` and ``seed``.
    """
    started = time.perf_counter()
    dataset = open_dataset(data, masks=masks, targets=targets, good=good)
    regression = dataset.samples[0].target is not None
    if regression and not settings.get("model"):
        settings["model"] = "cnn"
    recipe = make_recipe(**settings)
    if recipe.model != "fcdd":
        dataset = dataset.labelled()
        dataset = dataclasses.replace(
            dataset, good=dataset.good if dataset.good in dataset.counts else None
        )
    _check(dataset, recipe, regression)
    assert recipe.rule

    with own_seed():
        checked, layout, network, outcome = _fit(
            dataset, recipe, crop_image, memory or Memory(), progress
        )

    threshold = None
    if dataset.good:
        threshold = choose_threshold(outcome.calibration, recipe.rule, recipe.rate)
    looks = [item.look for item in checked.items]
    dark = max(item.exposure[0] for item in checked.items)
    familiar, exemplars = learn_familiar(looks, outcome.embeddings, dark)
    header = Header(
        recipe=recipe,
        layout=layout,
        levels=checked.preprocessing.levels,
        bounded=checked.preprocessing.bounded,
        size=checked.preprocessing.size,
        zoom=checked.preprocessing.zoom,
        grid=dataclasses.astuple(network.grid),
        classes=checked.classes,
        good=dataset.good,
        threshold=threshold,
        calibration=outcome.calibration,
        display_range=_display_range(outcome, threshold),
        familiar=familiar,
        fingerprints=tuple(item.fingerprint for item in checked.items),
        held_out=outcome.held_out,
        area=dataset.area,
        pixel_size=dataset.pixel_size,
        training_seconds=time.perf_counter() - started,
        stopped=outcome.stopped,
        notes=tuple(checked.notes),
    )
    return Model(header, ready(network), checked.preprocessing.template, exemplars)


def _check(dataset: Dataset, recipe: Recipe, regression: bool) -> None:
    """Refuse at once what would otherwise fail after the long part."""
    learns, classes = KINDS[recipe.model].learns, set(dataset.counts) - {""}
    if regression:
        if recipe.model != "cnn":
            raise UsageError("--targets needs --model cnn.")
        return
    if learns == "classes" or (learns == "classes or good" and len(classes) > 1):
        if len(classes) < 2:
            raise UsageError(
                f"A {recipe.model.upper()} needs two classes or more. "
                "An FCDD learns from good images alone."
            )
        return
    lone = classes <= {dataset.require_good()}
    if learns == "good and defective" and lone:
        raise UsageError(f"A {recipe.model} model needs defective images too.")
    if learns == "masks" and not any(sample.mask for sample in dataset.samples):
        raise UsageError(f"A {recipe.model} model needs masks; give them with --masks.")
    if lone and recipe.preset != "paper" and recipe.rule not in GOOD_ALONE_RULES:
        raise UsageError(f"The rule '{recipe.rule}' needs defective images; use false-rejects.")


def _fit(
    dataset: Dataset,
    recipe: Recipe,
    crop_image: ImageLike | None,
    memory: Memory,
    listener: Listener,
) -> tuple[Survey, Layout, Network, Outcome]:
    @functools.cache
    def backbone() -> backbones.Backbone:
        assert recipe.backbone
        listener(Progress("Loading the backbone"))
        return backbones.pretrained(recipe.backbone, recipe.weights, listener)

    if recipe.backbone and memory.last is None:
        backbone()  # a failed download is reported before the images are read
    checked = survey(dataset, recipe, crop_image, listener)
    torch.manual_seed(recipe.seed)
    if updated := update_fcdd(checked, recipe, memory, listener):
        return checked, *updated
    if recipe.backbone:
        backbone()
    torch.manual_seed(recipe.seed)
    if recipe.model == "fcdd":
        return checked, *fit_fcdd(backbone(), checked, recipe, memory, listener)
    if recipe.model == "cnn":
        return checked, *_fit_cnn(backbone(), checked, recipe, listener)
    from napari_fcdd.training.baselines.fitting import fit_baseline

    return checked, *fit_baseline(backbone, checked, recipe, listener)


def _fit_cnn(
    backbone: backbones.Backbone, checked: Survey, recipe: Recipe, listener: Listener
) -> tuple[ClassifierLayout, Classifier, Outcome]:
    layout = plan_classifier(backbone, len(checked.classes) or 1, own_head=recipe.preset == "paper")
    good = checked.classes.index(checked.good) if checked.good else None
    network = ready(Classifier(layout, backbone, good))
    return layout, network, fit_cnn(network, checked, recipe, listener)


def _display_range(outcome: Outcome, threshold: Threshold | None) -> tuple[float, float]:
    """From about a good part's hottest spot, so that good parts look clear, to a defect's."""
    peaks: Calibration = outcome.peaks
    low = float(np.median(peaks.good or [0]))
    high = float(np.median(peaks.defective or [0]))
    if threshold and peaks is outcome.calibration:  # the map is on the threshold's own scale
        low = threshold.value / 2
        high = np.clip(high or np.inf, 2 * threshold.value, 8 * threshold.value)
    return low, max(float(high), 2 * low, 1e-6)
