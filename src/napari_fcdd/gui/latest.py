"""Work behind a control that may be slow, where only the newest request matters."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from qtpy.QtCore import QObject, Qt, Signal

_PATIENCE = 0.02  # seconds


class Latest(QObject):
    """Runs on a thread, and answers on the main one unless a newer request came first."""

    _finished = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._thread = ThreadPoolExecutor(1)
        self._awaited: tuple[Future[Any], Callable[[Any], None]] | None = None
        self._finished.connect(self._answer_if_done, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        return self._awaited is not None

    def run[T](
        self, work: Callable[[], T], on_done: Callable[[T], None], meanwhile: Callable[[], None]
    ) -> None:
        """Quick work is answered at once, without the flicker of `meanwhile`."""
        self.drop()
        future = self._thread.submit(work)
        self._awaited = future, on_done
        if wait([future], _PATIENCE).done:
            self.finish()
        else:
            meanwhile()
            future.add_done_callback(self._report)

    def finish(self) -> None:
        """Wait for the answer, if one is due."""
        if self._awaited:
            (future, on_done), self._awaited = self._awaited, None
            on_done(future.result())

    def drop(self) -> None:
        if self._awaited:
            self._awaited[0].cancel()
        self._awaited = None

    def _report(self, _: object) -> None:
        with suppress(RuntimeError):  # the window may be gone
            self._finished.emit()

    def _answer_if_done(self) -> None:
        if self._awaited and self._awaited[0].done():
            self.finish()
