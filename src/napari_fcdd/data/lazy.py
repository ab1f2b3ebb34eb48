"""Huge images stay on the disk, as Dask arrays that read only the part that is asked for."""

import ctypes
import math
import platform
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from napari_fcdd.errors import InputError

HUGE = 64_000_000  # pixels
_BAND = 16_000_000
_CHUNK_SIDE = 1024


def is_huge(shape: tuple[int, ...]) -> bool:
    return math.prod(sorted(shape)[-2:]) > HUGE


def on_disk(path: Path, inside: str | None = None) -> Any:
    """A TIFF's first series or a Zarr's array `inside`, unless it can only be read whole."""
    stored = _Stored(path, inside)
    return None if is_huge(stored.chunks) else chunked(stored)


def chunked(stored: Any) -> Any:
    """Any array that can be sliced, as a Dask array whose chunks hold whole ones of its own."""
    import dask.array

    own = getattr(stored, "chunks", None) or (1,) * stored.ndim
    long = sorted(range(stored.ndim), key=stored.shape.__getitem__)[-2:]
    chunks = [n * max(1, _CHUNK_SIDE // n) if axis in long else n for axis, n in enumerate(own)]
    meta = np.empty((0,) * stored.ndim, stored.dtype)
    return dask.array.from_array(stored, tuple(chunks), name=False, fancy=False, meta=meta)


def bands(pixels: Any) -> Iterator[NDArray[Any]]:
    """All of (H, W, C), a few rows at a time."""
    rows = max(1, _BAND // pixels.shape[1] // 512) * 512
    for top in range(0, pixels.shape[0], rows):
        yield np.asarray(pixels[top : top + rows])


def in_memory(pixels: Any) -> NDArray[Any]:
    """Read on this thread, since each of Dask's threads would keep a heap of its own."""
    return np.asarray(pixels.compute(scheduler="synchronous"))


def release_freed() -> None:
    """Glibc keeps freed memory, which over a huge image's blocks adds up to half a gigabyte."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class _Stored:
    """It travels to the worker as its path."""

    def __init__(self, path: Path, inside: str | None) -> None:
        self._path, self._inside = path, inside
        self.shape, self.dtype, self.ndim = self.array.shape, self.array.dtype, self.array.ndim
        self.chunks = self.array.chunks

    @cached_property
    def array(self) -> Any:
        import zarr

        if self._inside is None:
            return zarr.open(tifffile.imread(self._path, aszarr=True, level=0), mode="r")
        return zarr.open_array(self._path, path=self._inside, mode="r")

    def __getitem__(self, key: Any) -> NDArray[Any]:
        try:
            return self.array[key]
        except MemoryError:
            raise
        except Exception as error:  # each codec has error types of its own
            raise InputError(f"{self._path}: cannot be read as an image ({error})") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stored, (self._path, self._inside)
