"""Finding a batch's images, once or as a camera drops them."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from napari_fcdd.batch.results import OWN_FOLDERS
from napari_fcdd.data.files import find_images, is_image, shortest_names
from napari_fcdd.data.journal import stamp
from napari_fcdd.errors import InputError, UsageError
from napari_fcdd.progress import Listener, Progress

POLL = 0.25  # seconds
QUIET = 0.5  # seconds without a change, before a file is read
PATIENCE = 20  # seconds without a change, before an unreadable file counts as damaged


def name_inputs(inputs: list[Path], output: Path) -> dict[str, Path]:
    """Name each image by its path below its input folder, or by more of it where names clash."""
    own = [output.resolve() / name for name in OWN_FOLDERS]
    found: dict[Path, int] = {}
    for given in (Path(os.path.abspath(path)) for path in inputs):  # noqa: PTH100
        if given.is_dir() and not is_image(given):
            for path in find_images(given, skip=own):
                found.setdefault(path, len(path.relative_to(given).parts))
        else:
            found.setdefault(given, 1)
    return shortest_names(found) if found else {}


class Watcher:
    """Offers each file of one folder once it has stopped changing, and again if it changes."""

    def __init__(self, inputs: list[Path], output: Path) -> None:
        if len(inputs) != 1 or not inputs[0].is_dir():
            raise UsageError("--watch takes one folder.")
        self._inputs, self._output = inputs, output
        self._since: dict[str, tuple[str, float]] = {}  # the stamp, and when it was first seen
        self._postponed: dict[str, str] = {}

    def arrivals(self, done: Mapping[str, str]) -> dict[str, Path]:
        ready, now = {}, time.monotonic()
        try:
            present = name_inputs(self._inputs, self._output)
        except InputError:  # a folder was moved away as it was being listed
            return {}
        for name, path in present.items():
            state = stamp(path)
            if not state or done.get(name) == state:
                continue
            if name not in self._since or self._since[name][0] != state:
                self._since[name] = state, now
            if now - self._since[name][1] >= (
                PATIENCE if self._postponed.get(name) == state else QUIET
            ):
                ready[name] = path
        return ready

    def postpone(self, name: str) -> bool:
        """Whether a file that could not be read may yet be finished."""
        state, since = self._since[name]
        self._postponed[name] = state
        return time.monotonic() - since < PATIENCE

    def ticks(self, listener: Listener) -> Iterator[None]:
        while True:
            yield
            listener(Progress("Watching for images", stoppable=True))
            time.sleep(POLL)
