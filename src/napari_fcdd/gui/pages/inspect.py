"""Inspect: the selected image, every plane of a stack, or a whole folder."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from magicgui import widgets

from napari_fcdd.data.colours import DEFECT_COLOUR, DOUBT_COLOUR, GOOD_COLOUR
from napari_fcdd.data.images import read_image
from napari_fcdd.data.journal import REGION_COLUMNS, region_rows
from napari_fcdd.data.regions import Region
from napari_fcdd.data.result import GOOD, MEASURED, Result
from napari_fcdd.data.tables import csv_writer
from napari_fcdd.errors import UsageError
from napari_fcdd.gui.controls import Page, column, fill_table, folded, later, lead, row, table, text
from napari_fcdd.gui.latest import Latest
from napari_fcdd.gui.pages.batch_form import BatchForm
from napari_fcdd.gui.pages.stack_form import StackForm
from napari_fcdd.gui.pages.threshold_form import ThresholdForm
from napari_fcdd.gui.viewer import layers
from napari_fcdd.gui.viewer.findings import MOST_OUTLINES, borders
from napari_fcdd.gui.viewer.picture import Picture
from napari_fcdd.gui.viewer.source import Source
from napari_fcdd.gui.workspace import Workspace


class InspectPage(Page):
    def __init__(self, workspace: Workspace, review_batch: Callable[[Path], None]) -> None:
        super().__init__(workspace)
        self.result: Result | None = None
        self._source: Source | None = None
        self._findings = workspace.findings
        self._cells_so_far: np.ndarray | None = None
        self.inspect = self.action("Inspect image", "Judge the selected image layer.", self.run)
        self.open = self.action(
            "Open…",
            "Open an image as it was saved. A huge one is read only where you look.",
            self._open,
            needs_model=False,
        )
        self.compare = self.action(
            "Model input",
            "Show or hide, beside the source, what a model that shrinks its images sees.",
            self._toggle_input,
        )
        lead(self.inspect)
        self.verdict, self.details = text(), text()
        self.threshold = ThresholdForm(workspace)
        self.pixel_size = widgets.LineEdit(tooltip="Gives the defects' sizes in µm.")
        self.pixel_size.native.setPlaceholderText("from the file or the layer")
        self.regions = table()
        self.regions.tooltip = "Click a row, or use the arrow keys, to zoom to a defect."
        self.sizes = text()
        self.save_sizes = self.tool(
            "Save the sizes…", "Every defect, as a CSV table.", self._save_sizes
        )
        self._measures = column(self.regions, self.sizes, self.save_sizes)
        self.stack, self.batch = StackForm(self), BatchForm(self, review_batch)
        self.fill(
            row(self.open, self.inspect, self.compare),
            self.verdict,
            self.details,
            self.threshold.quick,
            row(widgets.Label(value="µm per pixel"), self.pixel_size),
            self._measures,
            folded("Choose the threshold", self.threshold),
            folded("Inspect a folder", self.batch),
            folded("Inspect a stack", self.stack),
        )
        self.regions.native.cellClicked.connect(self._zoom)
        self.regions.native.currentCellChanged.connect(self._zoom)
        self.pixel_size.native.editingFinished.connect(self._type_pixel_size)
        self._measuring = Latest(self.native)
        self._judge_next, self._rejudge = (later(self, self._judge, delay) for delay in (0, 40))
        workspace.threshold_changed.connect(self._rejudge)
        workspace.pixel_size_changed.connect(self._show_pixel_size)
        workspace.model_changed.connect(self._clear)
        workspace.image_replaced.connect(self._clear)
        self._clear()

    def run(self) -> None:
        self._cells_so_far = None
        self.workspace.inspect(self._show, self._show_part)

    def _clear(self) -> None:
        self.result = None
        self._measuring.drop()
        if not self.workspace.reviewing:  # the review keeps the layers up to date itself
            self._findings.blank()
        self.workspace.overlays.clear(self)
        self.verdict.visible = self._measures.visible = False
        self.details.value = "Open an image, select its layer, and press Inspect image."

    def _show_part(self, source: Source, part: tuple[Any, ...]) -> None:
        geometry, shape, window, cells = part
        if self._cells_so_far is None:
            self._clear()
            self.details.value = "No verdict: the map is not complete. It starts where you look."
            self._cells_so_far = np.zeros(shape, np.float32)
        self._cells_so_far[window] = cells
        self._draw(source, Result(0, cells=self._cells_so_far, geometry=geometry))

    def _show(self, source: Source, result: Result) -> None:
        self.result, self._source, self._cells_so_far = result, source, None
        self._own_pixel_size = result.pixel_size
        self.workspace.overlays.clear(self)
        if result.reconstruction is not None and result.geometry:
            self._findings.clear()  # so that the map comes to lie above it
            panel = layers.input_panel(
                source, result.reconstruction, result.geometry, "reconstruction"
            )
            self.workspace.overlays.add(self, panel.layer, source, panel.zoom, panel.first)
        self._draw(source, result)
        self._judge_next()  # the window gets a turn in between

    def _draw(self, source: Source, result: Result) -> None:
        assert self.workspace.model
        self.workspace.gallery.close()
        self._findings.show(source, result, self.workspace.model.header.display_range)
        self._findings.reveal()

    def _judge(self) -> None:
        """Apply the current threshold and pixel size to the kept map."""
        if not (self.result and self._source):
            return
        typed = self.workspace.pixel_size
        size = (typed, typed) if typed else self._own_pixel_size
        result = self.result = replace(
            self.result, threshold=self.workspace.threshold, pixel_size=size
        )
        calm = result.verdict in (GOOD, MEASURED) or result.threshold is None
        colour = DOUBT_COLOUR if result.problem else GOOD_COLOUR if calm else DEFECT_COLOUR
        self.verdict.native.setStyleSheet(f"color: {colour}; font-size: 20px; font-weight: bold;")
        self.verdict.value, self.verdict.visible = result.verdict, True
        source = self._source
        self._measuring.run(
            lambda: borders(source, result.regions),
            partial(self._tabulate, source, result),
            partial(self._await_regions, source, result),
        )

    def _await_regions(self, source: Source, result: Result) -> None:
        self.details.value = f"{source.name}: {_details(result, counted=False)}"
        self._measures.visible = False
        self._findings.draw_borders(source, [])

    def _tabulate(self, source: Source, result: Result, traced: list[np.ndarray]) -> None:
        self.details.value = f"{source.name}: {_details(result)}"
        unit = "µm" if result.pixel_size else "px"
        columns = ["row, column", f"area {unit}²", f"length {unit}", "peak"]
        self._measures.visible = bool(result.regions)
        fill_table(
            self.regions, columns, [_row(region) for region in result.regions[:MOST_OUTLINES]]
        )
        bins = (
            f"{n} of {low:g}–{high:g}" for (low, high), n in result.size_distribution.items() if n
        )
        self.sizes.value = (
            f"{result.area_fraction or 0:.3%} of the area. Lengths in {unit}: {', '.join(bins)}."
        )
        self._findings.draw_borders(source, traced)

    def _zoom(self, line: int, *_: int) -> None:
        present = self._source and self.workspace.overlays.has(self._source.layer)
        if self.result and self._source and present and 0 <= line < len(self.result.regions):
            self.workspace.overlays.zoom_to(self._source, self.result.regions[line].box)

    def _open(self) -> None:
        if path := self.ask_file("Open an image"):
            self.open_file(path)

    def open_file(self, path: Path) -> None:
        def show(picture: Picture) -> None:
            self.workspace.viewer.add_layer(picture.layer()).name = path.name

        self.workspace.runner.run_here(lambda _: Picture.of(read_image(path)), show)

    def _type_pixel_size(self) -> None:
        typed = self.pixel_size.value.strip().replace(",", ".")
        try:
            size = float(typed) if typed else None
        except ValueError:
            size = 0
        if size is None or 0 < size < np.inf:
            self.workspace.set_pixel_size(size)
        else:
            self.workspace.complain("A pixel size is a number of µm above 0.")
            self._show_pixel_size()

    def _show_pixel_size(self) -> None:
        self.pixel_size.value = (
            f"{self.workspace.pixel_size:g}" if self.workspace.pixel_size else ""
        )
        self._rejudge()

    def _save_sizes(self) -> None:
        if not (self.result and self._source):
            raise UsageError("Inspect an image first.")
        if path := self.ask_save("Save the sizes", "regions.csv"):
            with csv_writer(path, ("image", "region", *REGION_COLUMNS)) as write:
                for number, region in enumerate(region_rows(self.result), 1):
                    write([self._source.name, number, *region])
            self.workspace.say_saved(path)

    def _toggle_input(self) -> None:
        gallery = self.workspace.gallery
        if len(gallery.panels) == 1:
            gallery.close()
            return
        self.workspace.run_on_image(
            "model_input",
            lambda source, seen: gallery.show(source, [layers.input_panel(source, *seen)]),
            model=self.workspace.model,
        )


def _details(result: Result, *, counted: bool = True) -> str:
    if result.problem:
        return result.reason
    if result.verdict == MEASURED:
        return f"value {result.score:.4g}"
    parts = [f"score {result.score:.4g}"]
    likeliest = sorted(result.probabilities.items(), key=lambda item: -item[1])[:3]
    parts += [f"{name} {chance:.0%}" for name, chance in likeliest]
    if not counted:
        parts.append("measuring…")
    elif count := len(result.regions):
        parts.append(
            f"{count} region{'s' * (count > 1)}"
            + f" ({MOST_OUTLINES} shown)" * (count > MOST_OUTLINES)
        )
    return ", ".join(parts)


def _row(region: Region) -> list[str]:
    top, left, bottom, right = region.box
    area, length = region.area_um2 or region.area, region.length_um or region.length
    return [
        f"{top}–{bottom}, {left}–{right}",
        f"{area:.6g}",
        f"{length:.3g}" if length < 100 else f"{length:.0f}",
        f"{region.peak:.3g}",
    ]
