"""The project's images as points: those that look alike to the model lie together."""

from typing import TYPE_CHECKING, Any

import numpy as np
from magicgui import widgets

from napari_fcdd.data.manifest import Entry
from napari_fcdd.data.result import GOOD
from napari_fcdd.errors import UsageError
from napari_fcdd.gui.controls import row, text
from napari_fcdd.gui.plot import Plot

if TYPE_CHECKING:
    from napari_fcdd.gui.review.page import ReviewPage

_CLICK = 6  # screen pixels within which a press and release are a click, not a lasso


class FeatureMap(widgets.Container):
    def __init__(self, page: ReviewPage) -> None:
        self._page = page
        self.entries: list[Entry] = []
        self.points = np.empty((0, 2))
        self.selected: list[Entry] = []
        self.make = page.action("Draw the map", "t-SNE of each image's features.", self._make)
        self.colour = widgets.ComboBox(choices=["class", "verdict", "score"], tooltip="Colour by.")
        self.plot = Plot(page.workspace.viewer, 280)
        self.hint = text()
        self.good = page.tool(
            "Label good", "Label the lassoed images.", lambda: self._give_label(GOOD)
        )
        self.defective = page.tool(
            "Label defective",
            "Label the lassoed images with the type chosen under 'Paint as'.",
            lambda: self._give_label(page.defect_type()),
        )
        self._labelling = row(self.good, self.defective)
        super().__init__(
            widgets=[row(self.make, self.colour), self.plot, self.hint, self._labelling],
            labels=False,
        )
        self.margins = (0, 0, 0, 0)
        self.colour.changed.connect(self._draw)
        self.forget()

    def forget(self) -> None:
        self.entries, self.selected, self.hint.value = [], [], ""
        self.plot.visible = self._labelling.visible = False

    def _make(self) -> None:
        review, workspace = self._page.opened(), self._page.workspace
        entries = list(review.project.images)

        def show(found: tuple[list[int], np.ndarray]) -> None:
            if review is self._page.review:
                self.entries, self.points = [entries[index] for index in found[0]], found[1]
                self._select([])

        paths = [review.project.path_of(entry) for entry in entries]
        workspace.runner.submit("feature_map", show, model=workspace.model, paths=paths)

    def _draw(self) -> None:
        if self.entries:
            self.plot.draw(self._paint)

    def _paint(self, axes: Any) -> None:
        from matplotlib.widgets import LassoSelector

        from napari_fcdd.evaluation import figures

        cards = [self._page.opened().card(entry) for entry in self.entries] if self.entries else []
        if not cards:
            return
        colours: Any = {
            "class": [card.label or "unlabelled" for card in cards],
            "verdict": [card.verdict or "not scored" for card in cards],
            "score": np.array([card.score and card.score.value for card in cards], float),
        }[self.colour.value]
        figures.feature_map(axes, self.points, colours)
        chosen = {entry.id for entry in self.selected}
        ringed = self.points[[entry.id in chosen for entry in self.entries]]
        axes.scatter(*ringed.T, s=60, facecolors="none", edgecolors=axes.xaxis.label.get_color())
        self._lasso = LassoSelector(axes, lambda path: self._lassoed(axes, np.array(path)))

    def _lassoed(self, axes: Any, path: np.ndarray) -> None:
        from matplotlib.path import Path

        on_screen = axes.transData.transform
        if np.ptp(on_screen(path), axis=0).max() > _CLICK:
            inside = Path(path).contains_points(self.points)
            self._select([self.entries[index] for index in np.flatnonzero(inside)])
            return
        distances = np.hypot(*(on_screen(self.points) - on_screen(path[0])).T)
        if distances.min() < 2 * _CLICK:
            self._page.opened().show(self.entries[distances.argmin()])
            self._select([self.entries[distances.argmin()]])

    def _select(self, entries: list[Entry]) -> None:
        self.selected, self._labelling.visible = entries, bool(entries)
        usage = "Click a point to open its image, or drag around a group to label it."
        self.hint.value = f"{len(entries)} selected." if entries else usage
        self._draw()

    def _give_label(self, label: str) -> None:
        if not self.selected:
            raise UsageError("Drag around some points first.")
        self._page.opened().label(self.selected, label)
        self._page.workspace.say(f"Labelled {len(self.selected)} image(s) {label}.")
        self._select([])
