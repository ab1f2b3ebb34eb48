"""Pictures of one source side by side, all zooming together."""

from napari.layers import Image as ImageLayer
from napari.layers import Layer
from qtpy.QtCore import QTimer

from napari_fcdd.gui.viewer.layers import Panel, show_name
from napari_fcdd.gui.viewer.overlays import Overlays
from napari_fcdd.gui.viewer.source import Source


class Gallery:
    """A layer sits in one grid cell only, so each panel gets a copy of the source under it.

    The copies share the source's array. The user's own layers are hidden meanwhile.
    """

    def __init__(self, overlays: Overlays) -> None:
        self._overlays, self._viewer = overlays, overlays.viewer
        self._hidden: list[Layer] = []
        self._backdrops: list[Layer] = []
        self._grid_before: tuple[bool, int, tuple[int, int]] | None = None
        self._source: Source | None = None
        self.panels: list[Panel] = []
        self._viewer.layers.events.removed.connect(self._removed)

    def show(self, source: Source, panels: list[Panel], *, side_by_side: bool = True) -> None:
        """Replace the earlier panels."""
        self.close()
        self._source, self.panels = source, panels
        for panel in panels:
            self._overlays.add(self, panel.layer, source, panel.zoom, panel.first)
        self.arrange(side_by_side=side_by_side)

    def add(self, panel: Panel) -> None:
        """Add one more panel, leaving the others as they are."""
        assert self._source
        with self._overlays.same_field_of_view():
            at = None
            if self._grid_before:
                at = len(self._backdrops) + len(self.panels) + 1
                self._add_backdrop(at - 1, named=False)
                show_name(panel.layer)
            else:
                self._overlays.hide_maps()
            self.panels.append(panel)
            self._overlays.add(self, panel.layer, self._source, panel.zoom, panel.first, at)

    def arrange(self, *, side_by_side: bool) -> None:
        """Lay the panels out in a grid, or stack them over the source as ordinary layers."""
        self._leave_grid()
        layers = self._viewer.layers
        panels = [panel.layer for panel in self.panels if self._overlays.has(panel.layer)]
        if not panels or self._source is None:
            return
        if not side_by_side:
            self._overlays.hide_maps()
        for layer in panels:
            show_name(layer, side_by_side)
            layer.visible = side_by_side or layer is panels[-1]
            layers.move(layers.index(layer), len(layers))
        if not side_by_side:
            return
        self._hidden = [layer for layer in layers if layer.visible and layer not in panels]
        for layer in self._hidden:
            layer.visible = False
        # The first cell holds the source alone; a hidden layer fills its second place.
        for place, panel in enumerate([None, *panels]):
            self._add_backdrop(2 * place, named=panel is None)
            if panel is None:
                self._add_backdrop(1, named=False).visible = False
            else:
                layers.move(layers.index(panel), 2 * place + 1)
        grid = self._viewer.canvas.grid
        self._grid_before = grid.enabled, grid.stride, grid.shape
        with self._overlays.same_field_of_view():
            grid.stride, grid.shape, grid.enabled = 2, (-1, -1), True

    def close(self) -> None:
        self._leave_grid()
        self.panels = []
        self._overlays.clear(self)

    def _add_backdrop(self, at: int, *, named: bool) -> Layer:
        assert self._source
        source, original = self._source, self._source.layer
        levels = original.data if original.multiscale else [original.data]
        planes = [level[tuple(slice(i, i + 1) for i in source.index)] for level in levels]
        copy = ImageLayer(
            planes if original.multiscale else planes[0],
            name=f"{original.name} (copy)",
            blending="translucent_no_depth",
            **{
                key: getattr(original, key)
                for key in ("rgb", "multiscale", "colormap", "contrast_limits", "gamma")
            },
            **source.placement(),
        )
        show_name(copy, named)
        self._backdrops.append(copy)
        self._overlays.add(self._backdrops, copy, source, at=at)
        return copy

    def _leave_grid(self) -> None:
        if self._grid_before is None:
            return
        grid = self._viewer.canvas.grid
        with self._overlays.same_field_of_view():
            (grid.enabled, grid.stride, grid.shape), self._grid_before = self._grid_before, None
        self._overlays.clear(self._backdrops)
        self._backdrops.clear()
        for layer in self._hidden:
            layer.visible = True

    def _removed(self, event: object) -> None:
        # A missing layer would shift every later one into the wrong cell.
        if self._grid_before:
            QTimer.singleShot(0, self._mend)

    def _mend(self) -> None:
        cells = [*self._backdrops, *(panel.layer for panel in self.panels)]
        if self._grid_before and self._source:
            if not self._overlays.has(self._source.layer):
                self.close()
            elif not all(map(self._overlays.has, cells)):
                self.panels = [panel for panel in self.panels if self._overlays.has(panel.layer)]
                self.arrange(side_by_side=True)
