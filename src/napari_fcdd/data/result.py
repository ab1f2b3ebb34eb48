"""A model's judgement of one image. It needs no torch, so the window can hold it."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from napari_fcdd.data.geometry import Geometry
from napari_fcdd.data.regions import Region, find_regions, size_distribution
from napari_fcdd.errors import UsageError

GOOD, DEFECT, MEASURED = "good", "defect", "measured"
UNJUDGED = ("error", "unfamiliar")


def tally_text(verdicts: Counter[str]) -> str:
    """Such as '97 good, 3 defect'."""
    return (
        ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()) or "No images"
    )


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
    strangeness: float = field(default=0, repr=False)  # 1 is the limit of the familiar
    probabilities: dict[str, float] = field(default_factory=dict)
    cells: NDArray[np.float32] | None = field(default=None, repr=False)
    geometry: Geometry | None = field(default=None, repr=False)
    pixel_size: tuple[float, float] | None = field(default=None, repr=False)
    inspected_share: float = field(default=1, repr=False)  # what the area to inspect leaves
    reconstruction: NDArray[np.float32] | None = field(default=None, repr=False)  # of the input
    embedding: NDArray[np.float32] | None = field(default=None, repr=False)
    filled: bool = field(default=False, repr=False)  # broad defects are then outlined further out

    @classmethod
    def failed(cls, reason: str) -> Result:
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
            raise UsageError(self.reason or "This model has no map; explain it by occlusion.")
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
        return find_regions(self.cells, self.geometry, level, self.pixel_size, broad=self.filled)

    @property
    def area_fraction(self) -> float | None:
        """The share of the inspected pixels that lie in a region."""
        if self.cells is None or self.geometry is None or self.threshold is None:
            return None
        inspected = math.prod(self.geometry.crop[2:]) * self.inspected_share
        return min(1.0, sum(region.area for region in self.regions) / inspected)

    @property
    def size_distribution(self) -> dict[tuple[float, float], int]:
        """The regions' count by length: in µm where the pixel size is known, else in pixels."""
        return size_distribution(region.length_um or region.length for region in self.regions)

    def at(self, threshold: float) -> Result:
        """The same reading under another threshold."""
        return replace(self, threshold=threshold)
