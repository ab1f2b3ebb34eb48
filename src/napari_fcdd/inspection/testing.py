"""Running a model over labelled images, to evaluate it."""

import statistics
import time
from contextlib import closing
from dataclasses import replace

import torch

from napari_fcdd.data.dataset import DataLike, open_dataset
from napari_fcdd.data.files import PathLike
from napari_fcdd.data.images import Image
from napari_fcdd.data.result import Result
from napari_fcdd.data.samples import Dataset, Sample
from napari_fcdd.errors import InputError, UsageError
from napari_fcdd.evaluation.localisation import Localisation
from napari_fcdd.evaluation.summary import Case, Evaluation
from napari_fcdd.header import Header
from napari_fcdd.inspection.model import Model
from napari_fcdd.inspection.reading import is_small_image, judge, read_ahead
from napari_fcdd.models.cores import side_by_side
from napari_fcdd.progress import Listener, silent, track


def evaluate(
    model: Model,
    data: DataLike,
    *,
    masks: PathLike | None = None,
    targets: PathLike | None = None,
    good: str | None = None,
    progress: Listener = silent,
) -> Evaluation:
    """Evaluate on a folder of classes. The model's training images are left out, and counted."""
    tally = Tally()
    tally.add(model, open_test_set(model.header, data, masks, targets, good), progress)
    return tally.evaluation(model.header)


def open_test_set(
    header: Header,
    data: DataLike,
    masks: PathLike | None,
    targets: PathLike | None,
    good: str | None,
) -> Dataset:
    """Open `data`, with the good class that the model knows unless another is named."""
    if not isinstance(data, Dataset) and bool(targets) == bool(header.classes):
        wrong = "is for regression models" if targets else "is needed for a regression model"
        raise UsageError(f"--targets {wrong}.")
    dataset = open_dataset(
        data, masks=masks, targets=targets, good=good, split="test", usual=header.good
    )
    if not header.good:
        return replace(dataset, good=None)
    if len(dataset.counts) > 1 and not set(dataset.counts) <= set(header.classes):
        dataset.require_good()
    return dataset


class Tally:
    """Gathers the results of one model, or of one model per fold."""

    def __init__(self) -> None:
        self._cases: list[Case] = []
        self._errors: list[str] = []
        self._trained_on = 0
        self._seconds: list[float] = []
        self._localisation = Localisation()

    def add(self, model: Model, dataset: Dataset, listener: Listener) -> None:
        seen = set(model.header.fingerprints)
        masked = any(sample.mask for sample in dataset.samples)
        threads = torch.get_num_threads()

        def unless_seen(image: Image | Result) -> Result | None:
            if isinstance(image, Image) and image.fingerprint() in seen:
                return None
            started = time.perf_counter()
            result = judge(model, image)
            share = torch.get_num_threads() / threads  # the other cores judged other images
            self._seconds.append(share * (time.perf_counter() - started))
            return result

        samples = track(dataset.samples, "Inspecting", listener)
        images = read_ahead([sample.path for sample in dataset.samples])
        with closing(side_by_side(unless_seen, images, is_small_image)) as results:
            for sample, result in zip(samples, results, strict=True):
                if result is None:
                    self._trained_on += 1
                elif result.problem == "error":
                    self._errors.append(result.reason)
                else:
                    self._count(sample, sample.label == dataset.good, result, masked)

    def _count(self, sample: Sample, good: bool, result: Result, masked: bool) -> None:
        if masked and result.geometry and result.cells is not None:
            truth = sample.truth(result.geometry.source)
            mask = truth.defect if truth and not good and truth.defect.any() else None
            if good or (mask is not None and sample.complete):
                heat = result.heatmap
                if truth and truth.ignored is not None:
                    heat = heat * ~truth.ignored
                self._localisation.add(heat, mask, result.regions)
        # The copy leaves the full-size map behind.
        self._cases.append(Case(sample, good, replace(result, reconstruction=None)))

    def evaluation(self, header: Header, folds: int | None = None) -> Evaluation:
        if not self._cases and self._errors:
            raise InputError(f"No image could be evaluated. {self._errors[0]}")
        if not self._cases:
            raise InputError(
                f"The model trained on all {self._trained_on} of these images, so they say nothing "
                "about new ones. Use other images, or cross-validate."
            )
        figures = self._localisation.figures()
        return Evaluation(
            header,
            self._cases,
            self._trained_on,
            self._errors,
            figures,
            folds,
            statistics.median(self._seconds),
        )
