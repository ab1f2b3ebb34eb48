"""Putting numbers on explainers: against a mask, against each other, and by deletion."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fcdd.data.dataset import DataLike
from napari_fcdd.data.explanation import Explanation
from napari_fcdd.data.files import PathLike
from napari_fcdd.data.geometry import Geometry
from napari_fcdd.data.images import ImageLike, read_image
from napari_fcdd.data.masks import read_mask
from napari_fcdd.data.template import Box
from napari_fcdd.errors import InputError, UsageError
from napari_fcdd.evaluation.comparison import Comparison, Scoreboard
from napari_fcdd.explainers.covers import cover_for
from napari_fcdd.explainers.methods import run
from napari_fcdd.explainers.occlusion import USUAL_FILL, usual_window
from napari_fcdd.explainers.subject import Subject
from napari_fcdd.inspection.model import Model
from napari_fcdd.inspection.testing import open_test_set
from napari_fcdd.methods import METHODS, methods_for
from napari_fcdd.models import tiling
from napari_fcdd.models.fcdd import Fcdd
from napari_fcdd.progress import Listener, Progress, silent

Models = Model | Sequence[Model] | Mapping[str, Model]

_DELETIONS = (1, 4, 16)  # in percent of a shrunk input, or in 32×32 px at full resolution


def compare_explainers(
    models: Models,
    image: ImageLike,
    methods: Sequence[str] | None = None,
    *,
    mask: PathLike | NDArray[np.bool_] | None = None,
    target: str | None = None,
    area: Box | None = None,
    deletion: bool = True,
    progress: Listener = silent,
    **covering: Any,
) -> Comparison:
    """Run each method that suits each model on one image; `covering` is occlusion's settings."""
    source = read_image(image)
    if mask is not None and not isinstance(mask, np.ndarray):
        mask = read_mask(Path(mask), source.shape)
    if mask is not None and mask.shape != source.shape:
        raise InputError(f"{source.name}: is {source.shape}, but its mask is {mask.shape}")
    board = Scoreboard()
    found = _explain_all(
        _pairs(models, methods), source, target, area, deletion, progress, covering
    )
    board.add(found, mask.astype(bool) if mask is not None and mask.any() else None)
    return board.comparison([explanation for explanation, _ in found])


def rank_explainers(
    models: Models,
    data: DataLike,
    methods: Sequence[str] | None = None,
    *,
    masks: PathLike | None = None,
    targets: PathLike | None = None,
    good: str | None = None,
    limit: int | None = None,
    deletion: bool = True,
    progress: Listener = silent,
    **covering: Any,
) -> Comparison:
    """The same numbers over a folder's defective images, or `limit` of them, evenly spread.

    Images that a model trained on are left out, and so are those that cannot be read.
    """
    pairs = _pairs(models, methods)
    dataset = open_test_set(pairs[0][1].header, data, masks, targets, good)
    samples = [sample for sample in dataset.samples if sample.label != dataset.good]
    count = min(limit or len(samples), len(samples))
    seen = {fingerprint for _, model, _ in pairs for fingerprint in model.header.fingerprints}
    board, skipped = Scoreboard(), []
    for number, index in enumerate(np.linspace(0, len(samples) - 1, count).round().astype(int)):

        def listener(_: Progress, number: int = number) -> None:
            progress(Progress("Explaining images", number, count))

        try:
            source = read_image(samples[index].path)
            if source.fingerprint() in seen:
                continue
            truth = samples[index].truth(source.shape)
            found = _explain_all(pairs, source, None, None, deletion, listener, covering)
            board.add(found, truth.defect if truth and truth.defect.any() else None)
        except InputError as error:
            skipped.append(str(error))
    if not board.images:
        raise InputError(
            skipped[0]
            if skipped
            else "There is no defective image that the model did not train on."
        )
    return replace(board.comparison([]), errors=skipped)


def _pairs(models: Models, methods: Sequence[str] | None) -> list[tuple[str, Model, str]]:
    """Each model's name with each method that suits it."""
    if not isinstance(models, Mapping):
        listed = [models] if isinstance(models, Model) else list(models)
        titles = [model.header.title for model in listed]
        models = {
            title + f" #{place + 1}" * (titles.count(title) > 1): model
            for place, (title, model) in enumerate(zip(titles, listed, strict=True))
        }
    if unknown := set(methods or ()) - set(METHODS):
        raise UsageError(
            f"There is no method '{unknown.pop()}'. Choose from: {', '.join(METHODS)}."
        )
    pairs = [
        (name, model, method)
        for (name, model), method in itertools.product(
            models.items(), dict.fromkeys(methods or METHODS)
        )
        if method in methods_for(model.header.layout.kind)
    ]
    if not pairs:
        raise UsageError("None of these methods suits these models.")
    return pairs


def _explain_all(
    pairs: list[tuple[str, Model, str]],
    image: ImageLike,
    target: str | None,
    area: Box | None,
    deletion: bool,
    listener: Listener,
    covering: dict[str, Any],
) -> list[tuple[Explanation, float | None]]:
    found = []
    for name, model, method in pairs:
        listener(Progress(f"{METHODS[method]} of {name}"))
        known = target if target in model.classes and model.header.names_classes else None
        subject = Subject(model, image, known, area)

        def named(step: Progress, name: str = name) -> None:
            listener(replace(step, partial=step.partial and replace(step.partial, model=name)))

        explanation = replace(run(subject, method, named, **covering), model=name)
        listener(
            Progress(
                f"Deletion test of {METHODS[method]}" if deletion else "Comparing",
                partial=explanation,
            )
        )
        found.append((explanation, deletion_drop(subject, explanation) if deletion else None))
    return found


def deletion_drop(subject: Subject, explanation: Explanation) -> float:
    """The score's mean fall as the map's hottest pixels are covered in three steps."""
    pixels, size = subject.pixels, subject.image.shape
    heat = Geometry(size, (0, 0, *size), size, explanation.geometry.grid).render(explanation.cells)
    unit = (
        math.prod(size) / 100 if subject.model.header.size else min(32 * 32, math.prod(size) / 100)
    )
    ranks = [heat.size - max(1, int(unit * amount)) for amount in _DELETIONS]
    levels = np.partition(heat, ranks, axis=None)[ranks]
    masks = [(heat >= level) & (heat > 0) for level in levels]
    side, covered = usual_window(subject), pixels.copy()
    cover = cover_for(pixels, USUAL_FILL, side, fade=False)
    for window in tiling.windows(size, side):
        if masks[-1][window].any():
            covered[window] = cover(window)
    deleted = [np.where(mask[..., None], covered, pixels) for mask in masks]
    if isinstance(subject.network, Fcdd):
        scores = [subject.score_of(image) for image in deleted]
        return float(subject.clean_outputs[0] - np.mean(scores))
    evidence = subject.evidence_of(np.stack([pixels, *deleted]))
    return float(evidence[0] - evidence[1:].mean())
