"""The layer adapter: one plane of an image layer, and where results go to lie on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pint
from napari.layers import Image as ImageLayer
from napari.viewer import Viewer
from numpy.typing import NDArray

from napari_fcdd.data.images import Image, from_array
from napari_fcdd.errors import InputError


@dataclass(frozen=True)
class Source:
    """`index` picks the plane from the layer's leading axes."""

    layer: ImageLayer
    index: tuple[int, ...]

    @classmethod
    def shown(cls, layer: ImageLayer, viewer: Viewer) -> "Source":
        """The plane that the sliders are on."""
        if viewer.dims.ndisplay != 2 or min(viewer.dims.displayed) != viewer.dims.ndim - 2:
            raise InputError(f"{layer.name}: show its last two axes in 2D to inspect it")
        position = np.round(layer.world_to_data(viewer.dims.point)[:-2])
        lengths = np.array(layer.level_shapes[0][: layer.ndim - 2], int)
        return cls(layer, tuple(np.clip(position, 0, lengths - 1).astype(int).tolist()))

    @property
    def shape(self) -> tuple[int, int]:
        height, width = self.layer.level_shapes[0][self.layer.ndim - 2 : self.layer.ndim]
        return int(height), int(width)

    def plane(self) -> Any:
        """The plane at full resolution, as the layer stores it."""
        return self._finest()[self.index]

    def image(self, *, colour: bool) -> Image:
        """For a `colour` model, three planes in front of the image axes are its channels."""
        data = self._finest()
        channels_first = colour and not self.layer.rgb and data.shape[-3:-2] == (3,)
        pixels = data[self.index[:-1]] if channels_first else self.plane()
        return from_array(pixels, self.layer.name, self._pixel_size())

    def placement(
        self, zoom: tuple[float, float] = (1, 1), first: tuple[float, float] = (0, 0)
    ) -> dict[str, Any]:
        """Layer settings for a picture whose pixels span `zoom` of the plane's, from `first` on."""
        layer = self.layer
        return {
            "scale": layer.scale * (*[1] * len(self.index), *zoom),
            "rotate": layer.rotate,
            "shear": layer.shear,
            "translate": layer.affine.inverse(layer.data_to_world((*self.index, *first))),
            "affine": layer.affine.affine_matrix,
            "units": layer.units,
        }

    def lifted(self, picture: NDArray[Any]) -> NDArray[Any]:
        """Give a picture the layer's leading axes, so that it shows on this plane alone."""
        return picture[(None,) * len(self.index)]

    def to_world(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """(n, 2) pixel coordinates to the world's last two axes."""
        return np.array([self.layer.data_to_world((*self.index, *point))[-2:] for point in points])

    def from_world(self, points: NDArray[Any]) -> NDArray[np.float64]:
        plane = self.layer.data_to_world((*self.index, 0, 0))[:-2]
        return np.array([self.layer.world_to_data((*plane, *point))[-2:] for point in points])

    def _finest(self) -> Any:
        return self.layer.data[0] if self.layer.multiscale else self.layer.data

    def _pixel_size(self) -> tuple[float, float] | None:
        steps = np.linalg.norm(self.to_world(np.eye(2)) - self.to_world(np.zeros((1, 2))), axis=1)
        try:
            row, column = (
                float((step * unit).to("micrometer").magnitude)
                for step, unit in zip(steps, self.layer.units[-2:], strict=True)
            )
        except pint.DimensionalityError:
            return None
        return row, column
