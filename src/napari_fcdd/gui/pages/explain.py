"""Explain: compare explainers side by side, with numbers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from magicgui import widgets
from napari.layers import Labels

from napari_fcdd.data.explanation import Explanation
from napari_fcdd.errors import UsageError
from napari_fcdd.gui.controls import Page, Ticks, fill_table, folded, form, lead, row, table, text
from napari_fcdd.gui.pages.network_form import NetworkForm
from napari_fcdd.gui.viewer import layers
from napari_fcdd.gui.viewer.source import Source
from napari_fcdd.gui.workspace import Workspace
from napari_fcdd.methods import METHODS, Fill, methods_for

if TYPE_CHECKING:
    from napari_fcdd.evaluation.comparison import Comparison


_ABOUT = {
    "fcdd": "The FCDD's own map.",
    "gradcam": "A stage's channels, weighted by how much each speaks for a defect.",
    "gradcam++": "As Grad-CAM, meant for several defects in one image.",
    "hirescam": "Activation times gradient, cell by cell.",
    "layercam": "As HiResCAM, counting only what speaks for a defect.",
    "eigencam": "What varies most in a stage, whether it is a defect or not.",
    "occlusion": "How far the score falls when each part is covered. Slow, and suits any model.",
}


class ExplainPage(Page):
    """`labelled` gives the Evaluate page's data, for ranking over a folder."""

    def __init__(self, workspace: Workspace, labelled: Callable[[], dict[str, Any]]) -> None:
        super().__init__(workspace)
        self._labelled = labelled
        self._shown: dict[tuple[str, str], layers.Panel] = {}
        self._source: Source | None = None
        self.comparison: Comparison | None = None
        self.methods = Ticks(columns=3)
        self.methods.offer(METHODS, ["fcdd", "gradcam", "occlusion"])
        for name, box in self.methods.boxes.items():
            box.tooltip = _ABOUT[name]
        self.models = Ticks(columns=1)
        self.models.tooltip = "The models to explain."
        self.target = widgets.ComboBox(
            label="Class", choices=self._classes, tooltip="The class that the maps explain."
        )
        self.mask = widgets.ComboBox(
            label="Mask",
            choices=self._labels_layers,
            tooltip="A Labels layer that marks the true defect, to score the maps against.",
        )
        self.visible_only = widgets.CheckBox(
            text="Only the visible area",
            tooltip="For full-resolution models. Zoom in first: a whole frame takes minutes.",
        )
        self.side_by_side = widgets.CheckBox(
            text="Side by side", value=True, tooltip="Off stacks the maps as ordinary layers."
        )
        self.window = widgets.SpinBox(
            label="Window",
            max=2048,
            tooltip="Occlusion: the covered square's side, in pixels of the model's input.",
        )
        self.stride = widgets.SpinBox(
            label="Stride", max=2048, tooltip="Occlusion: the step from one window to the next."
        )
        for field in (self.window, self.stride):
            field.native.setSpecialValueText("automatic")
        self.cover = widgets.ComboBox(
            label="Fill",
            choices=["automatic", *get_args(Fill)],
            tooltip="Occlusion: matching material from nearby, the image's mean, or a blur.",
        )
        self.deletion = widgets.CheckBox(
            text="Run the deletion test",
            value=True,
            tooltip="Cover each map's hottest pixels, and measure how far the score falls.",
        )
        self.compare = self.action(
            "Compare", "Explain the selected image in each ticked way.", self._compare
        )
        lead(self.compare)
        self.export = self.action(
            "Save figure…", "Write the comparison as PNG, PDF or SVG.", self._export
        )
        self.rank = self.action(
            "Rank over the test images",
            "The same numbers over the Evaluate page's folder.",
            self._rank,
        )
        self.caption, self.numbers = text(), table(230)
        self.network = NetworkForm(self, self._scope)
        self.fill(
            self.methods,
            self.models,
            form(self.target, self.mask),
            row(self.visible_only, self.side_by_side),
            row(self.compare, self.export),
            self.caption,
            self.numbers,
            folded("Through the network", self.network),
            folded(
                "More settings",
                form(self.window, self.stride, self.cover),
                self.deletion,
                self.rank,
            ),
        )
        self.side_by_side.changed.connect(lambda on: workspace.gallery.arrange(side_by_side=on))
        workspace.model_changed.connect(self._offer_models)
        workspace.model_renamed.connect(self._offer_models)
        events = workspace.viewer.layers.events
        for event in (events.inserted, events.removed):
            event.connect(self.mask.reset_choices)

    def _classes(self, _: object) -> list[tuple[str, str]]:
        model = self.workspace.model
        names = model.header.classes if model and model.header.names_classes else ()
        return [("the likeliest defect", ""), *((name, name) for name in names)]

    def _labels_layers(self, _: object) -> list[tuple[str, Any]]:
        found = [layer for layer in self.workspace.viewer.layers if isinstance(layer, Labels)]
        return [("none", ""), *((layer.name, layer) for layer in found)]

    def _offer_models(self) -> None:
        models = self.workspace.models
        self.models.offer({model.label: model.label for model in models[::-1]}, [models[-1].label])
        self.models.visible = len(models) > 1
        self.target.reset_choices()

    def _scope(self) -> dict[str, Any]:
        overlays = self.workspace.overlays
        return {
            "area": overlays.visible_area(overlays.selected_source())
            if self.visible_only.value
            else None
        }

    def _options(self) -> dict[str, Any]:
        models = [
            model for model in self.workspace.models[::-1] if model.label in self.models.ticked
        ]
        suitable = {method for model in models for method in methods_for(model.header.layout.kind)}
        if not suitable.intersection(self.methods.ticked):
            raise UsageError("Tick a model, and a method that suits it.")
        return {
            "models": models,
            "methods": self.methods.ticked,
            "deletion": self.deletion.value,
            "window": self.window.value or None,
            "stride": self.stride.value or None,
            "fill": None if self.cover.value == "automatic" else self.cover.value,
        }

    def _true_defect(self) -> np.ndarray | None:
        if (labels := self.mask.value) == "":
            return None
        source, planes = self.workspace.overlays.selected_source(), labels.data
        plane = planes[source.index] if planes.ndim == source.layer.ndim else planes
        return np.asarray(plane) >= labels.metadata.get(layers.LEAST_DEFECT, 1)

    def _compare(self) -> None:
        self.workspace.run_on_image(
            "compare",
            self._finish,
            self._show,
            mask=self._true_defect(),
            target=self.target.value or None,
            **self._scope(),
            **self._options(),
        )

    def _show(self, source: Source, found: Any) -> None:
        """Show each map as it comes. The model's input comes first, and clears the last run."""
        gallery = self.workspace.gallery
        if not isinstance(found, Explanation):
            self._shown, self._source, self.comparison = {}, source, None
            self.numbers.visible, self.caption.value = False, ""
            gallery.show(
                source, [layers.input_panel(source, *found)], side_by_side=self.side_by_side.value
            )
        elif panel := self._shown.get((found.model, found.method)):
            layers.redraw(panel, source, found.cells, found.geometry, found.limits)
        else:
            panel = self._shown[found.model, found.method] = layers.explanation_panel(source, found)
            gallery.add(panel)

    def _finish(self, source: Source, comparison: Comparison) -> None:
        self.comparison = comparison
        self._tabulate(comparison)

    def _tabulate(self, comparison: Comparison) -> None:
        where = (
            source.layer.name
            if comparison.explanations and (source := self._source)
            else f"{comparison.images} images"
        )
        self.caption.value = (
            f"On {where}. Higher is better, but for seconds; ρn is the rank correlation with row n."
        )
        fill_table(self.numbers, *comparison.table())

    def _rank(self) -> None:
        self.workspace.runner.submit("rank", self._tabulate, **self._labelled(), **self._options())

    def _export(self) -> None:
        if not (self.comparison and self._source and self.workspace.model):
            raise UsageError("Compare first.")
        if path := self.ask_save("Save the figure", "explainers.png", "*.png *.pdf *.svg"):
            image = self._source.image(colour=self.workspace.model.header.in_colour)
            self.workspace.runner.submit(
                "figure",
                self.workspace.say_saved,
                image=image,
                explanations=self.comparison.explanations,
                path=path,
            )
