"""The worker process, as the window sees it."""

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
from typing import Any

import cloudpickle

from napari_fcdd.errors import outcome


@dataclass(frozen=True)
class Later:
    """An argument that is slow to get, as a lazy layer's pixels are. The window does not wait."""

    get: Callable[[], Any]


class Process:
    """The child, with a thread for each pipe so that the window never waits on one."""

    def __init__(self, deliver: Callable[[Process, int, str, Any], None]) -> None:
        self._deliver = deliver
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

    def send(self, number: int, kind: str, task: str = "", /, **arguments: Any) -> None:
        with suppress(RuntimeError):  # it has just died, which the reader reports
            self._writer.submit(self._write, number, kind, task, arguments)

    def _write(self, number: int, kind: str, task: str, arguments: dict[str, Any]) -> None:
        assert self.child.stdin
        how, values = outcome(
            lambda: {k: v.get() if isinstance(v, Later) else v for k, v in arguments.items()}
        )
        if how != "done":
            self._deliver(self, number, how, values)
            return
        cloudpickle.dump((number, kind, (task, values)), self.child.stdin)
        self.child.stdin.flush()

    def _read(self, deliver: Callable[[Process, int, str, Any], None]) -> None:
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
