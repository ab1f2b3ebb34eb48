"""Finding files, and writing them so that a failure loses nothing."""

import functools
import hashlib
import os
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from napari_fcdd.errors import InputError, UsageError

PathLike = str | os.PathLike[str]

IMAGE_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".btf",
    ".zarr",
)
MAX_TEXT_BYTES = 500_000_000  # of a project or annotation file
FIGURE_SUFFIXES = (".png", ".jpg", ".pdf", ".svg")
# Formats that we cannot read are listed too, so that they get an error, not silence.
_OTHER_IMAGE_SUFFIXES = (".gif", ".pgm", ".ppm", ".jp2", ".heic", ".avif", ".czi", ".nd2", ".dng")


def cache_folder() -> Path:
    return Path(os.environ.get("NAPARI_FCDD_CACHE") or platformdirs.user_cache_path("napari-fcdd"))


def kept_models() -> Path:
    """Where the window's models lie, saved by the user or not."""
    return cache_folder() / "models"


def is_hidden(path: Path) -> bool:
    """Whether an operating system or a file server left this here."""
    return path.name.startswith(".") or path.name in ("__MACOSX", "@eaDir")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES + _OTHER_IMAGE_SUFFIXES and not is_hidden(path)


def list_folder(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not is_hidden(path))
    except OSError as error:
        raise InputError(f"{folder}: cannot be opened as a folder ({error.strerror})") from error


def find_images(folder: Path, skip: Sequence[Path] = ()) -> list[Path]:
    """Every image below `folder`, at any depth, in a fixed order. `skip` lists real paths."""
    real = folder.resolve()
    if real in skip:
        return []
    found = []
    for path in list_folder(folder):
        if is_image(path):
            found.append(path)
        elif path.is_dir():
            found += find_images(path, (*skip, real))  # a link may lead back up
    return found


def find_files(path: Path, suffix: str) -> list[Path]:
    """The files with `suffix` below a folder, or `path` itself if it is one."""
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in found if file.suffix.lower() == suffix and not is_hidden(file)]


def shortest_names(depths: Mapping[Path, int]) -> dict[str, Path]:
    """Name absolute paths by their last few parts, or by more of them where names would clash."""
    for more in range(max(len(path.parts) for path in depths)):
        named = {"/".join(path.parts[1:][-depth - more :]): path for path, depth in depths.items()}
        if len({name.casefold() for name in named}) == len({str(p).casefold() for p in depths}):
            return named
    raise UsageError("Some images have the same path on different drives; take them separately.")


def digest(path: Path) -> str:
    """A hash of the file's bytes, or of every file in a Zarr folder."""
    if path.is_dir():
        parts = "".join(digest(part) for part in sorted(path.iterdir()))
        return hashlib.sha256(parts.encode()).hexdigest()
    try:
        status = path.stat()
        # Clocks tick coarsely, so a file that has only just changed may change again unnoticed.
        settled = time.time() > max(status.st_mtime, status.st_ctime) + 2
        read = _digest if settled else _digest.__wrapped__
        return read(path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


@functools.lru_cache(maxsize=100_000)
def _digest(path: Path, *state: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_limited(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: is over the limit of {MAX_TEXT_BYTES // 10**6} MB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def check_writable(path: Path | None, *inputs: Path | None) -> None:
    """Fail before a long job rather than after it, and never write over one of its `inputs`."""
    if path is None:
        return
    if path.exists() and any(one and one.exists() and path.samefile(one) for one in inputs):
        raise UsageError(f"{path}: is itself an input; choose another output.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"{path}: a file cannot be written there")


@contextmanager
def replacing(path: PathLike, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once it is written in full."""
    target = Path(path)
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        if durable:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"{target}: cannot be written ({error.strerror or error})") from error
    finally:
        if scratch.exists():
            scratch.unlink()
