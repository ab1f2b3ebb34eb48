"""Decoding image files: what each format says about colour, orientation and pixel size."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import PIL.Image
import tifffile
from numpy.typing import NDArray

from napari_fcdd.data import lazy
from napari_fcdd.errors import InputError

MAX_PIXELS = 50_000**2
_TIFF_SUFFIXES = (".tif", ".tiff", ".btf")
_ORIENTATION_TAG = 274
_MICROMETRES = {"nm": 1e-3, "µm": 1, "μm": 1, "um": 1, "\\u00B5m": 1, "mm": 1e3, "cm": 1e4}
_MICROMETRES |= {"nanometer": 1e-3, "micrometer": 1, "micron": 1, "millimeter": 1e3}

_METRIC_TIFF_UNITS = {3: "cm", 4: "mm", 5: "µm"}  # dots per inch are a print setting, not a measure

# Pillow's own limit is below an ordinary micrograph; `check_size` takes its place.
PIL.Image.MAX_IMAGE_PIXELS = MAX_PIXELS


@dataclass(frozen=True)
class Stored:
    """`pixels` is (H, W) or (H, W, C), alpha included. `orientation` is the file's EXIF code."""

    pixels: NDArray[Any]
    orientation: int = 1
    pixel_size: tuple[float, float] | None = None


def decode(path: Path, *, palette: bool = True) -> Stored:
    """Decode `path` and turn it upright. Without `palette`, a palette image gives its indices."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".zarr":
            stored = _zarr(path)
        elif suffix in _TIFF_SUFFIXES:
            stored = _tiff(path, palette)
        else:
            stored = _photo(path, palette)
    except InputError, MemoryError:
        raise
    except Exception as error:  # each codec has error types of its own
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read as an image ({cause})") from error
    if stored.orientation > 4 and stored.pixel_size:
        stored = replace(stored, pixel_size=stored.pixel_size[::-1])
    return replace(stored, pixels=upright(stored.pixels, stored.orientation))


def needs_interpreting(path: Path) -> bool:
    """Whether a plain reader would give other pixels than `decode`. Only the header is read."""
    with suppress(Exception):  # `decode` is the one to report a file that cannot be read
        if path.suffix.lower() in _TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                page = tiff.pages.first
                plain = page.photometric.name in ("MINISBLACK", "RGB", "YCBCR")  # type: ignore[attr-defined]
                return not plain or page.tags.valueof(_ORIENTATION_TAG, 1) != 1
        with PIL.Image.open(path) as file:
            deep = file.mode in ("RGB", "RGBA") and ";16" in str(file.tile[0].args)
            return deep or file.mode == "CMYK" or _orientation(file) != 1
    return False


def stated_pixel_size(path: Path) -> tuple[float, float] | None:
    """In µm, from a TIFF's header."""
    with suppress(Exception), tifffile.TiffFile(path) as file:
        size = _tiff_pixel_size(file)
        return (
            size[::-1] if size and file.pages.first.tags.valueof(_ORIENTATION_TAG, 1) > 4 else size
        )
    return None


def photo_shape(path: Path) -> tuple[int, int] | None:
    """The upright height and width of a format whose header alone tells."""
    if path.suffix.lower() not in (*_TIFF_SUFFIXES, ".zarr"):
        with suppress(OSError, PIL.Image.DecompressionBombError), PIL.Image.open(path) as file:
            return file.size if _orientation(file) > 4 else (file.height, file.width)
    return None


def _orientation(file: PIL.Image.Image) -> int:
    # The base method reads the header alone; the PNG reader's would decode every pixel.
    return PIL.Image.Image.getexif(file).get(_ORIENTATION_TAG, 1)


def upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Apply an EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::rows, ::columns]


def check_size(shape: tuple[int, ...], name: object) -> None:
    if math.prod(sorted(shape)[-2:]) > MAX_PIXELS:
        raise InputError(f"{name}: shape {shape} is over the limit of {MAX_PIXELS:,} pixels")


def _photo(path: Path, palette: bool) -> Stored:
    with PIL.Image.open(path) as file:
        check_size(file.size, path)
        if file.format != "MPO":  # a camera's JPEG with its preview
            _check_single(path, getattr(file, "n_frames", 1))
        orientation = _orientation(file)
        if file.mode == "P" and not palette:
            return Stored(np.asarray(file), orientation)
        if file.format == "PNG":  # Pillow cuts 16-bit colour down to 8 bits
            return Stored(imagecodecs.png_decode(path.read_bytes()), orientation)
        plain = file.mode in ("1", "L", "I", "I;16", "F", "RGB", "RGBA")
        return Stored(np.asarray(file if plain else file.convert("RGB")), orientation)


def _tiff(path: Path, palette: bool) -> Stored:
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        page = series.keyframe
        check_size(series.shape, path)
        _check_single(path, sum(other.shape == series.shape for other in file.series))
        plain = page.photometric.name in ("MINISBLACK", "RGB", "YCBCR")  # type: ignore[attr-defined]
        stored = lazy.on_disk(path) if plain and lazy.is_huge(series.shape) else None
        load = series.asarray if stored is None else lambda: stored
        pixels = _single_plane(path, series.shape, series.axes, load)
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            pixels = ~pixels if pixels.dtype == bool else (2**page.bitspersample - 1) - pixels
        elif page.photometric == tifffile.PHOTOMETRIC.PALETTE and palette:
            colours = np.asarray(page.colormap).T
            pixels = (colours >> 8 * (colours.max() > 255)).astype(np.uint8)[pixels[..., 0]]
        elif page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            white = np.iinfo(pixels.dtype).max
            light = (white - pixels[..., :3]) * (1 - pixels[..., 3:4] / np.float32(white))
            pixels = light.round().astype(pixels.dtype)
        return Stored(pixels, int(page.tags.valueof(_ORIENTATION_TAG, 1)), _tiff_pixel_size(file))


def _tiff_pixel_size(file: tifffile.TiffFile) -> tuple[float, float] | None:
    if file.ome_metadata:
        pixels = ElementTree.fromstring(file.ome_metadata).findall(".//{*}Pixels")[0]
        return _in_micrometres(
            [
                (pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "µm"))
                for a in "YX"
            ]
        )
    page = file.pages.first
    unit = _METRIC_TIFF_UNITS.get(page.resolutionunit)
    unit = (file.imagej_metadata or {}).get("unit", unit)
    return _in_micrometres([(dots and 1 / dots, unit) for dots in page.resolution[::-1]])


def _zarr(path: Path) -> Stored:
    import zarr

    node: Any = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        check_size(node.shape, path)
        return Stored(_zarr_pixels(path, "", node))
    pyramid = node.attrs.get("ome", node.attrs)["multiscales"][0]
    finest = pyramid["datasets"][0]
    array = node[finest["path"]]
    check_size(array.shape, path)
    axes = "".join(axis["name"][0].upper() for axis in pyramid["axes"])
    scale = finest["coordinateTransformations"][0]["scale"]
    size = [(scale[axes.index(a)], pyramid["axes"][axes.index(a)].get("unit")) for a in "YX"]
    return Stored(
        _single_plane(path, array.shape, axes, lambda: _zarr_pixels(path, finest["path"], array)),
        1,
        _in_micrometres(size),
    )


def _zarr_pixels(path: Path, inside: str, array: Any) -> Any:
    stored = lazy.on_disk(path, inside) if lazy.is_huge(array.shape) else None
    return array[...] if stored is None else stored


def _in_micrometres(lengths: list[tuple[Any, Any]]) -> tuple[float, float] | None:
    if not all(value and unit in _MICROMETRES for value, unit in lengths):
        return None
    row, column = (float(value) * _MICROMETRES[unit] for value, unit in lengths)
    return row, column


def _single_plane(path: Path, shape: tuple[int, ...], axes: str, load: Any) -> NDArray[Any]:
    """Load (H, W, C) from named axes, refusing stacks before their pixels are read."""
    _check_single(path, math.prod(n for n, a in zip(shape, axes, strict=True) if a not in "YXSC"))
    if "C" in axes and (channels := shape[axes.index("C")]) not in (1, 3):
        raise InputError(f"{path}: has {channels} channels; save the one or three to inspect")
    pixels = np.moveaxis(load(), (axes.index("Y"), axes.index("X")), (0, 1))
    pixels = pixels[(..., *(0 if n == 1 else slice(None) for n in pixels.shape[2:]))]
    return pixels.reshape(*pixels.shape[:2], -1) if pixels.ndim > 2 else pixels[..., None]


def _check_single(path: Path, count: int) -> None:
    if count > 1:
        raise InputError(
            f"{path}: holds {count} images; save them as separate files, or open it in napari"
        )
