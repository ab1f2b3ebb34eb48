"""The one path from an image to a network's input: crop, scale the intensities, resize."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from scipy import ndimage

from napari_fcdd.data import lazy
from napari_fcdd.data.area import Area
from napari_fcdd.data.geometry import WHOLE, Geometry, Window
from napari_fcdd.data.images import Image, fewest_channels
from napari_fcdd.data.levels import BOUNDS, Levels, sensor_levels, value_range
from napari_fcdd.data.template import Template


@dataclass(frozen=True)
class Prepared:
    """A network's input, converted to floats one window at a time."""

    pixels: NDArray[Any]
    levels: Levels
    geometry: Geometry
    missing: float = 0  # the share of pixels that had no value
    origin: tuple[int, int] = (0, 0)  # of `pixels`, where they hold only a part
    area: Area | None = None  # what the score is taken from
    bounded: bool = False

    @classmethod
    def of(cls, floats: NDArray[np.float32]) -> Prepared:
        """Wrap (H, W, C) values that need no more preparing."""
        shape = floats.shape[0], floats.shape[1]
        return cls(floats, (0, 1), Geometry(shape, (0, 0, *shape), shape))

    @property
    def shape(self) -> tuple[int, int]:
        return self.geometry.size

    def read(self, window: Window = WHOLE) -> NDArray[np.float32]:
        """(h, w, C) values with black at 0 and white at 1."""
        return self.part(window).floats()

    def floats(self) -> NDArray[np.float32]:
        """As `read`, for the pixels of a `part`."""
        black, white = self.levels
        floats = np.subtract(self.pixels, black, dtype=np.float32, order="C")
        floats /= np.float32(white - black)
        return floats.clip(*BOUNDS, out=floats) if self.bounded else floats

    def plainest(self) -> Prepared:
        return replace(self, pixels=fewest_channels(self.pixels))

    def part(self, window: Window) -> Prepared:
        """The same input with only `window` of it, in memory."""
        spans = [range(n)[span] for span, n in zip(window, self.shape, strict=True)]
        rows, columns = (
            slice(span.start - first, span.stop - first, span.step)
            for span, first in zip(spans, self.origin, strict=True)
        )
        pixels, missing = self.pixels[rows, columns], self.missing
        if not isinstance(pixels, np.ndarray):
            pixels, missing = _fill_gaps(lazy.in_memory(pixels))
        return replace(
            self, pixels=pixels, missing=missing, origin=(spans[0].start, spans[1].start)
        )


@dataclass(frozen=True)
class Preprocessing:
    """Decided at training and stored: `levels` gives black and white for each number type."""

    levels: dict[str, Levels] = field(default_factory=lambda: {"uint8": (0, 255)})
    size: tuple[int, int] | None = None
    template: Template | None = None
    area: Area | None = None
    _: KW_ONLY
    bounded: bool = False  # whether values far beyond the levels saturate
    zoom: int = 1  # each pixel is repeated this often along both axes

    def prepare(self, image: Image) -> Prepared:
        top, left, height, width = crop = (
            self.template.locate(image) if self.template else (0, 0, *image.shape)
        )
        pixels, missing = image.pixels[top : top + height, left : left + width], 0.0
        if self.size or isinstance(pixels, np.ndarray):  # else each part is filled as it is read
            pixels, missing = _fill_gaps(np.asarray(pixels))
        kind = image.pixels.dtype.name
        levels = self.levels.get(kind) or sensor_levels(kind, *value_range(image))
        geometry = Geometry(image.shape, crop, self.size or (self.zoom * height, self.zoom * width))
        if self.zoom > 1:
            pixels = pixels.repeat(self.zoom, axis=0).repeat(self.zoom, axis=1)
        if self.size:
            pixels = resize(pixels, self.size)
            if self.area:  # such a model judges the image as a whole, so it must not see the rest
                pixels[~self.area.cells(geometry, self.size)] = np.mean(levels)
        return Prepared(pixels, levels, geometry, missing, area=self.area, bounded=self.bounded)


def resize(pixels: NDArray[Any], size: tuple[int, int]) -> NDArray[np.float32]:
    """Resize (H, W, C) with antialiasing."""
    planes = (PIL.Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(pixels, 2, 0))
    resized = (plane.resize(size[::-1], PIL.Image.Resampling.BILINEAR) for plane in planes)
    return np.dstack([np.asarray(plane) for plane in resized])


def _fill_gaps(pixels: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """Give each NaN or infinite pixel its nearest neighbour's value."""
    if pixels.dtype.kind != "f" or not (gaps := ~np.isfinite(pixels).all(axis=2)).any():
        return pixels, 0.0
    if gaps.all():
        return np.zeros_like(pixels), 1.0
    nearest = ndimage.distance_transform_edt(gaps, return_distances=False, return_indices=True)
    return pixels[tuple(nearest)], float(gaps.mean())
