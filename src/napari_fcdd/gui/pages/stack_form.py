"""Inspecting every plane of a stack or a time series."""

from collections import Counter
from functools import partial

import numpy as np
from magicgui import widgets
from napari.layers import Vectors

from napari_fcdd.data.result import Result, tally_text
from napari_fcdd.errors import UsageError
from napari_fcdd.gui.controls import Page, fill_table, later, table, text
from napari_fcdd.gui.latest import Latest
from napari_fcdd.gui.viewer import layers
from napari_fcdd.gui.viewer.findings import MOST_OUTLINES
from napari_fcdd.gui.viewer.source import Source


class StackForm(widgets.Container):
    def __init__(self, page: Page) -> None:
        self._workspace = workspace = page.workspace
        self.results: dict[Source, Result] = {}
        self._outlines: Vectors | None = None
        self._complete = False
        self.run = page.action("Inspect every plane", "Of the selected stack.", self._run)
        self.summary, self.planes = text(), table()
        self.planes.tooltip = "Click a row to go to the plane."
        super().__init__(widgets=[self.run, self.summary, self.planes], labels=False)
        self.margins = (0, 0, 0, 0)
        self._measuring = Latest(self.native)
        self.planes.native.cellClicked.connect(self._go_to)
        workspace.threshold_changed.connect(later(self, self._judge, 100))
        workspace.model_changed.connect(self.forget)

    def forget(self) -> None:
        self._measuring.drop()
        self.results, self._outlines, self.summary.value = {}, None, ""
        self.planes.visible = self._complete = False
        self._workspace.overlays.clear(self)

    def _run(self) -> None:
        assert self._workspace.model
        layer = self._workspace.overlays.selected_source().layer
        if layer.ndim == 2:
            raise UsageError(f"{layer.name} is one image; press Inspect image.")
        self.forget()
        self._inspect(Source.planes(layer, colour=self._workspace.model.header.in_colour), 0)

    def _inspect(self, planes: list[Source], done: int) -> None:
        """One job per plane, so that a long series is never in memory whole."""

        def keep(source: Source, result: Result) -> None:
            self.results[source] = result
            if done + 1 < len(planes):
                self._inspect(planes, done + 1)
            else:
                self._show()

        self.summary.value = f"{done} of {len(planes)} planes inspected."
        self._workspace.inspect(keep, source=planes[done])

    def _show(self) -> None:
        workspace, first = self._workspace, next(iter(self.results))
        assert workspace.model
        self._complete = True
        if workspace.model.header.has_map:
            workspace.overlays.hide_maps()
            heat = layers.stack_panel(self.results, workspace.model.header.display_range)
            workspace.overlays.add(self, heat.layer, first, heat.zoom)
            self._outlines = layers.outline_layer(first)
            self._outlines.edge_width = max(first.shape) / 500
            workspace.overlays.add(self, self._outlines, first)
        self._judge()

    def _judge(self) -> None:
        if not self._complete:
            return
        if (threshold := self._workspace.threshold) is not None:
            self.results = {source: result.at(threshold) for source, result in self.results.items()}
        self.summary.value = tally_text(Counter(r.verdict for r in self.results.values()))
        self._measuring.run(
            partial(_borders, self.results), self._tabulate, partial(self._tabulate, None)
        )

    def _tabulate(self, borders: np.ndarray | None) -> None:
        """Without `borders`, the regions are still being measured."""
        rows = [
            [
                ", ".join(map(str, s.index)),
                r.verdict,
                f"{r.score:.4g}",
                "…" if borders is None else str(len(r.regions)),
                r.reason,
            ]
            for s, r in self.results.items()
        ]
        fill_table(self.planes, ["plane", "verdict", "score", "regions", "reason"], rows)
        if self._outlines is not None and borders is not None:
            self._outlines.data = borders

    def _go_to(self, line: int) -> None:
        source, dims = list(self.results)[line], self._workspace.viewer.dims
        if self._workspace.overlays.has(source.layer):
            place = source.layer.data_to_world((*source.index, 0, 0))[:-2]
            dims.set_point(range(dims.ndim - source.layer.ndim, dims.ndim - 2), place)


def _borders(results: dict[Source, Result]) -> np.ndarray:
    return np.concatenate(
        [layers.outlines(s, r.regions[:MOST_OUTLINES], in_stack=True) for s, r in results.items()]
    )
