"""Features on disk, outside the data folder, under a size cap."""

import functools
import hashlib
import math
import os
import shutil
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import Tensor

from napari_fcdd.data.files import cache_folder, replacing
from napari_fcdd.errors import InputError

Tensors = dict[str, Tensor]

_adapter: Callable[[type], Any] = functools.cache(TypeAdapter)

_VERSION = 3  # raise it when the same inputs would give other features
_USUAL_CAP = 10e9  # bytes
_verified: set[tuple[Path, int, int]] = set()


class Cache:
    """Entries are keyed by content, so an edited image is never served stale features.

    The least recently used entries make room, but never those of the running job: past the cap,
    its further entries are computed each time instead. A job of lesser worth also spares those
    that were used in the last `spare` seconds.
    """

    def __init__(self, spare: float = 0) -> None:
        self._folder = cache_folder() / "features"
        self._evictable: dict[str, int] = {}
        self._chosen = os.environ.get("NAPARI_FCDD_CACHE_GB")
        self._used = self._cap = self._half_disk = 0.0
        self._guard = threading.Lock()
        with suppress(OSError):  # without a usable folder, training is only slower
            self._folder.mkdir(parents=True, exist_ok=True)
            with os.scandir(self._folder) as files:
                entries = sorted((f.stat().st_atime, f.name, f.stat().st_size) for f in files)
            latest = time.time() - spare if spare else math.inf
            self._evictable = {name: size for read, name, size in entries if read < latest}
            self._used = sum(size for *_, size in entries)
            self._half_disk = (shutil.disk_usage(self._folder).free + self._used) / 2
        self.expect(self._used)  # what a large training left stays until the next one

    def expect(self, size: float) -> None:
        """Unless the user has chosen a cap, it rises to the `size` in bytes that a job needs."""
        wanted = float(self._chosen) * 1e9 if self._chosen else max(_USUAL_CAP, size)
        self._cap = min(wanted, self._half_disk)

    def get(self, key: object, compute: Callable[[], Tensors]) -> Tensors:
        """The tensors stored under `repr(key)`, computing them if they are absent or damaged."""
        path = self._folder / hashlib.sha256(repr((_VERSION, key)).encode()).hexdigest()[:40]
        with self._guard:
            self._evictable.pop(path.name, None)
        with suppress(OSError, safetensors.SafetensorError, KeyError):
            return _read(path)
        tensors = {name: tensor.cpu().contiguous() for name, tensor in compute().items()}
        with suppress(OSError, InputError, safetensors.SafetensorError):
            self._write(path, tensors)
        return tensors

    def record[T](self, key: object, kind: type[T], compute: Callable[[], T]) -> T:
        """Cache a small record as JSON."""

        def encode() -> Tensors:
            text = bytearray(_adapter(kind).dump_json(compute()))
            return {"json": torch.frombuffer(text, dtype=torch.uint8)}

        stored = self.get((kind.__name__, getattr(kind, "_fields", ()), key), encode)["json"]
        return _adapter(kind).validate_json(stored.numpy().tobytes())

    def _write(self, path: Path, tensors: Tensors) -> None:
        size = sum(tensor.nbytes for tensor in tensors.values()) + 1024
        with self._guard:
            while self._used + size > self._cap and self._evictable:
                oldest = next(iter(self._evictable))
                self._used -= self._evictable.pop(oldest)
                (self._folder / oldest).unlink(missing_ok=True)
            if self._used + size > self._cap:
                return
            self._used += size
        with replacing(path, durable=False) as scratch:
            safetensors.torch.save_file(tensors, scratch, {"crc": checksum(tensors)})
        _verified.add(_identity(path))


def checksum(tensors: Tensors) -> str:
    crc = 0
    for name in sorted(tensors):
        content = tensors[name].detach().cpu().contiguous().reshape(-1).view(torch.uint8)
        crc = zlib.crc32(content.numpy().data, crc)
    return str(crc)


def _read(path: Path) -> Tensors:
    with safetensors.safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        identity = _identity(path)
        if identity not in _verified and checksum(tensors) != (file.metadata() or {})["crc"]:
            raise KeyError(path)
    _verified.add(identity)
    os.utime(path, ns=(time.time_ns(), identity[1]))
    return tensors


def _identity(path: Path) -> tuple[Path, int, int]:
    status = path.stat()
    return path, status.st_mtime_ns, status.st_size
