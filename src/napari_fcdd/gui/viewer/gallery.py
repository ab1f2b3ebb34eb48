"""Pictures of one source side by side, all zooming together."""

from typing import Any

from napari.layers import Image as ImageLayer
from napari.layers import Layer
from qtpy.QtCore import QTimer

from napari_fcdd.gui.viewer.layers import Panel, show_name
from napari_fcdd.gui.viewer.overlays import Overlays
from napari_fcdd.gui.viewer.source import Source

_FIRST_CELL = 2  # the source alone, and a hidden layer to fill its second place


class Gallery:
    """A layer sits in one grid cell only, so each panel gets a copy of the source under it.

    The copies share the source's array. The user's own layers are hidden meanwhile.
    Napari takes a tenth of a second over each layer, so the window gets a turn after each.
    """

    def __init__(self, overlays: Overlays) -> None:
        self._overlays, self._viewer = overlays, overlays.viewer
        self._hidden: list[Layer] = []
        self._backdrops: list[Layer] = []
        self._grid_before: tuple[bool, int, tuple[int, int]] | None = None
        self._source: Source | None = None
        self._side_by_side, self._placed, self._broken = True, 0, False
        self.panels: list[Panel] = []
        self._turn = QTimer()
        self._turn.timeout.connect(self._step)
        self._viewer.layers.events.removed.connect(self._removed)

    @property
    def settled(self) -> bool:
        return not self._turn.isActive()

    def show(self, source: Source, panels: list[Panel], *, side_by_side: bool = True) -> None:
        """Replace the earlier panels."""
        self.close()
        self._source, self.panels = source, panels
        self.arrange(side_by_side=side_by_side)

    def add(self, panel: Panel) -> None:
        """Add one more panel, leaving the others as they are."""
        self.panels.append(panel)
        self._turn.start()

    def arrange(self, *, side_by_side: bool) -> None:
        """Lay the panels out in a grid, or stack them over the source as ordinary layers."""
        self._start_over()
        self._side_by_side = side_by_side
        self._turn.start()

    def close(self) -> None:
        self.panels = []
        self._start_over(self)
        self._turn.stop()

    def _step(self) -> None:
        if not (self.panels and self._source and self._overlays.has(self._source.layer)):
            self.close()
        elif self._broken:
            self._start_over()
        elif self._placed < len(self.panels):
            with self._overlays.same_field_of_view():
                if self._side_by_side and len(self._backdrops) <= _FIRST_CELL + self._placed:
                    self._add_backdrop(self._source)
                else:
                    self._place(self.panels[self._placed], self._source)
        elif self._side_by_side and not self._grid_before:
            self._enter_grid()
        else:
            self._turn.stop()

    def _place(self, panel: Panel, source: Source) -> None:
        layers, layer = self._viewer.layers, panel.layer
        at = len(self._backdrops) + self._placed if self._side_by_side else len(layers)
        self._placed += 1
        if not self._side_by_side:
            self._overlays.hide_maps(but=[layer])
        show_name(layer, self._side_by_side)
        if self._overlays.has(layer):
            layer.visible = True
            layers.move(layers.index(layer), at)
        else:
            self._overlays.add(self, layer, source, panel.zoom, panel.first, at)

    def _add_backdrop(self, source: Source) -> None:
        original, number = source.layer, len(self._backdrops)
        levels = original.data if original.multiscale else [original.data]
        planes = [level[tuple(slice(i, i + 1) for i in source.index)] for level in levels]
        copy = ImageLayer(
            planes if original.multiscale else planes[0],
            name=f"{original.name} (copy)",
            visible=number != 1,
            blending="translucent_no_depth",
            **{
                key: getattr(original, key)
                for key in ("rgb", "multiscale", "colormap", "contrast_limits", "gamma")
            },
            **source.placement(),
        )
        show_name(copy, number == 0)
        self._backdrops.append(copy)
        self._overlays.add(self._backdrops, copy, source, at=number + self._placed)

    def _enter_grid(self) -> None:
        others = self._viewer.layers[len(self._backdrops) + self._placed :]
        self._hidden = [layer for layer in others if layer.visible]
        for layer in self._hidden:
            layer.visible = False
        grid = self._viewer.canvas.grid
        self._grid_before = grid.enabled, grid.stride, grid.shape
        with self._overlays.same_field_of_view():
            grid.stride, grid.shape, grid.enabled = 2, (-1, -1), True

    def _start_over(self, *also_clear: object) -> None:
        if self._grid_before:
            grid = self._viewer.canvas.grid
            with self._overlays.same_field_of_view():
                (grid.enabled, grid.stride, grid.shape), self._grid_before = self._grid_before, None
        self._backdrops.clear()
        self._overlays.clear(self._backdrops, *also_clear)
        self._placed, self._broken = 0, False
        while self._hidden:
            self._hidden.pop().visible = True

    def _removed(self, event: Any) -> None:
        """A missing layer would shift every later one into the wrong cell."""
        placed = any(panel.layer is event.value for panel in self.panels[: self._placed])
        if self.panels:
            self._turn.start()
        self.panels = [panel for panel in self.panels if panel.layer is not event.value]
        self._placed -= placed
        self._broken |= self._side_by_side and (placed or event.value in self._backdrops)
