"""The one image reader: any supported file or array becomes upright grey or RGB pixels."""

import hashlib
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_fcdd.data import lazy
from napari_fcdd.data.files import PathLike
from napari_fcdd.data.formats import check_size, decode, photo_shape
from napari_fcdd.errors import InputError


@dataclass(frozen=True)
class Image:
    """`pixels` is (H, W, 1) or (H, W, 3), of type uint8, uint16, int16 or float32.

    A huge image's are a Dask array: slice them first, and then make them a NumPy array.
    """

    pixels: NDArray[Any]
    name: str = "image"
    pixel_size: tuple[float, float] | None = None  # µm per row and per column

    @property
    def shape(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    def fingerprint(self) -> str:
        """Identify the picture, whatever its file's name or lossless format."""
        pixels = fewest_channels(self.pixels)
        content = hashlib.sha256(str(tuple(map(int, pixels.shape))).encode())
        for band in lazy.bands(pixels):
            content.update(np.ascontiguousarray(band).data)
        return content.hexdigest()[:32]


def fewest_channels(pixels: NDArray[Any]) -> NDArray[Any]:
    """One channel, if the three are equal, as many cameras save grey."""
    if pixels.shape[2] == 1:
        return pixels
    row = np.asarray(pixels[:1])  # tells most colour
    parts = itertools.chain([row], lazy.bands(pixels))
    grey = all(np.array_equal(part[..., 0], part[..., n]) for part in parts for n in (1, 2))
    return pixels[..., :1] if grey else pixels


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


def image_shape(path: Path) -> tuple[int, int]:
    """The upright height and width."""
    return photo_shape(path) or read_image(path).shape


def from_array(
    array: Any, name: str = "the array", pixel_size: tuple[float, float] | None = None
) -> Image:
    """Put the channels last, drop alpha, and settle on one of four number types."""
    check_size(np.shape(array), name)
    pixels: Any = array
    if isinstance(array, np.ndarray) or not lazy.is_huge(np.shape(array)):
        pixels = np.asarray(array)
    elif not hasattr(array, "dask"):
        pixels = lazy.chunked(array)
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


def display_limits(pixels: NDArray[Any]) -> tuple[float, float]:
    """Black and white for showing some pixels to a person; never for judging them."""
    if pixels.dtype == np.uint8:
        return 0, 255
    values = pixels[np.isfinite(pixels)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0, 1)
    return low, high if high > low else low + 1


def as_bytes(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """(H, W, C) as an 8-bit RGB picture."""
    pixels = np.asarray(pixels)
    if pixels.dtype != np.uint8:
        low, high = display_limits(pixels)
        pixels = np.nan_to_num((pixels - np.float32(low)) * (255 / (high - low))).clip(0, 255)
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), np.uint8)


def _standard_type(pixels: NDArray[Any], name: str) -> NDArray[Any]:
    if pixels.dtype.kind not in "buif":
        raise InputError(f"{name}: pixels of type {pixels.dtype} are not intensities")
    if pixels.dtype == bool:
        return pixels.astype(np.uint8) * np.uint8(255)
    kept = pixels.dtype.name in ("uint8", "uint16", "int16")
    return pixels.astype(pixels.dtype.name if kept else np.float32, copy=False)
