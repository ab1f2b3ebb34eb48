"""Step 2: inspect the selected image, or a whole folder."""

from collections import Counter

from magicgui import widgets
from napari.layers import Vectors

from napari_fcdd.data.colours import DEFECT_COLOUR, DOUBT_COLOUR, GOOD_COLOUR
from napari_fcdd.data.regions import Region
from napari_fcdd.data.result import GOOD, MEASURED, Result
from napari_fcdd.errors import UsageError
from napari_fcdd.gui import layers
from napari_fcdd.gui.controls import (
    Page,
    fill_table,
    folded,
    form,
    later,
    path_field,
    path_of,
    row,
    table,
    text,
)
from napari_fcdd.gui.source import Source
from napari_fcdd.gui.threshold_form import ThresholdForm
from napari_fcdd.gui.workspace import Workspace

_LISTED = 200  # regions; a very low threshold makes thousands


class InspectPage(Page):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.result: Result | None = None
        self._source: Source | None = None
        self._outlines: Vectors | None = None
        self.inspect = self.action("Inspect image", "Judge the selected image layer.", self.run)
        self.compare = self.action(
            "Model input",
            "Show or hide, beside the source, what a model that shrinks its images sees.",
            self._toggle_input,
        )
        self.verdict, self.details = text(), text()
        self.threshold = ThresholdForm(workspace)
        self.regions = table()
        self.regions.tooltip = "Click a row to zoom to the defect."
        self.folder = path_field("Images", "Every image below this folder is inspected.")
        self.output = path_field("Results", "results.csv is written here.")
        self.maps = widgets.CheckBox(text="Also write the heat maps")
        self.batch = self.action("Inspect folder", "Judge every image.", self._run_folder)
        self.fill(
            row(self.inspect, self.compare),
            self.verdict,
            self.details,
            self.threshold.quick,
            self.regions,
            folded("Choose the threshold", self.threshold),
            folded("Inspect a folder", form(self.folder, self.output, self.maps), self.batch),
        )
        self.regions.native.cellClicked.connect(self._zoom)
        self._rejudge = later(self, self._judge, 40)
        workspace.threshold_changed.connect(self._rejudge)
        workspace.model_changed.connect(self._clear)
        workspace.viewer.scene.camera.events.zoom.connect(self._fit_line_width)
        self._clear()

    def run(self) -> None:
        self.workspace.run_on_image("inspect", self._show, model=self.workspace.model)

    def _clear(self) -> None:
        self.result = self._outlines = None
        self.workspace.overlays.clear(self)
        self.verdict.visible = self.regions.visible = False
        self.details.value = "Open an image, select its layer, and press Inspect image."

    def _show(self, source: Source, result: Result) -> None:
        overlays, model = self.workspace.overlays, self.workspace.model
        assert model
        self.workspace.gallery.close()
        self._clear()
        self.result, self._source = result, source
        if result.cells is not None and result.geometry:
            heat = layers.map_panel(
                source, result.cells, result.geometry, model.header.display_range, "heat map"
            )
            overlays.add(self, heat.layer, source, heat.zoom)
            self._outlines = layers.outline_layer(source)
            overlays.add(self, self._outlines, source)
            self._fit_line_width()
        self._judge()

    def _judge(self) -> None:
        """Apply the current threshold to the kept map."""
        if not (self.result and self._source and self.workspace.model):
            return
        if threshold := self.workspace.model.header.threshold:
            self.result = self.result.at(threshold.value)
        result, regions = self.result, self.result.regions
        calm = result.verdict in (GOOD, MEASURED) or result.threshold is None
        colour = DOUBT_COLOUR if result.problem else GOOD_COLOUR if calm else DEFECT_COLOUR
        self.verdict.native.setStyleSheet(f"color: {colour}; font-size: 20px; font-weight: bold;")
        self.verdict.value, self.verdict.visible = result.verdict, True
        self.details.value = f"{self._source.layer.name}: {_details(result)}"
        unit = "µm" if result.pixel_size else "px"
        columns = ["row, column", f"area {unit}²", f"length {unit}", "peak"]
        fill_table(self.regions, columns, [_row(region) for region in regions[:_LISTED]])
        if self._outlines is not None:
            self._outlines.data = layers.outlines(self._source, regions[:_LISTED])

    def _fit_line_width(self) -> None:
        """Keep outlines two screen pixels wide, to show from afar and hide nothing close up."""
        if self._outlines is not None:
            zoom = self.workspace.viewer.scene.camera.zoom
            self._outlines.edge_width = 2 / (zoom * abs(self._outlines.scale[-1]))

    def _zoom(self, line: int) -> None:
        if self.result and self._source and self.workspace.overlays.has(self._source.layer):
            self.workspace.overlays.zoom_to(self._source, self.result.regions[line].box)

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

    def _run_folder(self) -> None:
        folder, output = path_of(self.folder), path_of(self.output)
        if not (folder and output):
            raise UsageError("Choose the folder of images, and one for the results.")

        def done(verdicts: Counter[str]) -> None:
            counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
            self.workspace.say(f"{counts}. See {output / 'results.csv'}.")

        self.workspace.runner.submit(
            "inspect_folder",
            done,
            model=self.workspace.model,
            folder=folder,
            output=output,
            maps=self.maps.value,
        )


def _details(result: Result) -> str:
    if result.problem:
        return result.reason
    if result.verdict == MEASURED:
        return f"value {result.score:.4g}"
    parts = [f"score {result.score:.4g}"]
    likeliest = sorted(result.probabilities.items(), key=lambda item: -item[1])[:3]
    parts += [f"{name} {chance:.0%}" for name, chance in likeliest]
    if count := len(result.regions):
        parts.append(
            f"{count} region{'s' * (count > 1)}" + f" ({_LISTED} shown)" * (count > _LISTED)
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
