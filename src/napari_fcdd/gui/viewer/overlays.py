"""The layers that the dock adds. They are known by identity, so renaming one does no harm."""

from collections.abc import Container, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Layer, Vectors
from napari.viewer import Viewer
from qtpy.QtCore import QTimer

from napari_fcdd.data.formats import needs_interpreting
from napari_fcdd.data.images import read_image
from napari_fcdd.errors import UsageError
from napari_fcdd.gui.viewer.layers import Pair
from napari_fcdd.gui.viewer.source import Source
from napari_fcdd.gui.viewer.stray_windows import kept_off_screen

_TRANSFORMS = ("scale", "rotate", "shear", "translate", "affine", "units")

_CORNERS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])


@dataclass(frozen=True)
class _Link:
    group: object
    source: Source
    zoom: Pair
    first: Pair


class Overlays:
    """Keeps each added layer on its source as that moves, and removes it when that goes."""

    def __init__(self, viewer: Viewer) -> None:
        self.viewer = viewer
        self._links: dict[Layer, _Link] = {}
        self._reopened: dict[Layer, Any] = {}
        viewer.layers.events.removed.connect(self._forget)

    def selected_source(self) -> Source:
        """The selected image; a selected result stands for the image under it."""
        layers = self.viewer.layers
        layer = layers.selection.active
        if layer in self._links:
            layer = self._links[layer].source.layer
        images = self.images()
        if layer not in images and len(images) != 1:
            raise UsageError("Select an image layer." if images else "Open an image first.")
        return Source.shown(self._as_meant(layer if layer in images else images[0]), self.viewer)

    def images(self) -> list[ImageLayer]:
        """The user's own image layers."""
        layers = self.viewer.layers
        return [
            layer for layer in layers if isinstance(layer, ImageLayer) and layer not in self._links
        ]

    def _as_meant(self, layer: ImageLayer) -> ImageLayer:
        """Napari shows some files turned, inverted or cut to 8 bits; open those again beside it."""
        if layer not in self._reopened or not self.has(self._reopened[layer]):
            path = layer.source.path if layer.source.reader_plugin == "napari" else None
            if not (path and layer.ndim == 2 and needs_interpreting(Path(path))):
                return layer
            pixels = read_image(path).pixels
            self._reopened[layer] = self.viewer.add_image(
                pixels if pixels.shape[2] == 3 else pixels[..., 0],
                name=f"{layer.name} (as saved)",
                **Source(layer, ()).placement(),
            )
            layer.visible = False
        return self._reopened[layer]

    def has(self, layer: Layer) -> bool:
        return any(layer is other for other in self.viewer.layers)

    def of(self, group: object) -> list[Layer]:
        return [layer for layer, link in self._links.items() if link.group is group]

    def on(self, image: ImageLayer) -> list[Layer]:
        return [layer for layer, link in self._links.items() if link.source.layer is image]

    def add(
        self,
        group: object,
        layer: Layer,
        source: Source,
        zoom: Pair = (1, 1),
        first: Pair = (0, 0),
        at: int | None = None,
    ) -> None:
        """`layer` must already have the source's placement for `zoom` and `first`."""
        self._links[layer] = _Link(group, source, zoom, first)
        for name in _TRANSFORMS:
            getattr(source.layer.events, name).connect(self._follow)
        layers = self.viewer.layers
        # Else napari selects the new layer, and rebuilds its controls to go there and back.
        layers._activate_on_insert = False
        try:
            with kept_off_screen() if isinstance(layer, Vectors) else nullcontext():
                layers.insert(len(layers) if at is None else at, layer)
        finally:
            layers._activate_on_insert = True

    def clear(self, *groups: object) -> None:
        """In one go, since napari collects all garbage after each removal."""
        if layers := [layer for group in groups for layer in self.of(group)]:
            selected = self.viewer.layers.selection.active
            with self.viewer.layers.batched_update():
                for layer in layers:
                    self.viewer.layers.remove(layer)
            if selected is not None and self.has(selected):
                self.viewer.layers.selection.active = selected

    def hide_maps(self, but: Container[Layer] = ()) -> None:
        """Make way for another map, which would mix with these."""
        for layer in self._links:
            if isinstance(layer, ImageLayer) and layer not in but:
                layer.visible = False

    def zoom_to(self, source: Source, box: tuple[int, int, int, int]) -> None:
        top, left, bottom, right = box
        middle = np.array([top + bottom - 1, left + right - 1]) / 2
        reach = max(64, bottom - top, right - left)
        self._frame(source.to_world(middle + reach * _CORNERS))

    def zoom_to_fit(self, source: Source) -> None:
        self._frame(source.to_world(np.array(source.shape) * (0.5 + 0.52 * _CORNERS)))

    def _frame(self, corners: np.ndarray) -> None:
        camera = self.viewer.scene.camera
        camera.center = (0, *corners.mean(axis=0)[self._order()])
        camera.zoom = float(min(self._room() / np.ptp(corners, axis=0)))

    def visible_area(self, source: Source) -> tuple[int, int, int, int]:
        """Top, left, height and width of the source's pixels that are on screen."""
        camera = self.viewer.scene.camera
        half = self._room() / camera.zoom / 2
        corners = np.array(camera.center[-2:])[self._order()] + half * _CORNERS
        pixels = source.from_world(corners)
        start, stop = (
            np.clip(at, 0, source.shape).astype(int)
            for at in (pixels.min(axis=0), pixels.max(axis=0) + 1)
        )
        (top, left), (height, width) = start.tolist(), (stop - start).tolist()
        return top, left, height, width

    @contextmanager
    def same_field_of_view(self) -> Iterator[None]:
        """Zoom with the grid's cells as they shrink or grow."""
        camera = self.viewer.scene.camera
        before, zoom, centre = self._room(), camera.zoom, camera.center
        yield
        camera.zoom, camera.center = zoom * float(np.sqrt(np.prod(self._room() / before))), centre

    def _order(self) -> np.ndarray:
        """Swaps a pair between the screen's order of axes and the world's."""
        return np.argsort(self.viewer.dims.displayed)

    def _room(self) -> np.ndarray:
        """One grid cell's size in screen pixels, along the world's axes."""
        canvas = self.viewer.canvas
        return np.divide(canvas.size, canvas.grid.actual_shape(self.viewer.layers))[self._order()]

    def _follow(self) -> None:
        for layer, link in self._links.items():
            for name, value in link.source.placement(link.zoom, link.first).items():
                setattr(layer, name, value)

    def _forget(self, event: Any) -> None:
        self._links.pop(event.value, None)
        self._reopened.pop(event.value, None)
        # Later, since napari may be in the middle of removing several layers.
        QTimer.singleShot(0, self._remove_orphans)

    def _remove_orphans(self) -> None:
        for layer, link in list(self._links.items()):
            if self.has(layer) and not self.has(link.source.layer):
                self.viewer.layers.remove(layer)
