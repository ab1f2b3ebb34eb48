"""Writing a project's files in order on a thread, under a lock that only one window can hold."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock

from napari_fcdd.errors import FcddError, InputError, UsageError


class Saver:
    """`obstacle` says why nothing can be saved. The system drops the lock of a killed process.

    A write that fails is kept, with those after it, and tried again at the next chance.
    """

    def __init__(self, folder: Path) -> None:
        self.obstacle = ""
        self.failure: FcddError | None = None
        self._lock = filelock.FileLock(folder / ".lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            self.obstacle = f"{folder}: is open in another window, so it is read-only here"
        except OSError as error:
            self.obstacle = f"{folder}: is read-only ({error.strerror})"
        self._waiting: dict[Hashable, Callable[[], None]] = {}
        self._guard = threading.Lock()
        self._thread = ThreadPoolExecutor(1)

    def check(self) -> None:
        if self.obstacle:
            raise UsageError(self.obstacle)

    def save(self, key: Hashable, write: Callable[[], None]) -> None:
        """Queue `write`, in place of a waiting one with the same key."""
        self.check()
        with self._guard:
            self._waiting[key] = write
        self.retry()

    def retry(self) -> None:
        self._thread.submit(self._drain)

    def wait(self) -> None:
        self._thread.submit(self._drain).result()

    def flush(self) -> None:
        """Return once everything is on the disk."""
        self.wait()
        if self.failure:
            raise self.failure

    def close(self) -> None:
        self.flush()
        self.obstacle = "The project is closed."
        self._lock.release()

    def _drain(self) -> None:
        while True:
            with self._guard:
                if not self._waiting:
                    self.failure = None
                    return
                key = next(iter(self._waiting))
                write = self._waiting.pop(key)
            try:
                write()
            except Exception as error:
                self.failure = error if isinstance(error, FcddError) else InputError(repr(error))
                with self._guard:
                    self._waiting = {key: write} | self._waiting
                return
