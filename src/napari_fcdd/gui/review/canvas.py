"""The image under review and its annotation, as layers. Every edit goes to the project."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Shapes
from napari.utils import DirectLabelColormap
from qtpy.QtCore import QObject, QTimer

from napari_fcdd.data.colours import TYPE_COLOURS
from napari_fcdd.data.manifest import MOST_TYPES, Entry
from napari_fcdd.data.regions import Region
from napari_fcdd.data.strokes import ACCEPTABLE, FIRST_TYPE, IGNORE, UNPAINTED
from napari_fcdd.errors import UsageError
from napari_fcdd.gui.viewer import layers
from napari_fcdd.gui.viewer.picture import Picture
from napari_fcdd.gui.viewer.source import Source
from napari_fcdd.gui.workspace import Workspace
from napari_fcdd.project.store import Project

_SAVE_AFTER_MS = 200

_COLOURS: dict[int | None, Any] = {None: "transparent", ACCEPTABLE: "#2ecc71", IGNORE: "#9aa0a6"}
_COLOURS |= {FIRST_TYPE + n: TYPE_COLOURS[n % len(TYPE_COLOURS)] for n in range(MOST_TYPES)}


class Canvas(QObject):
    """`edited` is called after each change of the annotation."""

    def __init__(self, workspace: Workspace, project: Project, edited: Callable[[], None]) -> None:
        super().__init__()
        self._workspace, self._project, self._edited = workspace, project, edited
        self._overlays = workspace.overlays
        self.entry: Entry | None = None
        self.source: Source | None = None
        self.labels: Labels | None = None
        self._boxes: Shapes | None = None
        self._touched = self._unsaved = False
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._save_edit)

    @property
    def intact(self) -> bool:
        """Whether an image is shown, and the user has removed neither of its layers."""
        shown = self.entry and self.source and self.labels is not None
        return bool(shown and all(map(self._overlays.has, (self.source.layer, self.labels))))  # type: ignore[union-attr]

    def show(self, entry: Entry, picture: Picture) -> None:
        self.save()
        image = picture.image
        strokes = self._project.strokes(entry, image.shape)
        before = self.source if self.intact else None
        resized = before is None or before.shape != image.shape
        self.entry = None
        self._workspace.image_replaced.emit()
        if before and self.labels is not None and picture.fits(before.layer):
            picture.put_in(before.layer)
            self.labels.data = strokes
        else:
            self._make_layers(picture.layer(), strokes)
        assert self.source and self.labels is not None
        self.source.layer.name = entry.name
        self.labels.editable = not self._project.saver.obstacle
        self.entry, self._touched = entry, False
        if resized:
            self._overlays.zoom_to_fit(self.source)

    def save(self) -> None:
        """Hand any edit to the project. It touches no widget, so it works as the window closes."""
        if self._unsaved and self.entry and self.labels is not None:
            self._unsaved = False
            strokes = np.asarray(self.labels.data).astype(np.uint8, copy=False)
            self._project.paint(self.entry, strokes)

    def release(self) -> None:
        """Take no more edits: napari redraws the layers as the window closes."""
        self.save()
        self.entry = None
        self._timer.stop()

    def close(self) -> None:
        self.release()
        self._overlays.clear(self)
        if self.source and self._overlays.has(self.source.layer):
            self._workspace.viewer.layers.remove(self.source.layer)

    def use_tool(self, tool: str, value: int) -> None:
        """`tool` is ``box``, or a mode of napari's Labels layer."""
        labels = self._paintable()
        labels.selected_label, labels.visible = value, True
        chosen = self._box_layer() if tool == "box" else labels
        self._workspace.viewer.layers.selection.active = chosen
        chosen.mode = "add_rectangle" if tool == "box" else tool

    def paint_region(self, region: Region, value: int) -> None:
        """As one step that undo takes back. Earlier strokes stay."""
        labels, (top, left, bottom, right) = self._paintable(), region.box
        rows, columns = np.nonzero(region.mask & (labels.data[top:bottom, left:right] == UNPAINTED))
        labels.data_setitem((rows + top, columns + left), value)

    def is_painted(self, region: Region) -> bool:
        assert self.labels is not None
        top, left, bottom, right = region.box
        values = self.labels.data[top:bottom, left:right][region.mask]
        # Outlines are wider than thin defects, so any stroke of a defect settles a region.
        return bool(values.max() >= FIRST_TYPE or np.count_nonzero(values) > values.size / 2)

    def _paintable(self) -> Labels:
        self._project.saver.check()
        if not self.intact:
            raise UsageError("Click an image of the queue first.")
        assert self.labels is not None
        return self.labels

    def _make_layers(self, layer: ImageLayer, strokes: np.ndarray) -> None:
        brush = self.labels and (
            self.labels.selected_label,
            self.labels.brush_size,
            self.labels.mode,
        )
        self.close()
        self._workspace.viewer.add_layer(layer)
        self.source = Source(layer, ())
        labels = self.labels = Labels(
            strokes,
            name="annotation",
            opacity=0.5,
            metadata={layers.LEAST_DEFECT: FIRST_TYPE},
            colormap=DirectLabelColormap(color_dict=_COLOURS),
        )
        self._overlays.add(self, labels, self.source)
        self._workspace.viewer.layers.selection.active = labels
        labels.selected_label, labels.brush_size, labels.mode = brush or (FIRST_TYPE, 8, "pan_zoom")
        for event in (labels.events.paint, labels.events.labels_update, labels.events.data):
            event.connect(self._note_edit)
        labels.events.set_data.connect(self._note_undo)

    def _note_edit(self) -> None:
        if self.entry:
            self._touched = self._unsaved = True
            if not self._timer.isActive():
                self._timer.start(_SAVE_AFTER_MS)

    def _note_undo(self) -> None:
        """Undo and redo announce themselves only by redrawing."""
        if self._touched:
            self._note_edit()

    def _save_edit(self) -> None:
        with self._workspace.reporting():
            self.save()
        self._edited()

    def _box_layer(self) -> Shapes:
        assert self.source
        if self._boxes is None or not self._overlays.has(self._boxes):
            self._boxes = layers.drawing_layer(self.source, "draw a box", "white")
            self._overlays.add(self, self._boxes, self.source)
            self._boxes.events.data.connect(self._box_drawn)
            self._boxes.bind_key("Control-Z", lambda _: self._paintable().undo())
        return self._boxes

    def _box_drawn(self, event: Any) -> None:
        if event.action == "added":
            QTimer.singleShot(0, self._paint_boxes)  # once napari has finished with the shape

    def _paint_boxes(self) -> None:
        assert self._boxes is not None
        with self._workspace.reporting():
            labels = self._paintable()
            for points in layers.drawn_polygons(self._boxes):
                labels.paint_polygon(points, labels.selected_label)
        self._boxes.data = []
