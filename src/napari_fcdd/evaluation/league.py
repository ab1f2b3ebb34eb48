"""Several models' results side by side."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from napari_fcdd.data.files import PathLike
from napari_fcdd.data.result import GOOD
from napari_fcdd.evaluation import figures
from napari_fcdd.evaluation.metrics import Figures
from napari_fcdd.evaluation.pages import number, write_page
from napari_fcdd.evaluation.report import LABELS, plotted
from napari_fcdd.evaluation.summary import Evaluation

_COLUMNS = ("auroc", "accuracy", "balanced_accuracy", "recall", "fpr", "f1", "pixel_ap", "peak_hit")
_COSTS = ("training_seconds", "seconds_per_image", "megabytes")


@dataclass
class Row:
    """`points` lays out the evaluation's cases by t-SNE. A failed model has only its `error`."""

    name: str
    evaluation: Evaluation | None = None
    megabytes: float | None = None
    points: NDArray[np.float32] | None = field(default=None, repr=False)
    model: Any = None
    error: str | None = None

    def draw_features(self, axes: Axes) -> None:
        assert self.evaluation and self.points is not None
        classes = [GOOD if case.good else case.sample.label for case in self.evaluation.cases]
        figures.feature_map(axes, self.points, classes)


@dataclass(frozen=True)
class League:
    rows: list[Row]

    def figures(self) -> list[Figures]:
        """What ``--json`` prints. Every row has every key; one that it lacks is None."""
        found = [row.evaluation.metrics if row.evaluation else {} for row in self.rows]
        blank = dict.fromkeys(key for metrics in found for key in metrics)
        return [
            {"model": row.name} | blank | metrics | {"megabytes": row.megabytes, "error": row.error}
            for row, metrics in zip(self.rows, found, strict=True)
        ]

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The columns that any model has a figure for, and the rows."""
        rows, titles = self.figures(), LABELS | {"megabytes": "Size (MB)"}
        keys = [key for key in _COLUMNS + _COSTS if any(row.get(key) is not None for row in rows)]
        errors = any(row["error"] for row in rows)
        cells = [
            [row["model"], *(number(row[key]) for key in keys), *[row["error"] or ""] * errors]
            for row in rows
        ]
        return ["Model", *(titles[key] for key in keys), *["Error"] * errors], cells

    def plots(self) -> dict[str, Callable[[Axes], Any]]:
        ranked = any(row.get("auroc") is not None for row in self.figures())
        maps: dict[str, Any] = {
            f"t-SNE of {row.name}": row.draw_features for row in self.rows if row.evaluation
        }
        return ({"ROC curves": self._draw_roc} if ranked else {}) | maps

    def write_report(self, path: PathLike) -> None:
        """One self-contained HTML page."""
        columns, rows = self.table()
        plots = {title: plotted(draw) for title, draw in self.plots().items()}
        write_page(path, "league.html", columns=columns, rows=rows, plots=plots)

    def _draw_roc(self, axes: Axes) -> None:
        for place, row in enumerate(self.rows):
            if row.evaluation and row.evaluation.metrics.get("auroc") is not None:
                cases = row.evaluation.cases
                figures.roc(
                    axes,
                    [not case.good for case in cases],
                    [case.result.score for case in cases],
                    label=figures.plain(row.name),
                    color=matplotlib.colormaps["tab10"](place % 10),
                    linestyle="-" if place < 10 else "--",
                )
        axes.legend(frameon=False, fontsize=7, loc="lower right", ncols=1 + (len(self.rows) > 8))
