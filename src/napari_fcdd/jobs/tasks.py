"""What the window can ask of the worker. Arguments and results are free of torch."""

import functools
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fcdd import demo
from napari_fcdd.data.explanation import Activations, Explanation
from napari_fcdd.data.files import cache_folder
from napari_fcdd.data.geometry import Geometry
from napari_fcdd.data.images import Image
from napari_fcdd.data.preprocessing import resize
from napari_fcdd.data.result import Result
from napari_fcdd.evaluation.comparison import Comparison, save_figure
from napari_fcdd.evaluation.report import write_report
from napari_fcdd.evaluation.summary import Evaluation
from napari_fcdd.explainers import agreement, methods
from napari_fcdd.header import ModelRef
from napari_fcdd.inspection import batch, importing, testing
from napari_fcdd.inspection.model import Model, load
from napari_fcdd.progress import Listener, Progress
from napari_fcdd.training import cross_validation, workflow

_KEPT_MODELS = 20
_USUAL_INPUT = (224, 224)

_load = functools.lru_cache(maxsize=4)(load)


def _model(ref: ModelRef) -> Model:
    model = _load(ref.path)
    return model.with_threshold(ref.header.threshold) if ref.header.threshold else model


def _keep(model: Model, name: str) -> ModelRef:
    """Give the window a copy of its own, which outlives this process and the user's file."""
    folder = cache_folder() / "models"
    path = folder / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{time.time_ns() % 10**9:09}.fcdd"
    model.save(path)
    for old in sorted(folder.glob("*.fcdd"))[:-_KEPT_MODELS]:
        old.unlink(missing_ok=True)
    return ModelRef(path, model.header, name)


def train(*, name: str, progress: Listener, **settings: Any) -> ModelRef:
    return _keep(workflow.train(progress=progress, **settings), name)


def train_demo(*, progress: Listener) -> ModelRef:
    folder = demo.write_fibres(cache_folder() / "demo", progress=progress)
    return train(name="synthetic fibres", data=folder, progress=progress)


def open_model(*, path: Path, progress: Listener) -> ModelRef:
    progress(Progress("Loading the model"))
    return _keep(load(path), path.stem)


def import_model(*, path: Path, progress: Listener, **facts: Any) -> ModelRef:
    progress(Progress("Loading the model"))
    return _keep(importing.import_model(path, **facts), path.stem)


def save(*, model: ModelRef, path: Path, progress: Listener) -> Path:
    _model(model).save(path)
    return path


def inspect(*, model: ModelRef, image: Image, progress: Listener) -> Result:
    return _model(model).predict(image, progress=progress)


def model_input(
    *, model: ModelRef, image: Image, progress: Listener
) -> tuple[NDArray[np.float32], Geometry]:
    """What the model sees or, if it keeps every pixel, what a 224 px model would."""
    prepared = _model(model).prepare(image)
    if model.header.size:
        return prepared.read(), prepared.geometry
    small = replace(prepared, pixels=resize(prepared.pixels, _USUAL_INPUT))
    return small.read(), replace(prepared.geometry, size=_USUAL_INPUT)


def inspect_folder(
    *, model: ModelRef, folder: Path, output: Path, maps: bool, progress: Listener
) -> Counter[str]:
    return batch.predict_files(_model(model), folder, output, maps=maps, progress=progress)


def evaluate(*, model: ModelRef, progress: Listener, **source: Any) -> Evaluation:
    return testing.evaluate(_model(model), progress=progress, **source)


def cross_validate(*, progress: Listener, **settings: Any) -> Evaluation:
    return cross_validation.cross_validate(progress=progress, **settings)


def report(*, evaluation: Evaluation, path: Path, progress: Listener) -> Path:
    progress(Progress("Writing the report"))
    write_report(evaluation, path)
    return path


def compare(
    *, models: list[ModelRef], image: Image, progress: Listener, **options: Any
) -> Comparison:
    """The first partial result is the first model's input, to show beside the maps."""
    progress(
        Progress("Explaining", partial=model_input(model=models[0], image=image, progress=progress))
    )
    return agreement.compare_explainers(
        {ref.label: _model(ref) for ref in models}, image, progress=progress, **options
    )


def rank(*, models: list[ModelRef], progress: Listener, **options: Any) -> Comparison:
    return agreement.rank_explainers(
        {ref.label: _model(ref) for ref in models}, progress=progress, **options
    )


def stages(*, model: ModelRef, progress: Listener, **options: Any) -> list[Explanation]:
    return methods.explain_stages(_model(model), progress=progress, **options)


def activations(*, model: ModelRef, progress: Listener, **options: Any) -> Activations:
    return methods.activations(_model(model), progress=progress, **options)


def figure(
    *, image: Image, explanations: list[Explanation], path: Path, progress: Listener
) -> Path:
    progress(Progress("Drawing the figure"))
    save_figure(image, explanations, path)
    return path
