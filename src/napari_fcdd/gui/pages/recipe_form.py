"""The training settings, as fields made from the recipe."""

from typing import Any, get_args

import numpy as np
from magicgui import widgets
from napari.layers import Shapes

from napari_fcdd.errors import UsageError
from napari_fcdd.gui.controls import form, path_field, path_of
from napari_fcdd.gui.viewer.layers import drawing_layer
from napari_fcdd.gui.workspace import Workspace
from napari_fcdd.recipe import BACKBONES, Recipe, Rule

_PLAIN = ("model", "preset")
_TYPED = ("size", "depth", "width", "epochs", "learning_rate", "rate", "seed")


class RecipeForm:
    """`plain` holds the few settings that always show; `rare` the rest."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._rectangle: Shapes | None = None
        known = Recipe.model_fields
        self.fields: dict[str, Any] = {
            name: widgets.ComboBox(choices=get_args(known[name].annotation)) for name in _PLAIN
        }
        self.fields |= {
            "backbone": widgets.ComboBox(choices=["", *BACKBONES]),
            "weights": path_field("", "", mode="r", hint="download"),
            "rule": widgets.ComboBox(
                choices=[("automatic", ""), *((r, r) for r in get_args(Rule))]
            ),
            "augment": widgets.ComboBox(choices=[("automatic", ""), ("yes", True), ("no", False)]),
            **{name: widgets.LineEdit() for name in _TYPED},
            "fine_tune": widgets.CheckBox(),
        }
        for name, field in self.fields.items():
            field.label = name.replace("_", " ").capitalize()
            field.tooltip = (known[name].description or "").replace("--", "")
            if name in _TYPED:
                default = known[name].default
                field.native.setPlaceholderText("automatic" if default is None else str(default))
        self.fields["fine_tune"].text = "Fine-tune the backbone"
        self.fields["backbone"].native.setEditable(True)
        self.fields["backbone"].native.lineEdit().setPlaceholderText("automatic")
        self.crop = widgets.PushButton(
            text="Draw the part to crop",
            tooltip="Draw a rectangle on the selected image. Every image is cut where it matches "
            "best. Delete the rectangle's layer to stop cropping.",
        )
        self.crop.changed.connect(self._draw_crop)
        self.plain = form(*(self.fields[name] for name in _PLAIN))
        self.rare = form(
            *(field for name, field in self.fields.items() if name not in _PLAIN), self.crop
        )

    def settings(self) -> dict[str, Any]:
        """What was set; the recipe itself checks and converts it."""
        values = {name: field.value for name, field in self.fields.items()}
        values |= {name: values[name].strip().replace(",", ".") for name in _TYPED}
        values["backbone"] = self.fields["backbone"].native.currentText().strip()
        values["weights"] = path_of(self.fields["weights"])
        return {name: value for name, value in values.items() if value != ""} | self._crop()

    def _draw_crop(self) -> None:
        overlays = self._workspace.overlays
        with self._workspace.reporting():
            self._source = overlays.selected_source()
            overlays.clear(self)
            self._rectangle = drawing_layer(self._source, "part to crop", "yellow")
            overlays.add(self, self._rectangle, self._source)
            overlays.viewer.layers.selection.active = self._rectangle
            self._rectangle.mode = "add_rectangle"
            self._workspace.say("Drag a rectangle around the part, then press Train.")

    def _crop(self) -> dict[str, Any]:
        if self._rectangle is None or not self._workspace.overlays.has(self._rectangle):
            return {}
        if not self._rectangle.data:
            raise UsageError("Draw the rectangle to crop, or delete its layer.")
        corners = (self._rectangle.data[-1][:, -2:] + 0.5).round().clip(0, self._source.shape)
        box = np.concatenate([corners.min(axis=0), np.ptp(corners, axis=0)]).astype(int)
        return {"crop": tuple(box.tolist()), "crop_image": self._source.image(colour=False)}
