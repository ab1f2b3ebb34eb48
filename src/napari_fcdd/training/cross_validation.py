"""Evaluating a recipe on scarce data: every image is judged by a model trained without it."""

import re
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from sklearn.model_selection import StratifiedGroupKFold

from napari_fcdd.data.dataset import DataLike, open_dataset
from napari_fcdd.data.files import PathLike
from napari_fcdd.data.samples import Sample
from napari_fcdd.errors import UsageError
from napari_fcdd.evaluation.summary import Evaluation
from napari_fcdd.inspection.testing import Tally
from napari_fcdd.progress import Listener, Progress, silent
from napari_fcdd.training.workflow import train


def cross_validate(
    data: DataLike,
    *,
    folds: int = 5,
    group: str | None = None,
    masks: PathLike | None = None,
    targets: PathLike | None = None,
    good: str | None = None,
    progress: Listener = silent,
    **settings: Any,
) -> Evaluation:
    """Train `folds` models with the `settings` of `train`, and pool their held-out results.

    `group` keeps a part's or lot's images in one fold: ``"folder"`` groups by the folder below the
    class, and any other text is a regular expression that finds the group in the image's name.
    """
    dataset = open_dataset(data, masks=masks, targets=targets, good=good).labelled()
    groups = [_group(sample, group) for sample in dataset.samples]
    labels = [sample.label for sample in dataset.samples]
    for label in dataset.counts:
        if len({g for g, own in zip(groups, labels, strict=True) if own == label}) < 2:
            raise UsageError(f"Class '{label}' needs two images or groups to be cross-validated.")
    try:
        splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=settings.get("seed") or 0)
        splits = [split for split in splitter.split(labels, labels, groups) if len(split[1])]
    except ValueError as error:
        raise UsageError(f"These images cannot be cut into {folds} folds: {error}") from error

    if settings.get("crop_image") is None:  # else each fold would take its own first image
        settings["crop_image"] = dataset.samples[0].path
    tally = Tally()
    for number, (training, held_out) in enumerate(splits, 1):

        def listener(step: Progress, number: int = number) -> None:
            progress(replace(step, stage=f"Fold {number} of {len(splits)}: {step.stage}"))

        model = train(dataset.subset(training), progress=listener, **settings)
        if model.header.stopped:
            raise KeyboardInterrupt
        tally.add(model, dataset.subset(held_out), listener)
    return tally.evaluation(model.header, len(splits))


def _group(sample: Sample, pattern: str | None) -> str:
    if not pattern:
        return sample.name
    if pattern == "folder":
        return str(PurePosixPath(sample.name.removeprefix(f"{sample.label}/")).parent)
    try:
        found = re.search(pattern, sample.name)
    except re.error as error:
        raise UsageError(f"--group '{pattern}' is no regular expression: {error}") from error
    if not found:
        raise UsageError(f"{sample.path}: --group '{pattern}' finds nothing in its name")
    return found.group(found.lastindex or 0)
