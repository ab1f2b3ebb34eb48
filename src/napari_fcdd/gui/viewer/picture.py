"""An image file made ready to show. The slow part, `Picture.of`, belongs on a thread."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from napari.layers import Image as ImageLayer

from napari_fcdd.data.images import Image, display_limits
from napari_fcdd.gui.viewer.source import FILE, PIXEL_SIZE

_LONGEST_PLAIN = 8192  # pixels; a graphics card may not take a longer texture
_IN_MEMORY = 6000
_SCREENFUL = 1500


@dataclass(frozen=True)
class Picture:
    """A large one has `levels` of every second pixel, every fourth and so on."""

    image: Image
    levels: list[Any]
    limits: tuple[float, float]

    @classmethod
    def of(cls, image: Image) -> Self:
        levels = [image.pixels if image.pixels.shape[2] == 3 else image.pixels[..., 0]]
        while max(image.shape) > _LONGEST_PLAIN and max(levels[-1].shape) > _SCREENFUL:
            half = levels[-1][::2, ::2]
            levels.append(half if max(half.shape) > _IN_MEMORY else np.asarray(half))
        levels[-1] = np.asarray(levels[-1])
        return cls(image, levels, display_limits(levels[-1][::2, ::2]))

    @property
    def _metadata(self) -> dict[str, Any]:
        return {FILE: self.image.name, PIXEL_SIZE: self.image.pixel_size}

    def layer(self) -> ImageLayer:
        return ImageLayer(
            self.levels if self.levels[1:] else self.levels[0],
            name=self.image.name,
            rgb=self.image.pixels.shape[2] == 3,
            contrast_limits=self.limits,
            metadata=self._metadata,
        )

    def fits(self, layer: ImageLayer) -> bool:
        if self.levels[1:] or layer.multiscale:
            return False
        return (layer.data.ndim, layer.data.dtype) == (self.levels[0].ndim, self.levels[0].dtype)

    def put_in(self, layer: ImageLayer) -> None:
        """An 8-bit layer keeps the contrast that the user has set."""
        layer.data = self.levels[0]
        layer.metadata |= self._metadata
        if layer.data.dtype != np.uint8:
            layer.contrast_limits_range = layer.contrast_limits = self.limits
