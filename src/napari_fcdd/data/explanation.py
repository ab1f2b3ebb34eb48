"""What an explainer found. It needs no torch, so the window can hold it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from napari_fcdd.data.geometry import Geometry
from napari_fcdd.methods import METHODS


@dataclass(frozen=True)
class Explanation:
    """`cells` keep their true magnitudes. `limits` is a scale on which a good part is dim."""

    method: str
    model: str
    target: str
    cells: NDArray[np.float32] = field(repr=False)
    geometry: Geometry = field(repr=False)
    limits: tuple[float, float]
    seconds: float = 0
    stage: str = ""

    @cached_property
    def heatmap(self) -> NDArray[np.float32]:
        """The map at the source's height and width."""
        return self.geometry.render(self.cells)

    @property
    def title(self) -> str:
        """Such as 'Grad-CAM · CNN resnet18 · 259×194 px per cell'."""
        name = " ".join(filter(None, [METHODS[self.method], self.stage]))
        return f"{name} · {self.model} · {cell_text(self.geometry)}"


@dataclass(frozen=True)
class Activations:
    """One layer's (C, h, w) output, and how many of each layer's channels are not all zero."""

    layer: str
    values: NDArray[np.float32] = field(repr=False)
    geometry: Geometry = field(repr=False)
    active: dict[str, tuple[int, int]] = field(repr=False)  # layer to (active, all)

    def channel(self, index: int) -> NDArray[np.float32]:
        """One channel at the source's height and width."""
        return self.geometry.render(self.values[index])


def cell_text(geometry: Geometry) -> str:
    height, width = (f"{length:.3g}" for length in geometry.cell_size)
    return f"{width if width == height else f'{width}×{height}'} px per cell"
