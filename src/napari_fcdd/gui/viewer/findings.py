"""A result on its source: the heat map, and the regions' outlines."""

import numpy as np
from napari.layers import Labels, Vectors
from napari.utils.colormaps.standardize_color import transform_color

from napari_fcdd.data.colours import OUTLINE_COLOUR
from napari_fcdd.data.regions import Region
from napari_fcdd.data.result import Result
from napari_fcdd.gui.viewer import layers
from napari_fcdd.gui.viewer.overlays import Overlays
from napari_fcdd.gui.viewer.source import Source

MOST_OUTLINES = 200  # a very low threshold makes thousands


def borders(source: Source, regions: list[Region]) -> list[np.ndarray]:
    return [layers.outlines(source, [region]) for region in regions[:MOST_OUTLINES]]


class Findings:
    """The layers are kept from one image to the next, since napari is slow to make them."""

    def __init__(self, overlays: Overlays) -> None:
        self._overlays = overlays
        self._source: Source | None = None
        self._form: object = None
        self._heat: layers.Panel | None = None
        self._outlines: Vectors | None = None
        overlays.viewer.scene.camera.events.zoom.connect(self._fit_line_width)

    def show(self, source: Source, result: Result, limits: layers.Pair) -> None:
        if result.cells is None or result.geometry is None:
            self.clear()
            return
        cells, geometry = result.cells, result.geometry
        large = layers.is_large(geometry)
        form = source, large and (geometry, cells.shape)  # these fix a large map's levels
        if self._heat and self._form == form and len(self._overlays.of(self)) == 2:
            if large:
                layers.refill(self._heat, layers.cell_levels(source, cells), limits)
            else:
                layers.redraw(self._heat, source, cells, geometry, limits)
            return
        self.clear()
        self._source, self._form = source, form
        make = layers.cell_panel if large else layers.map_panel
        heat = self._heat = make(source, cells, geometry, limits, "heat map")
        self._outlines = layers.outline_layer(source)
        above = self._overlays.viewer.layers.index(source.layer) + 1
        painted_on = any(isinstance(o, Labels) for o in self._overlays.on(source.layer))
        at = above if painted_on else None
        self._overlays.add(self, heat.layer, source, heat.zoom, heat.first, at)
        self._overlays.add(self, self._outlines, source)
        self._fit_line_width()

    def draw_borders(
        self, source: Source | None, traced: list[np.ndarray], chosen: int | None = None
    ) -> None:
        if self._outlines is None or not source or source != self._source:
            return
        if traced or len(self._outlines.data):  # napari is as slow to set no lines as many
            self._outlines.data = np.concatenate([layers.outlines(source, []), *traced])
        if traced:
            colours = ["#ffffff" if n == chosen else OUTLINE_COLOUR for n in range(len(traced))]
            rgba = transform_color(colours)
            self._outlines.edge_color = np.repeat(rgba, [len(b) for b in traced], axis=0)

    def reveal(self) -> None:
        """Show these layers, and hide any other map, which would mix with this one."""
        own = self._overlays.of(self)
        self._overlays.hide_maps(but=own)
        for layer in own:
            if not layer.visible:  # napari would slice it again
                layer.visible = True

    def blank(self) -> None:
        """Show nothing, until the next result."""
        source = self._source
        if self._heat and source and self._heat.layer.data.size > 4:
            if self._heat.layer.multiscale:
                self.clear()
            else:
                self._heat.layer.data = source.lifted(np.zeros((2, 2), np.float32))
        self.draw_borders(source, [])

    def clear(self) -> None:
        self._source = self._heat = self._outlines = None
        self._overlays.clear(self)

    def _fit_line_width(self) -> None:
        """Keep outlines two screen pixels wide, to show from afar and hide nothing close up."""
        if self._outlines is not None:
            zoom = self._overlays.viewer.scene.camera.zoom
            self._outlines.edge_width = 2 / (zoom * abs(self._outlines.scale[-1]))
