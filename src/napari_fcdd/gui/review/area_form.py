"""Drawing the area to inspect, for all of a project's images."""

from typing import TYPE_CHECKING, Any

from magicgui import widgets
from napari.layers import Shapes

from napari_fcdd.data.area import Area
from napari_fcdd.errors import UsageError
from napari_fcdd.gui.controls import row, text
from napari_fcdd.gui.viewer import layers

if TYPE_CHECKING:
    from napari_fcdd.gui.review.page import ReviewPage

_LAYERS: dict[str, tuple[str, ...]] = {
    "keep": ("area to inspect", "#2ecc71"),
    "leave_out": ("area left out", "#ffffff", "#5f6368c0"),
}


class AreaForm(widgets.Container):
    def __init__(self, page: ReviewPage) -> None:
        self._page, self._overlays = page, page.workspace.overlays
        self.layers: dict[str, Shapes] = {}
        self.keep = page.tool(
            "Inspect only…", "Outline what is to be inspected.", lambda: self._draw("keep")
        )
        self.leave_out = page.tool(
            "Leave out…",
            "Outline a fixture, resin or a scale bar.",
            lambda: self._draw("leave_out"),
        )
        self.everything = page.tool("Everything", "Inspect the whole image again.", self._forget)
        self.state = text()
        super().__init__(
            widgets=[row(self.keep, self.leave_out, self.everything), self.state], labels=False
        )
        self.margins = (0, 0, 0, 0)

    def refresh(self) -> None:
        """Show the outlines on every image that they apply to."""
        review = self._page.opened()
        area, source = review.project.manifest.area, review.canvas.source
        if area and source and review.canvas.intact and area.shape == source.shape:
            for part in _LAYERS:
                if getattr(area, part):
                    self._layer(part)
        else:
            self._overlays.clear(self)
        self._describe(area)

    def _describe(self, area: Area | None) -> None:
        self.state.value = (
            f"Set for images of {area.shape[1]}×{area.shape[0]}; others are inspected whole. "
            "The next training stores it in the model."
            if area
            else "The whole of each image is inspected."
        )

    def _layer(self, part: str) -> Shapes:
        review = self._page.opened()
        if part not in self.layers or not self._overlays.has(self.layers[part]):
            assert review.canvas.source
            layer = self.layers[part] = layers.drawing_layer(review.canvas.source, *_LAYERS[part])
            if outlines := getattr(review.project.manifest.area, part, ()):
                layer.add_polygons([list(points) for points in outlines])
            self._overlays.add(self, layer, review.canvas.source)
            layer.events.data.connect(lambda event: self._store(part, event))
        return self.layers[part]

    def _draw(self, part: str) -> None:
        review = self._page.opened()
        review.shown_entry()
        review.project.saver.check()
        area, source = review.project.manifest.area, review.canvas.source
        if area and source and area.shape != source.shape:
            raise UsageError(
                "The area was drawn on an image of another size; press Everything first."
            )
        layer = self._overlays.viewer.layers.selection.active = self._layer(part)
        layer.mode = "add_rectangle"
        self._page.workspace.say("Drag a rectangle, or take the layer's polygon or ellipse tool.")

    def _store(self, part: str, event: Any) -> None:
        review = self._page.review
        if not (
            review and review.canvas.source and event.action in ("added", "changed", "removed")
        ):
            return
        before = review.project.manifest.area or Area(shape=review.canvas.source.shape)
        outlines = [points.round(2).tolist() for points in layers.drawn_polygons(self.layers[part])]
        with self._page.workspace.reporting():
            area = Area(**before.model_dump() | {part: outlines})
            review.project.configure(area=area if area.keep or area.leave_out else None)
            self._describe(review.project.manifest.area)

    def _forget(self) -> None:
        self._page.opened().project.configure(area=None)
        self.refresh()
