"""Sends jobs to the worker process, one at a time, and brings their answers to the main thread."""

import itertools
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal

from napari_fcdd.errors import FcddError, outcome
from napari_fcdd.gui.process import Process
from napari_fcdd.progress import Listener, Progress

_GRACE_MS = 700  # for a cancelled job to stop by itself, which keeps the worker warm
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Job:
    number: int
    on_done: Callable[[Any], None]
    on_partial: Callable[[Any], None] | None = None
    abandoned: threading.Event | None = None  # of a job that runs on a thread
    finally_: Callable[[], None] = lambda: None


class Runner(QObject):
    """The answer of a job that was cancelled or replaced is dropped by its number.

    An errand is a job that the user did not ask for. It shows no progress, and yields to any job.
    """

    started = Signal()
    progressed = Signal(Progress)
    ended = Signal()
    cancelled = Signal()
    failed = Signal(str)
    idle = Signal()
    _received = Signal(object, int, str, object)
    _reported = Signal(object, str, object)

    def __init__(self) -> None:
        super().__init__()
        self.process: Process | None = None
        self._numbers = itertools.count(1)
        self._job: _Job | None = None
        self._errand: _Job | None = None
        self._winding_down: int | None = None
        self._reported.connect(self._receive_from_thread)
        self._received.connect(self._receive)

    @property
    def busy(self) -> bool:
        return self._job is not None

    @property
    def free(self) -> bool:
        return not (self._job or self._errand or self._winding_down)

    def warm_up(self) -> Process:
        """Start the worker if need be; it imports torch while the user picks folders."""
        if self.process is None or self.process.child.poll() is not None:
            # A bare `emit` would outlive this object, and crash when the worker's end is reported.
            self.process = Process(lambda *message: self._received.emit(*message))
        return self.process

    def submit(
        self,
        task: str,
        on_done: Callable[[Any], None],
        on_partial: Callable[[Any], None] | None = None,
        /,
        **arguments: Any,
    ) -> None:
        """Run a function of `napari_fcdd.jobs.tasks`."""
        if self._refuse():
            return
        if self._winding_down:
            self._kill()
        self.drop_errand()
        self._job = _Job(next(self._numbers), on_done, on_partial)
        self.warm_up().send(self._job.number, "run", task, **arguments)
        self.started.emit()

    def run_errand(
        self,
        task: str,
        on_done: Callable[[Any], None],
        on_partial: Callable[[Any], None] | None = None,
        /,
        **arguments: Any,
    ) -> None:
        """Only while `free`. If it fails, `on_done` gets None; if it is dropped, nothing."""
        assert self.free
        self._errand = _Job(next(self._numbers), on_done, on_partial)
        self.warm_up().send(self._errand.number, "run", task, **arguments)

    def drop_errand(self) -> None:
        if self._errand and self.process:
            self.process.send(self._errand.number, "cancel")
        self._errand = None

    def run_here(
        self,
        work: Callable[[Listener], Any],
        on_done: Callable[[Any], None],
        finally_: Callable[[], None] = lambda: None,
    ) -> None:
        """Run a job that needs no torch on a thread. `finally_` follows, however it ends."""
        if self._refuse():
            finally_()
            return
        abandoned = threading.Event()
        job = self._job = _Job(next(self._numbers), on_done, None, abandoned, finally_)

        def report(step: Progress) -> None:
            if abandoned.is_set():
                raise KeyboardInterrupt
            self._reported.emit(job, "progress", step)

        def run() -> None:
            with suppress(RuntimeError):  # the window may be gone
                self._reported.emit(job, *outcome(partial(work, report)))

        threading.Thread(target=run).start()
        self.started.emit()

    def stop(self) -> None:
        """End a job that can keep what it has so far."""
        if self._job and self.process:
            self.process.send(self._job.number, "stop")

    def cancel(self) -> None:
        if self._job and self._job.abandoned:
            self._job.abandoned.set()
        elif self._job and self.process:
            number = self._winding_down = self._job.number
            self.process.send(number, "cancel")
            self._finish()
            self.cancelled.emit()
            QTimer.singleShot(_GRACE_MS, partial(self._insist, number))

    def close(self) -> None:
        if self._job and self._job.abandoned:
            self._job.abandoned.set()
        self._job = None
        self._kill()

    def _refuse(self) -> bool:
        if self.busy:
            self.failed.emit("Another job is running. Wait for it, or cancel it.")
        return self.busy

    def _insist(self, number: int) -> None:
        if self._winding_down == number:
            self._kill()
            self.idle.emit()

    def _kill(self) -> None:
        if self.process:
            self.process.child.kill()
        self.process = self._winding_down = self._errand = None

    def _finish(self) -> None:
        self._job = None
        self.ended.emit()

    def _receive(self, process: Process, number: int, kind: str, content: Any) -> None:
        if process is not self.process:
            return
        if number in (0, self._winding_down) and kind != "progress":
            self._winding_down = None
        if self._errand and number in (0, self._errand.number):
            self._hand_over_errand(self._errand, kind, content)
        elif self._job and not self._job.abandoned and number in (0, self._job.number):
            self._hand_over(self._job, kind, content)
        if kind != "progress" and self.free:
            self.idle.emit()

    def _receive_from_thread(self, job: _Job, kind: str, content: Any) -> None:
        if job is self._job:
            self._hand_over(job, kind, content)
        if kind != "progress" and self.free:
            self.idle.emit()

    def _hand_over(self, job: _Job, kind: str, content: Any) -> None:
        if kind == "progress":
            self.progressed.emit(content)
            if job.on_partial and content.partial is not None:
                job.on_partial(content.partial)
            return
        self._finish()
        try:
            job.finally_()
            if kind == "done":
                job.on_done(content)
        except FcddError as error:
            self.failed.emit(str(error))
        self._announce(kind, content)

    def _hand_over_errand(self, errand: _Job, kind: str, content: Any) -> None:
        if kind != "progress":
            self._errand = None
            errand.on_done(content if kind == "done" else None)
            self._announce(kind, content)
        elif errand.on_partial and content.partial is not None:
            errand.on_partial(content.partial)

    def _announce(self, kind: str, content: Any) -> None:
        if kind == "cancelled":
            self.cancelled.emit()
        elif kind == "died":
            self.failed.emit(f"The worker stopped: {content}. The next job starts a new one.")
        elif kind == "failed":
            message, details = content
            if details:
                _log.error("%s", details)
            self.failed.emit(message)
