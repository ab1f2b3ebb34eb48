"""Reading a project's images on threads: the next one ahead of time, and thumbnails."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from qtpy.QtCore import QObject, Qt, Signal
from qtpy.QtGui import QImage

from napari_fcdd.data.images import Image, as_bytes, read_image
from napari_fcdd.errors import InputError
from napari_fcdd.gui.viewer.picture import Picture

THUMBNAIL = (96, 64)  # width and height
_KEPT_THUMBNAILS = 3000
_WAITING = 24


class Pictures(QObject):
    loaded = Signal(Path)

    def __init__(self) -> None:
        super().__init__()
        self._thread = ThreadPoolExecutor(1)
        self._reads: dict[Path, Future[Picture]] = {}

    def load(self, paths: list[Path]) -> None:
        """Hold these and no others, reading them in order."""
        for path in self._reads.keys() - set(paths):
            self._reads.pop(path).cancel()
        for path in paths:
            if path not in self._reads:
                self._reads[path] = self._thread.submit(
                    lambda path: Picture.of(read_image(path)), path
                )
                self._reads[path].add_done_callback(lambda _, path=path: self._announce(path))  # type: ignore[misc]

    def get(self, path: Path) -> Picture | None:
        """None while it is being read. A failure is raised once, and then tried again."""
        read = self._reads.get(path)
        if read is None or not read.done():
            return None
        return (self._reads.pop(path) if read.exception() else read).result()

    def _announce(self, path: Path) -> None:
        with suppress(RuntimeError):  # the window has closed
            self.loaded.emit(path)


class Thumbnails(QObject):
    """The latest request is served first, and old ones lapse, so scrolling leaves no backlog."""

    made = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._thread = ThreadPoolExecutor(1)
        self._made: dict[Path, QImage] = {}
        self._waiting: list[Path] = []
        self._guard = threading.Lock()

    def get(self, path: Path) -> QImage | None:
        with self._guard:
            if path not in self._made and path not in self._waiting:
                self._waiting = [*self._waiting[-_WAITING:], path]
                self._thread.submit(self._make_one)
            return self._made.get(path)

    def forget_requests(self) -> None:
        with self._guard:
            self._waiting = []

    def _make_one(self) -> None:
        with self._guard:
            if not self._waiting:
                return
            path = self._waiting.pop()
            self._made[path] = QImage()
        with suppress(InputError, MemoryError, RuntimeError):
            self._made[path] = _thumbnail(read_image(path))
            self.made.emit()
        with self._guard:
            if len(self._made) > _KEPT_THUMBNAILS:
                del self._made[next(iter(self._made))]


def _thumbnail(image: Image) -> QImage:
    step = max(1, max(image.shape) // (3 * THUMBNAIL[0]))
    pixels = as_bytes(image.pixels[::step, ::step])
    height, width = pixels.shape[:2]
    content = pixels.tobytes()  # Qt only borrows it
    whole = QImage(content, width, height, 3 * width, QImage.Format.Format_RGB888)
    smoothly = Qt.TransformationMode.SmoothTransformation
    return whole.scaled(*THUMBNAIL, Qt.AspectRatioMode.KeepAspectRatio, smoothly).copy()
