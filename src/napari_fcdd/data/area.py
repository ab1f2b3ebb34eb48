"""The area to inspect: it leaves out a fixture, resin or a burnt-in scale bar."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from napari_fcdd.data import polygons
from napari_fcdd.data.geometry import Geometry

_Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
Polygon = Annotated[tuple[tuple[_Coordinate, _Coordinate], ...], Field(min_length=3)]


class Area(BaseModel):
    """Whatever lies in a `keep` polygon (with none, everything) and in no `leave_out` polygon.

    The points are (row, column) on an image of `shape`. It says nothing about images of another
    size, so those are inspected whole.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    shape: tuple[int, int]
    keep: tuple[Polygon, ...] = ()
    leave_out: tuple[Polygon, ...] = ()

    def cells(self, geometry: Geometry, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Which of a map's (h, w) cells have their centre in the area."""
        if geometry.source != self.shape:
            return np.ones(shape, bool)
        inside = np.full(shape, not self.keep)
        for outlines, value in ((self.keep, True), (self.leave_out, False)):
            for points in outlines:
                on_grid = (np.array(points) - geometry.centre(0, 0)) / geometry.cell_size
                window, covered = polygons.fill(on_grid, (shape[0], shape[1]))
                inside[window][covered] = value
        return inside
