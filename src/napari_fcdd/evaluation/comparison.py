"""The table and the figure that compare explainers."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import rankdata

from napari_fcdd.data.explanation import Explanation
from napari_fcdd.data.files import FIGURE_SUFFIXES, PathLike, replacing
from napari_fcdd.data.images import ImageLike, read_image
from napari_fcdd.data.levels import value_range
from napari_fcdd.errors import UsageError
from napari_fcdd.evaluation.localisation import Mask, PixelRanking, mass_inside, peak_hit
from napari_fcdd.methods import METHODS

COLUMNS = {
    "seconds": "seconds",
    "peak_hit": "peak hit",
    "mass_inside": "mass inside",
    "pixel_ap": "pixel AP",
    "deletion": "deletion",
}
_CORRELATED_SIDE = 400
_PANEL_SIDE = 1400


@dataclass(frozen=True)
class Comparison:
    """One row per model and method; `correlation[i][j]` is Spearman's between rows i and j."""

    rows: list[dict[str, Any]]
    correlation: list[list[float | None]]
    images: int
    explanations: list[Explanation] = field(default_factory=list, repr=False)
    errors: list[str] = field(default_factory=list)

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The headings and the cells, as text. Column ρn is the correlation with row n."""
        keys = [key for key in COLUMNS if any(row[key] is not None for row in self.rows)]
        numbered = [f"ρ{n}" for n in range(1, len(self.rows) + 1)] if len(self.rows) > 1 else []
        cells = [
            [
                METHODS[row["method"]],
                *(_text(row[key], ".3g") for key in keys),
                *(_text(value, ".2f") for value in correlations[: len(numbered)]),
                row["model"],
            ]
            for row, correlations in zip(self.rows, self.correlation, strict=True)
        ]
        return ["method", *(COLUMNS[key] for key in keys), *numbered, "model"], cells


class Scoreboard:
    """Gathers the same explainers' maps over one image or many."""

    def __init__(self) -> None:
        self.images = 0
        self._values: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._rankings: dict[tuple[str, str], PixelRanking] = defaultdict(PixelRanking)
        self._correlations: list[np.ndarray] = []

    def add(self, found: list[tuple[Explanation, float | None]], mask: Mask | None) -> None:
        """`found` holds each explanation with its deletion test's result."""
        self.images += 1
        ranks = []
        for explanation, deletion in found:
            key = explanation.model, explanation.method
            heat = explanation.geometry.render(explanation.cells)
            figures = {"seconds": explanation.seconds, "deletion": deletion}
            if mask is not None:
                figures |= {
                    "peak_hit": peak_hit(heat, mask),
                    "mass_inside": mass_inside(heat, mask),
                }
                self._rankings[key].add(heat, mask)
            for name, value in figures.items():
                self._values[key][name] += [] if value is None else [value]
            step = -(-max(heat.shape) // _CORRELATED_SIDE)
            ranks.append(rankdata(heat[::step, ::step]))
        with np.errstate(invalid="ignore", divide="ignore"):  # a flat map correlates with nothing
            self._correlations.append(np.atleast_2d(np.corrcoef(ranks)))

    def comparison(self, explanations: list[Explanation]) -> Comparison:
        rows = [
            {"model": key[0], "method": key[1]}
            | {name: float(np.mean(values[name])) if values[name] else None for name in COLUMNS}
            | {"pixel_ap": self._rankings[key].average_precision()}
            for key, values in self._values.items()
        ]
        correlation = np.ma.masked_invalid(self._correlations).mean(axis=0).tolist()
        return Comparison(rows, correlation, self.images, explanations)


def save_figure(image: ImageLike, explanations: list[Explanation], path: PathLike) -> None:
    """Draw the source, and each map over it, into a PNG, PDF or SVG file."""
    from matplotlib.figure import Figure

    from napari_fcdd.evaluation import figures

    if Path(path).suffix.lower() not in FIGURE_SUFFIXES:
        raise UsageError(f"{path}: a figure is a .png, .jpg, .pdf or .svg file")
    source = read_image(image)
    every = slice(None, None, -(-max(source.shape) // _PANEL_SIDE))
    columns = math.ceil(math.sqrt(len(explanations) + 1))
    rows = math.ceil((len(explanations) + 1) / columns)
    height = 3.8 * float(np.clip(source.shape[0] / source.shape[1], 0.3, 2)) + 0.6
    figure = Figure((4.6 * columns, height * rows), layout="constrained")
    for place, explanation in enumerate([None, *explanations], 1):
        axes = figure.add_subplot(rows, columns, place)
        figures.picture(axes, source.pixels[every, every], value_range(source))
        axes.set_title(
            figures.plain(explanation.title.replace(" · ", "\n", 1)) if explanation else "source",
            size=10,
        )
        if explanation:
            heat = explanation.geometry.render(explanation.cells, (every, every))
            figure.colorbar(figures.overlay(axes, heat, explanation.limits), shrink=0.8)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=200)


def _text(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)
