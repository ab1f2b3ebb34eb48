"""Everything that a model file says besides its weights. The window holds this, not the network."""

import json
import operator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import safetensors
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_serializer

from napari_fcdd.data.area import Area
from napari_fcdd.errors import InputError, describe
from napari_fcdd.kinds import KINDS
from napari_fcdd.recipe import Recipe, Rule

FORMAT = 7
KEY = "napari-fcdd"  # of the header, in the file's metadata


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class FcddLayout(_Record):
    """An encoder at full resolution, another on the image shrunk by `reduction`, and a head."""

    kind: Literal["fcdd"] = "fcdd"
    backbone: str
    detail: tuple[str, ...]
    context: tuple[str, ...] = ()
    reduction: int = Field(1, ge=1, le=64)
    head: Literal["cells", "paper"] = "cells"
    shortened: str | None = None  # a stage whose last block the detail encoder leaves out
    surround: int = Field(0, ge=0, le=64)  # the radius, in cells, of the detail's local mean
    # Its name and depth, if a transformer gives the context.
    transformer: tuple[str, int] | None = Field(None, exclude_if=operator.not_)
    filled: bool = Field(False, exclude_if=operator.not_)  # see models/filling.py
    repeats_edges: bool = Field(False, exclude_if=operator.not_)  # the context's padding


class ClassifierLayout(_Record):
    """A linear layer on the backbone's own last features, or on `pooled` stages."""

    kind: Literal["cnn"] = "cnn"
    backbone: str
    stages: tuple[str, ...]
    pooled: tuple[str, ...] = ()
    outputs: int = Field(ge=1, le=100_000)


class OnnxLayout(_Record):
    """A classifier made elsewhere, kept as its ONNX bytes."""

    kind: Literal["onnx"] = "onnx"
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    probabilities: bool  # whether the graph ends in a softmax


class BaselineLayout(_Record):
    """A comparison model; the recipe says which. `scores`: it gives one score, not classes."""

    kind: Literal["baseline"] = "baseline"
    backbone: str = ""
    scores: bool


Layout = FcddLayout | ClassifierLayout | OnnxLayout | BaselineLayout


class Calibration(_Record):
    """The scores that the threshold was chosen on, kept so that it can be chosen again."""

    good: tuple[float, ...] = ()
    defective: tuple[float, ...] = ()
    held_out: bool = True  # False where the head has trained on these images
    excess: float = 0  # the log odds by which these scores lie above the finished model's


class Threshold(_Record):
    """A score above `value` is defective."""

    value: float = Field(ge=0)
    rule: Rule | Literal["manual"] = "manual"
    rate: float | None = None


class Familiar(_Record):
    """The limits within which an image is like those trained on."""

    brightness: tuple[float, float]
    least_contrast: float
    coloured: bool = False
    colour: tuple[float, float]
    most_missing: float
    farthest: float


class HeldOut(_Record):
    """A training image's score from a head that never saw it, and its hottest pixel."""

    score: float
    spot: tuple[int, int] | None = None


class Header(_Record):
    format: int = FORMAT
    recipe: Recipe
    layout: Annotated[Layout, Field(discriminator="kind")]
    levels: dict[str, tuple[float, float]]
    bounded: bool = Field(False, exclude_if=operator.not_)  # the input saturates
    size: tuple[int, int] | None
    zoom: int = Field(1, ge=1, le=4, exclude_if=lambda zoom: zoom == 1)  # enlarges the input
    grid: tuple[float, float, float]  # stride, offset and spread of the map's cells
    classes: tuple[str, ...]  # empty for a regression
    good: str | None
    threshold: Threshold | None  # None where no class is good
    calibration: Calibration = Calibration()
    display_range: tuple[float, float]
    familiar: Familiar | None = None
    fingerprints: tuple[str, ...] = ()
    held_out: dict[str, HeldOut] = {}  # by fingerprint
    area: Area | None = None
    pixel_size: float | None = None  # µm, for images that do not state their own
    training_seconds: float = 0
    stopped: bool = False  # by hand, keeping the best epoch so far
    notes: tuple[str, ...] = ()

    @field_serializer("format")
    def _oldest_that_holds_it(self, _: int) -> int:
        """A batch knows its model by these bytes, and would discard its rows if they changed."""
        if self.zoom > 1:
            return 7
        if getattr(self.layout, "repeats_edges", False):
            return 6
        if self.bounded:
            return 5
        if self.filled:
            return 4
        return 3 if getattr(self.layout, "transformer", None) else 2

    @property
    def filled(self) -> bool:
        return self.layout.kind == "fcdd" and self.layout.filled

    @property
    def in_colour(self) -> bool:
        return self.familiar is None or self.familiar.coloured

    @property
    def has_map(self) -> bool:
        return self.layout.kind != "onnx" and KINDS[self.recipe.model].has_map

    @property
    def names_classes(self) -> bool:
        """Whether the network gives each class's logit, and not one score or value."""
        scores = self.layout.kind == "fcdd" or getattr(self.layout, "scores", False)
        return bool(self.classes) and not scores

    @property
    def title(self) -> str:
        """Such as 'FCDD resnet18'."""
        backbone = getattr(self.layout, "backbone", "").split("/")[-1].split(".")[0]
        preset = "" if self.recipe.preset == "default" else self.recipe.preset
        kind = self.recipe.model if self.layout.kind == "baseline" else self.layout.kind.upper()
        return f"{preset} {kind} {backbone}".strip()


def read_header(path: Path) -> Header:
    """Every field added since format 1 has a default that keeps the older meaning."""
    try:
        with safetensors.safe_open(path, "np") as file:
            text = (file.metadata() or {}).get(KEY)
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"{path}: is not a whole napari-fcdd model ({error}). "
            "A classifier made elsewhere is brought in with 'napari-fcdd import'."
        ) from error
    if text is None:
        raise InputError(f"{path}: holds bare weights; bring them in with 'napari-fcdd import'")
    try:
        if json.loads(text)["format"] > FORMAT:
            raise InputError(f"{path}: was made by a newer napari-fcdd; upgrade to open it")
        return Header.model_validate_json(text).model_copy(update={"format": FORMAT})
    except (ValidationError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: its header is damaged ({describe(error)})") from error


@dataclass(frozen=True)
class ModelRef:
    """A model as the window holds it. The threshold in `header` overrides the file's."""

    path: Path
    header: Header
    name: str

    @property
    def label(self) -> str:
        return f"{self.name} ({self.header.title})"
