"""The layer adapter: one plane of an image layer, and where results go to lie on it."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pint
from napari.layers import Image as ImageLayer
from napari.viewer import Viewer
from numpy.typing import NDArray

from napari_fcdd.data import lazy
from napari_fcdd.data.formats import stated_pixel_size
from napari_fcdd.data.images import Image, from_array
from napari_fcdd.errors import InputError

FILE, PIXEL_SIZE = "file", "µm per pixel"  # in a layer's metadata


@dataclass(frozen=True)
class Source:
    """`index` picks the plane from the layer's leading axes."""

    layer: ImageLayer
    index: tuple[int, ...]

    @classmethod
    def shown(cls, layer: ImageLayer, viewer: Viewer) -> Source:
        """The plane that the sliders are on."""
        if viewer.dims.ndisplay != 2 or min(viewer.dims.displayed) != viewer.dims.ndim - 2:
            raise InputError(f"{layer.name}: show its last two axes in 2D to inspect it")
        position = np.round(layer.world_to_data(viewer.dims.point)[:-2])
        lengths = np.array(layer.level_shapes[0][: layer.ndim - 2], int)
        return cls(layer, tuple(np.clip(position, 0, lengths - 1).astype(int).tolist()))

    @classmethod
    def planes(cls, layer: ImageLayer, *, colour: bool) -> list[Source]:
        """Every image of a stack or a time series; see `image` for `colour`."""
        lengths = [int(n) for n in layer.level_shapes[0][: layer.ndim - 2]]
        if cls(layer, ())._has_channels_first(colour):
            lengths[-1] = 1
        return [cls(layer, index) for index in np.ndindex(*lengths)]

    @property
    def name(self) -> str:
        return self.layer.name + f" {list(self.index)}" * bool(self.index)

    @property
    def shape(self) -> tuple[int, int]:
        height, width = self.layer.level_shapes[0][self.layer.ndim - 2 : self.layer.ndim]
        return int(height), int(width)

    def plane(self) -> Any:
        """The plane at full resolution, as the layer stores it."""
        return self._finest()[self.index]

    def image(self, *, colour: bool) -> Image:
        """For a `colour` model, three planes in front of the image axes are its channels."""
        return self.reader(colour=colour)()

    def reader(self, *, colour: bool) -> Callable[[], Image]:
        """As `image`, to be called on any thread. The image can be sent to the worker."""
        data, name, pixel_size = self._finest(), self.name, self._pixel_size()
        index = self.index[:-1] if self._has_channels_first(colour) else self.index

        def read() -> Image:
            whole = (
                data
                if isinstance(data, np.ndarray) or hasattr(data, "dask")
                else lazy.chunked(data)
            )
            image = from_array(whole[index], name, pixel_size)
            try:
                cloudpickle.dumps(None if isinstance(image.pixels, np.ndarray) else image.pixels)
            except TypeError, pickle.PicklingError:  # it reads from a file that is open here
                return replace(image, pixels=np.asarray(image.pixels))
            return image

        return read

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

    def _has_channels_first(self, colour: bool) -> bool:
        return colour and not self.layer.rgb and self._finest().shape[-3:-2] == (3,)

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
            path = self.layer.source.path
            return self.layer.metadata.get(PIXEL_SIZE) or (
                stated_pixel_size(Path(path)) if path else None
            )
        return row, column
