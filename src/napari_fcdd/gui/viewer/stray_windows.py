"""Napari shows parts of a Vectors layer's controls before they have a parent.

Each would flash up as a window of its own, and the main window would be painted anew.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QApplication, QWidget

_OFF_SCREEN = Qt.WidgetAttribute.WA_DontShowOnScreen


class _Catcher(QObject):
    def __init__(self) -> None:
        super().__init__()
        self.caught: list[QWidget] = []

    def eventFilter(self, target: QObject | None, event: QEvent | None) -> bool:
        shown = event and event.type() == QEvent.Type.Show
        if shown and isinstance(target, QWidget) and target.isWindow():
            target.setAttribute(_OFF_SCREEN)
            self.caught.append(target)
        return False


@contextmanager
def kept_off_screen() -> Iterator[None]:
    """Any window that opens meanwhile."""
    application, catcher = QApplication.instance(), _Catcher()
    assert application
    application.installEventFilter(catcher)
    try:
        yield
    finally:
        application.removeEventFilter(catcher)
        for widget in catcher.caught:
            widget.setAttribute(_OFF_SCREEN, False)
            application.removePostedEvents(widget, QEvent.Type.UpdateRequest)
