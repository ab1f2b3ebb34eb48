"""Stepping through a network: Grad-CAM stage by stage, and any layer's channels."""

from collections.abc import Callable
from functools import partial
from typing import Any

from magicgui import widgets

from napari_fcdd.data.colours import GOOD_COLOUR
from napari_fcdd.data.explanation import Activations, Explanation, cell_text
from napari_fcdd.gui.controls import Page, form, row
from napari_fcdd.gui.plot import Plot
from napari_fcdd.gui.viewer import layers
from napari_fcdd.gui.viewer.source import Source


class NetworkForm(widgets.Container):
    """One layer over the source, whose content the slider picks. `scope` gives the area."""

    def __init__(self, page: Page, scope: Callable[[], dict[str, Any]]) -> None:
        self._workspace, self._scope = page.workspace, scope
        self._turn_to: Callable[[int], None] = lambda index: None
        self._found: Activations | None = None
        self.panel: layers.Panel | None = None
        self.stages = page.action(
            "Grad-CAM by stage", "Grad-CAM at every stage, on the slider.", self._ask_stages
        )
        self.activations = page.action(
            "Activations", "One layer's channels, on the slider.", self._ask_activations
        )
        self.layer = widgets.ComboBox(
            label="Layer",
            choices=self._layer_names,
            tooltip="The layer whose activations are shown.",
        )
        self.slider = widgets.Slider(
            label="Stage", max=0, tooltip="From the input to the output, or channel by channel."
        )
        self.slider.native.setToolTip(self.slider.tooltip)  # its number too
        self.plot = Plot(page.workspace.viewer, 130)
        super().__init__(
            widgets=[row(self.stages, self.activations), form(self.layer, self.slider), self.plot],
            labels=False,
        )
        self.margins = (0, 0, 0, 0)
        self.slider.changed.connect(lambda index: self._turn_to(index))
        self.layer.native.activated.connect(lambda: self.activations.native.click())
        page.workspace.model_changed.connect(self._reset)
        page.workspace.image_replaced.connect(self._reset)

    def _layer_names(self, _: object) -> list[tuple[str, str]]:
        return [
            ("the last stage", ""),
            *((name, name) for name in (self._found.active if self._found else ())),
        ]

    def _reset(self) -> None:
        self._found, self.plot.visible = None, False
        self._workspace.overlays.clear(self)
        self.layer.reset_choices()

    def _ask_stages(self) -> None:
        self._workspace.run_on_image(
            "stages", self._show_stages, model=self._workspace.model, **self._scope()
        )

    def _ask_activations(self) -> None:
        layer = self.layer.value or None
        self._workspace.run_on_image(
            "activations",
            self._show_channels,
            model=self._workspace.model,
            layer=layer,
            **self._scope(),
        )

    def _show_stages(self, source: Source, stages: list[Explanation]) -> None:
        panel = layers.explanation_panel(source, stages[0])

        def turn_to(index: int) -> None:
            stage = stages[index]
            layers.redraw(panel, source, stage.cells, stage.geometry, stage.limits)
            panel.layer.name = layers.name_of(stage)

        self._present(source, panel, "Stage", len(stages), turn_to)

    def _show_channels(self, source: Source, found: Activations) -> None:
        panel = layers.map_panel(source, found.values[0], found.geometry, (0, 1), "")
        panel.layer.colorbar.visible = True

        def turn_to(index: int) -> None:
            cells = found.values[index]
            top = max(float(abs(cells).max()), 1e-12)
            layers.redraw(
                panel, source, cells, found.geometry, (-top if cells.min() < 0 else 0, top)
            )
            panel.layer.name = f"{found.layer} channel {index} · {cell_text(found.geometry)}"

        self._found = found
        self.layer.reset_choices()
        self._present(source, panel, "Channel", len(found.values), turn_to)
        self.plot.draw(partial(_paint_active, found))

    def _present(
        self,
        source: Source,
        panel: layers.Panel,
        step: str,
        count: int,
        turn_to: Callable[[int], None],
    ) -> None:
        self._workspace.gallery.close()
        self._workspace.overlays.clear(self)
        self._workspace.overlays.hide_maps()
        self.panel, self._turn_to = panel, turn_to
        layers.show_name(panel.layer)
        with self.slider.changed.blocked():
            self.slider.label, self.slider.max, self.slider.value = step, count - 1, 0
        turn_to(0)
        self._workspace.overlays.add(self, panel.layer, source, panel.zoom, panel.first)


def _paint_active(found: Activations, axes: Any) -> None:
    active, channels = zip(*found.active.values(), strict=True)
    axes.bar(range(len(active)), channels, color="grey", alpha=0.4, width=1)
    axes.bar(range(len(active)), active, color=GOOD_COLOUR)
    axes.axvline(
        list(found.active).index(found.layer), color=axes.xaxis.label.get_color(), linewidth=1
    )
    axes.set(xlabel="layer", ylabel="active channels")
