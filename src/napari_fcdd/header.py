"""Everything that a model file says besides its weights. The window holds this, not the network."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from napari_fcdd.recipe import Recipe, Rule

FORMAT = 1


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


Layout = FcddLayout | ClassifierLayout | OnnxLayout


class Calibration(_Record):
    """The scores that the threshold was chosen on, kept so that it can be chosen again."""

    good: tuple[float, ...] = ()
    defective: tuple[float, ...] = ()
    held_out: bool = True  # False where the head has trained on these images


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


class Header(_Record):
    format: int = FORMAT
    recipe: Recipe
    layout: Annotated[Layout, Field(discriminator="kind")]
    levels: dict[str, tuple[float, float]]
    size: tuple[int, int] | None
    grid: tuple[float, float, float]  # stride, offset and spread of the map's cells
    classes: tuple[str, ...]  # empty for a regression
    good: str | None
    threshold: Threshold | None  # None where no class is good
    calibration: Calibration = Calibration()
    display_range: tuple[float, float]
    familiar: Familiar | None = None
    fingerprints: tuple[str, ...] = ()
    training_seconds: float = 0
    stopped: bool = False  # by hand, keeping the best epoch so far
    notes: tuple[str, ...] = ()

    @property
    def in_colour(self) -> bool:
        return self.familiar is None or self.familiar.coloured

    @property
    def title(self) -> str:
        """Such as 'FCDD resnet18'."""
        backbone = getattr(self.layout, "backbone", "").split("/")[-1].split(".")[0]
        paper = "paper " if self.recipe.preset == "paper" else ""
        return f"{paper}{self.layout.kind.upper()} {backbone}".strip()


@dataclass(frozen=True)
class ModelRef:
    """A model as the window holds it. The threshold in `header` overrides the file's."""

    path: Path
    header: Header
    name: str

    @property
    def label(self) -> str:
        return f"{self.name} ({self.header.title})"
