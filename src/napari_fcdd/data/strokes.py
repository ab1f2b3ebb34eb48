"""An image's annotation: one 8-bit value per pixel, kept as a tiled TIFF."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from napari_fcdd.data.files import replacing
from napari_fcdd.data.formats import decode
from napari_fcdd.errors import InputError

Strokes = NDArray[np.uint8]

UNPAINTED, ACCEPTABLE, IGNORE, FIRST_TYPE = range(4)
_TILE = 512


def read_strokes(path: Path, shape: tuple[int, int] | None = None) -> Strokes:
    pixels = decode(path).pixels[..., 0]
    if shape and pixels.shape != shape:
        raise InputError(
            f"{path}: was painted on {pixels.shape[1]}×{pixels.shape[0]} pixels, but its image "
            f"now has {shape[1]}×{shape[0]}"
        )
    return np.asarray(pixels, np.uint8)


def write_strokes(path: Path, strokes: Strokes) -> list[int]:
    """Write atomically, and return the painted values, commonest first.

    Only painted tiles are compressed, so a stroke on a huge image is saved in a moment.
    """
    counts = np.zeros(256, np.int64)
    blank = zlib.compress(bytes(_TILE**2))

    def tiles() -> Iterator[bytes]:
        for top in range(0, strokes.shape[0], _TILE):
            for left in range(0, strokes.shape[1], _TILE):
                tile = strokes[top : top + _TILE, left : left + _TILE]
                if not tile.any():
                    yield blank
                    continue
                tile = np.pad(tile, [(0, _TILE - n) for n in tile.shape])
                counts[:] += np.bincount(tile[tile > 0], minlength=256)
                yield zlib.compress(tile.data, 1)

    with replacing(path) as scratch:
        layout = {"shape": strokes.shape, "dtype": np.uint8, "tile": (_TILE, _TILE)}
        tifffile.imwrite(scratch, tiles(), compression="zlib", metadata=None, **layout)  # type: ignore[arg-type]
    return _commonest(counts)


def painted_values(strokes: Strokes) -> list[int]:
    return _commonest(np.bincount(strokes[strokes > 0]))


def _commonest(counts: NDArray[np.int64]) -> list[int]:
    return sorted(np.flatnonzero(counts).tolist(), key=lambda value: -counts[value])
