"""A model's judgement of one image. It needs no torch, so the window can hold it."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from napari_fcdd.data.geometry import Geometry
from napari_fcdd.data.regions import Region, find_regions
from napari_fcdd.errors import UsageError

GOOD, DEFECT, MEASURED = "good", "defect", "measured"
UNJUDGED = ("error", "unfamiliar")


@dataclass(frozen=True)
class Result:
    """`score` is higher the more defective the image is; of a regression it is the value.

    `label` is the verdict above the threshold. `problem` overrides both, for the given `reason`.
    """

    score: float
    threshold: float | None = None
    label: str = DEFECT
    problem: Literal["error", "unfamiliar"] | None = None
    reason: str = ""
    probabilities: dict[str, float] = field(default_factory=dict)
    cells: NDArray[np.float32] | None = field(default=None, repr=False)
    geometry: Geometry | None = field(default=None, repr=False)
    pixel_size: tuple[float, float] | None = field(default=None, repr=False)
    embedding: NDArray[np.float32] | None = field(default=None, repr=False)

    @classmethod
    def failed(cls, reason: str) -> "Result":
        return cls(math.nan, problem="error", reason=reason)

    @property
    def verdict(self) -> str:
        """``good``, ``defect`` or a class's name, ``measured``, ``unfamiliar`` or ``error``."""
        if self.problem:
            return self.problem
        return GOOD if self.threshold is not None and self.score <= self.threshold else self.label

    @cached_property
    def heatmap(self) -> NDArray[np.float32]:
        """The map at the source's height and width."""
        if self.cells is None or self.geometry is None:
            raise UsageError(self.reason or "An ONNX model has no map; explain it by occlusion.")
        return self.geometry.render(self.cells)

    @cached_property
    def regions(self) -> list[Region]:
        """The defects, hottest first; none if the score is within the threshold."""
        if self.cells is None or self.geometry is None or self.threshold is None:
            return []
        if self.score <= self.threshold:
            return []
        # Where the score is the map's peak this is the threshold itself; other maps are scaled so.
        level = float(self.cells.max()) * self.threshold / self.score
        return find_regions(self.cells, self.geometry, level, self.pixel_size)

    def at(self, threshold: float) -> "Result":
        """The same reading under another threshold."""
        return replace(self, threshold=threshold)
