"""Sends jobs to the worker process, one at a time, and brings their answers to the main thread."""

import itertools
import logging
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal

from napari_fcdd.progress import Progress

_GRACE_MS = 700  # for a cancelled job to stop by itself, which keeps the worker warm
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Job:
    number: int
    on_done: Callable[[Any], None]
    on_partial: Callable[[Any], None] | None


class _Process:
    """The child, with a thread for each pipe so that the window never waits on one."""

    def __init__(self, deliver: Callable[["_Process", int, str, Any], None]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.child = subprocess.Popen(
            [sys.executable, "-P", "-m", "napari_fcdd.jobs"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,  # Ctrl-C in the viewer's terminal is not meant for it
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._writer = ThreadPoolExecutor(1)
        threading.Thread(target=self._read, args=(deliver,), daemon=True).start()

    def send(self, *message: object) -> None:
        with suppress(RuntimeError):  # it has just died, which the reader reports
            self._writer.submit(self._write, message)

    def _write(self, message: object) -> None:
        assert self.child.stdin
        pickle.dump(message, self.child.stdin, pickle.HIGHEST_PROTOCOL)
        self.child.stdin.flush()

    def _read(self, deliver: Callable[["_Process", int, str, Any], None]) -> None:
        assert self.child.stdin and self.child.stdout
        with suppress(RuntimeError), self._errors, self.child.stdout:  # the window may be gone
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    deliver(self, *pickle.load(self.child.stdout))
            self.child.wait()
            self._writer.shutdown()
            with suppress(OSError):
                self.child.stdin.close()
            deliver(self, 0, "died", self._cause())

    def _cause(self) -> str:
        code = self.child.returncode
        if code == -getattr(signal, "SIGKILL", 9):
            return "it was killed, most likely for want of memory"
        if code < 0:
            return signal.strsignal(-code) or f"signal {-code}"
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else f"exit status {code}"


class Runner(QObject):
    """The answer of a job that was cancelled or replaced is dropped by its number."""

    started = Signal()
    progressed = Signal(Progress)
    ended = Signal()
    cancelled = Signal()
    failed = Signal(str)
    _received = Signal(object, int, str, object)

    def __init__(self) -> None:
        super().__init__()
        self.process: _Process | None = None
        self._numbers = itertools.count(1)
        self._job: _Job | None = None
        self._winding_down: int | None = None
        self._received.connect(self._receive)

    @property
    def busy(self) -> bool:
        return self._job is not None

    def warm_up(self) -> _Process:
        """Start the worker if need be; it imports torch while the user picks folders."""
        if self.process is None or self.process.child.poll() is not None:
            self.process = _Process(self._received.emit)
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
        if self.busy:
            self.failed.emit("Another job is running. Wait for it, or cancel it.")
            return
        if self._winding_down:
            self._kill()
        self._job = _Job(next(self._numbers), on_done, on_partial)
        self.warm_up().send(self._job.number, "run", (task, arguments))
        self.started.emit()

    def stop(self) -> None:
        """End a CNN's training at its best epoch so far."""
        if self._job and self.process:
            self.process.send(self._job.number, "stop", None)

    def cancel(self) -> None:
        if self._job and self.process:
            number = self._winding_down = self._job.number
            self.process.send(number, "cancel", None)
            self._finish()
            self.cancelled.emit()
            QTimer.singleShot(_GRACE_MS, partial(self._insist, number))

    def close(self) -> None:
        self._job = None
        self._kill()

    def _insist(self, number: int) -> None:
        if self._winding_down == number:
            self._kill()

    def _kill(self) -> None:
        if self.process:
            self.process.child.kill()
        self.process = self._winding_down = None

    def _finish(self) -> None:
        self._job = None
        self.ended.emit()

    def _receive(self, process: _Process, number: int, kind: str, content: Any) -> None:
        job = self._job
        if number == self._winding_down and kind != "progress":
            self._winding_down = None
        if job is None or process is not self.process or number not in (0, job.number):
            return
        if kind == "progress":
            self.progressed.emit(content)
            if job.on_partial and content.partial is not None:
                job.on_partial(content.partial)
            return
        self._finish()
        if kind == "done":
            job.on_done(content)
        elif kind == "cancelled":
            self.cancelled.emit()
        elif kind == "died":
            self.failed.emit(f"The worker stopped: {content}. The next job starts a new one.")
        elif kind == "failed":
            message, details = content
            if details:
                _log.error("%s", details)
            self.failed.emit(message)
