"""The one image reader: any supported file or array becomes upright grey or RGB pixels."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_fcdd.data.files import PathLike
from napari_fcdd.data.formats import check_size, decode
from napari_fcdd.errors import InputError


@dataclass(frozen=True)
class Image:
    """`pixels` is (H, W, 1) or (H, W, 3), of type uint8, uint16, int16 or float32."""

    pixels: NDArray[Any]
    name: str = "image"
    pixel_size: tuple[float, float] | None = None  # µm per row and per column

    @property
    def shape(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    def fingerprint(self) -> str:
        """Identify the picture, whatever its file's name or lossless format."""
        pixels = self.pixels
        if pixels.shape[2] == 3 and (pixels[..., :1] == pixels[..., 1:]).all():
            pixels = pixels[..., :1]
        content = hashlib.sha256(str(pixels.shape).encode())
        content.update(np.ascontiguousarray(pixels).data)
        return content.hexdigest()[:32]


ImageLike = Image | PathLike | ArrayLike


def read_image(source: ImageLike) -> Image:
    """Read a file, or check an array of shape (H, W), (H, W, C) or (C, H, W)."""
    if isinstance(source, Image):
        return source
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        path = Path(source)  # type: ignore[arg-type]
        stored = decode(path)
        return from_array(stored.pixels, str(path), stored.pixel_size)
    return from_array(source)


def from_array(
    array: Any, name: str = "the array", pixel_size: tuple[float, float] | None = None
) -> Image:
    """Put the channels last, drop alpha, and settle on one of four number types."""
    check_size(np.shape(array), name)
    pixels = np.asarray(array)
    while pixels.ndim > 3 and pixels.shape[0] == 1:
        pixels = pixels[0]
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim == 3 and pixels.shape[2] > 4 and pixels.shape[0] in (1, 3):
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim != 3 or pixels.shape[2] > 4 or pixels.size == 0:
        raise InputError(f"{name}: shape {np.shape(array)} is not one grey or colour image")
    pixels = pixels[..., : 1 if pixels.shape[2] < 3 else 3]
    return Image(_standard_type(pixels, name), name, pixel_size)


def _standard_type(pixels: NDArray[Any], name: str) -> NDArray[Any]:
    if pixels.dtype.kind not in "buif":
        raise InputError(f"{name}: pixels of type {pixels.dtype} are not intensities")
    if pixels.dtype == bool:
        return pixels.astype(np.uint8) * np.uint8(255)
    kept = pixels.dtype.name in ("uint8", "uint16", "int16")
    return pixels.astype(pixels.dtype.name if kept else np.float32, copy=False)
