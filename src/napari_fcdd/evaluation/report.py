"""One self-contained HTML page: the figures, the plots and the worst mistakes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from napari_fcdd.data.colours import OUTLINE_COLOUR
from napari_fcdd.data.files import PathLike
from napari_fcdd.data.images import read_image
from napari_fcdd.data.levels import value_range
from napari_fcdd.evaluation import figures
from napari_fcdd.evaluation.pages import embedded, number, write_page
from napari_fcdd.evaluation.summary import Case, Evaluation

_WORST = 8
_CLOSE_UP = 256
_OVERVIEW = 900

LABELS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "error_rate": "Error rate",
    "precision": "Precision",
    "recall": "Recall (TPR)",
    "f1": "F1",
    "tnr": "TNR",
    "fpr": "FPR",
    "fnr": "FNR",
    "auroc": "AUROC",
    "average_precision": "Average precision",
    "pixel_ap": "Pixel AP",
    "peak_hit": "Peak hit",
    "mae": "MAE",
    "mse": "MSE",
    "mape": "MAPE",
    "mean_accuracy": "Mean accuracy",
    "r2": "R²",
    "threshold": "Threshold",
    "training_seconds": "Training time (s)",
    "seconds_per_image": "Time per image (s)",
}


def table(evaluation: Evaluation) -> dict[str, str]:
    """The single-number figures, by their readable names."""
    known = evaluation.metrics
    return {label: number(known[key]) for key, label in LABELS.items() if key in known}


def plots(evaluation: Evaluation) -> dict[str, Callable[[Axes], Any]]:
    """The plots that suit this evaluation, by title."""
    known, cases = evaluation.metrics, evaluation.cases
    scores = [case.result.score for case in cases]
    if "mae" in known:
        measured = [case.sample.target or 0 for case in cases]
        return {"Predicted against measured": lambda a: figures.agreement(a, measured, scores)}
    chosen: dict[str, Callable[[Axes], Any]] = {
        "Confusion matrix": lambda a: figures.confusion(a, known["confusion"], known["classes"])
    }
    if known.get("threshold") is not None:
        good, bad = ([c.result.score for c in cases if c.good == side] for side in (True, False))
        chosen["Scores"] = lambda a: figures.histogram(a, good, bad, known["threshold"])
    if known.get("auroc") is not None:
        defective = [not case.good for case in cases]
        chosen["ROC"] = partial(figures.roc, defective=defective, scores=scores)
        chosen["Precision and recall"] = partial(
            figures.precision_recall, defective=defective, scores=scores
        )
    return chosen


def write_report(evaluation: Evaluation, path: PathLike) -> None:
    """Write the page; it needs no other file and no network."""
    drawn = {title: plotted(draw) for title, draw in plots(evaluation).items()}
    galleries = {
        title: [(case, _portrait(case, evaluation)) for case in cases[:_WORST]]
        for title, cases in _mistakes(evaluation).items()
        if cases
    }
    content = {"table": table(evaluation), "plots": drawn, "galleries": galleries}
    write_page(path, "evaluation.html", evaluation=evaluation, **content)


def plotted(draw: Callable[[Axes], Any], size: tuple[float, float] = (4.4, 3.4)) -> str:
    figure = Figure(size, layout="constrained")
    draw(figure.add_subplot())
    return embedded("png", partial(figure.savefig, dpi=110))


def _mistakes(evaluation: Evaluation) -> dict[str, list[Case]]:
    cases = sorted(evaluation.cases, key=lambda case: case.result.score)
    if not evaluation.header.classes:
        cases.sort(key=lambda case: -abs(case.result.score - (case.sample.target or 0)))
        return {"Largest errors": cases}
    named = [c for c in cases if c.result.probabilities and not c.good and c.rejected]
    return {
        "Worst misses": [case for case in cases if not case.good and not case.rejected],
        "Worst false alarms": [case for case in cases[::-1] if case.good and case.rejected],
        "Wrong class": [
            case
            for case in named
            if case.sample.label in evaluation.header.classes
            and case.result.verdict != case.sample.label
        ],
    }


def _portrait(case: Case, evaluation: Evaluation) -> str:
    """The whole image with its map, then a close-up without and with it."""
    image, result = read_image(case.sample.path), case.result
    truth = case.sample.truth(image.shape)
    limits = value_range(image)
    step = -(-max(image.shape) // _OVERVIEW)
    views = [((slice(None, None, step),) * 2, True)]
    if result.cells is not None and result.geometry:
        focus: Any = result.geometry.centre(
            *divmod(int(result.cells.argmax()), result.cells.shape[1])
        )
        if truth and truth.defect.any():
            marked = np.argwhere(truth.defect)
            focus = marked[len(marked) // 2]
        top, left = (
            np.subtract(focus, _CLOSE_UP // 2)
            .clip(0, np.maximum(np.subtract(image.shape, _CLOSE_UP), 0))
            .astype(int)
        )
        close = slice(top, top + _CLOSE_UP), slice(left, left + _CLOSE_UP)
        views += [(close, False), (close, True)]

    figure = Figure((3.4 * len(views), 2.8), layout="constrained")
    for axes, (window, mapped) in zip(
        figure.subplots(1, len(views), squeeze=False)[0], views, strict=True
    ):
        figures.picture(axes, np.asarray(image.pixels[window]), limits)
        if mapped and result.cells is not None and result.geometry:
            heat = result.geometry.render(result.cells, window)
            figures.overlay(axes, heat, evaluation.header.display_range)
            if truth and truth.defect[window].any():
                axes.contour(truth.defect[window], [0.5], colors=OUTLINE_COLOUR, linewidths=0.8)
    return embedded("jpeg", partial(figure.savefig, dpi=110))
