"""Runs the jobs that arrive on standard input, and ends when that closes.

The messages are pickled, but only ever pass between the viewer and the child that it started.
"""

import functools
import os
import pickle
import queue
import sys
import threading
import time
from typing import Any, BinaryIO

from napari_fcdd.errors import outcome
from napari_fcdd.progress import Progress

_REPORT_EVERY = 0.3  # seconds


class _Cancelled(BaseException):
    """Not an Exception, so that no handler on the way takes it for a failure."""


class _Worker:
    def __init__(self, inbox: BinaryIO, outbox: BinaryIO) -> None:
        self._inbox, self._outbox = inbox, outbox
        self._jobs: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._interrupts: dict[int, type[BaseException]] = {}
        self._last = Progress(""), 0.0

    def listen(self) -> None:
        try:
            while True:
                number, kind, content = pickle.load(self._inbox)
                if kind == "run":
                    self._jobs.put((number, content))
                else:
                    self._interrupts[number] = KeyboardInterrupt if kind == "stop" else _Cancelled
        finally:
            os._exit(0)  # the viewer has gone

    def work(self) -> None:
        from napari_fcdd.jobs import tasks

        while True:
            self._number, (name, arguments) = self._jobs.get()
            self._send(*outcome(functools.partial(self._run, getattr(tasks, name), arguments)))

    def _run(self, task: Any, arguments: dict[str, Any]) -> Any:
        self._report(Progress("Starting"))
        return task(progress=self._report, **arguments)

    def _report(self, step: Progress) -> None:
        if interrupt := self._interrupts.pop(self._number, None):
            raise interrupt
        last, sent = self._last
        if (
            step.stage != last.stage
            or step.partial is not None
            or time.monotonic() > sent + _REPORT_EVERY
        ):
            self._last = step, time.monotonic()
            self._send("progress", step)

    def _send(self, kind: str, content: object) -> None:
        self._outbox.write(pickle.dumps((self._number, kind, content), pickle.HIGHEST_PROTOCOL))
        self._outbox.flush()


def main() -> None:
    # Private copies of the pipes: libraries print to the one, and on Windows a pending read of
    # the other blocks the loading of DLLs.
    inbox, outbox = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(sys.stderr.fileno(), 1)
    worker = _Worker(inbox, outbox)
    threading.Thread(target=worker.listen, daemon=True).start()
    worker.work()


if __name__ == "__main__":
    main()
