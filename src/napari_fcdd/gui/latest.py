"""Slow work behind a control, where only the newest request matters."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from qtpy.QtCore import QObject, Qt, Signal


class Latest(QObject):
    """Runs on a thread, and answers on the main one unless a newer request came first."""

    _finished = Signal(object, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._thread = ThreadPoolExecutor(1)
        self._awaited: Future[Any] | None = None
        self._finished.connect(self._answer, Qt.ConnectionType.QueuedConnection)

    def run(self, work: Callable[[], Any], on_done: Callable[[Any], None]) -> None:
        def report(future: Future[Any]) -> None:
            with suppress(RuntimeError):  # the window may be gone
                self._finished.emit(future, on_done)

        self.drop()
        self._awaited = self._thread.submit(work)
        self._awaited.add_done_callback(report)

    def drop(self) -> None:
        if self._awaited:
            self._awaited.cancel()
        self._awaited = None

    def _answer(self, future: Future[Any], on_done: Callable[[Any], None]) -> None:
        if future is self._awaited:
            self._awaited = None
            on_done(future.result())
