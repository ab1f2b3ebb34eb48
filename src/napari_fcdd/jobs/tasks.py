"""What the window can ask of the worker. Arguments and results are free of torch."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fcdd import demo
from napari_fcdd.batch.run import predict_files
from napari_fcdd.data.explanation import Activations, Explanation
from napari_fcdd.data.files import cache_folder, digest, kept_models
from napari_fcdd.data.geometry import Geometry
from napari_fcdd.data.images import Image
from napari_fcdd.data.preprocessing import Prepared, resize
from napari_fcdd.data.result import Result
from napari_fcdd.errors import InputError
from napari_fcdd.evaluation.comparison import Comparison, save_figure
from napari_fcdd.evaluation.embedding import tsne
from napari_fcdd.evaluation.league import League
from napari_fcdd.evaluation.report import write_report
from napari_fcdd.evaluation.summary import Evaluation
from napari_fcdd.explainers import agreement, methods
from napari_fcdd.header import ModelRef
from napari_fcdd.inspection import importing, testing
from napari_fcdd.inspection.model import Model, load
from napari_fcdd.models.fcdd import Fcdd
from napari_fcdd.models.network import Reading
from napari_fcdd.progress import Listener, Progress, track
from napari_fcdd.training import comparing, cross_validation, workflow
from napari_fcdd.training.fcdd import Memory
from napari_fcdd.training.judging import Judge

_USUAL_INPUT = (224, 224)
_MOST_SHRUNK = 8192  # pixels a side; a larger image is thinned out first

_WARM_MODELS = 4

_memory = Memory()
_loaded: dict[str, Model] = {}  # by the file's hash, since a project takes a copy of the file


def _warm(path: Path, model: Model | None = None) -> Model:
    key = digest(path)
    _loaded[key] = _loaded.pop(key) if key in _loaded else model or load(path)
    if len(_loaded) > _WARM_MODELS:
        del _loaded[next(iter(_loaded))]
    return _loaded[key]


def _model(ref: ModelRef) -> Model:
    model = _warm(ref.path)
    return model.with_threshold(ref.header.threshold) if ref.header.threshold else model


def _keep(model: Model, name: str) -> ModelRef:
    """Give the window a copy of its own, which outlives this process and the user's file."""
    path = kept_models() / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{time.time_ns() % 10**9:09}.fcdd"
    model.save(path)
    _warm(path, model)
    return ModelRef(path, model.header, name)


def train(*, name: str, progress: Listener, **settings: Any) -> ModelRef:
    return _keep(workflow.train(progress=progress, **settings), name)


def retrain(*, data: Path, like: ModelRef | None, progress: Listener, **settings: Any) -> ModelRef:
    """Train on a project, cropping as the model `like` does."""
    if like and like.header.recipe.crop and (template := _model(like).template):
        settings |= {"crop": (0, 0, *template.pixels.shape), "crop_image": template.pixels}
    return train(name=data.name, data=data, memory=_memory, progress=progress, **settings)


def review_result(*, model: ModelRef, path: Path, progress: Listener) -> Result:
    return Judge(_model(model)).result(path, progress)


def review_scores(*, model: ModelRef, paths: dict[int, Path], progress: Listener) -> int:
    judge = Judge(_model(model))
    for number, path in paths.items():
        progress(Progress("Scoring", partial=(number, judge.score(path, progress))))
    return len(paths)


def feature_map(
    *, model: ModelRef, paths: list[Path], progress: Listener
) -> tuple[list[int], NDArray[np.float32]]:
    """Which of the images could be read, and their points."""
    judge, found = Judge(_model(model)), {}
    for index, path in enumerate(track(paths, "Describing the images", progress)):
        with suppress(InputError):
            found[index] = judge.embedding(path)
    if not found:
        raise InputError("None of the project's images could be read.")
    progress(Progress("Laying out the map"))
    return list(found), tsne(np.stack(list(found.values())))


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


def inspect(
    *,
    model: ModelRef,
    image: Image,
    first: tuple[float, float],
    progress: Listener,
) -> Result:
    """A large image's map comes in partial results, from the pixel `first` outwards."""
    loaded = _model(model)
    network = loaded.network

    def read(prepared: Prepared) -> Reading:
        if not isinstance(network, Fcdd):
            return network.read(prepared, progress)
        geometry, shape = prepared.geometry, network.detail.shape(prepared.shape)

        def placed(step: Progress) -> None:
            block = step.partial
            progress(replace(step, partial=block and (geometry, shape, block.window, block.cells)))

        row, column = np.subtract(first, geometry.crop[:2]) / geometry.scale
        return network.read(prepared, placed, (row, column))

    return loaded.inspect(image, read, None)


def model_input(
    *, model: ModelRef, image: Image, progress: Listener
) -> tuple[NDArray[np.float32], Geometry]:
    """What the model sees or, if it keeps every pixel, what a 224 px model would."""
    prepared = _model(model).prepare(image)
    if model.header.size:
        return prepared.read(), prepared.geometry
    every = slice(None, None, -(-max(prepared.shape) // _MOST_SHRUNK))
    return resize(prepared.read((every, every)), _USUAL_INPUT), replace(
        prepared.geometry, size=_USUAL_INPUT
    )


def inspect_folder(*, model: ModelRef, progress: Listener, **options: Any) -> Counter[str]:
    return predict_files(_model(model), progress=progress, **options)


def export(*, model: ModelRef, path: Path, progress: Listener) -> Path:
    from napari_fcdd.inspection import export

    export.export(_model(model), path, progress=progress)
    return path


def evaluate(*, model: ModelRef, progress: Listener, **source: Any) -> Evaluation:
    return testing.evaluate(_model(model), progress=progress, **source)


def compare_models(*, progress: Listener, **options: Any) -> League:
    """Each row is also a partial result, so that a cancelled comparison keeps those done."""

    def portable(step: Progress) -> None:
        if row := step.partial:
            row.model = row.model and _keep(row.model, "compared")
        progress(step)

    return comparing.compare(progress=portable, **options)


def league_report(*, league: League, path: Path, progress: Listener) -> Path:
    progress(Progress("Writing the report"))
    league.write_report(path)
    return path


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
