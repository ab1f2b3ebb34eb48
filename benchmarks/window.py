"""A real viewer with the dock open, for timing."""

import os
import time
from unittest import mock


class Window:
    """`longest_pause` is the longest that the event loop was kept waiting."""

    def __init__(self, **environment):
        self._environment = mock.patch.dict(os.environ, environment)

    def __enter__(self):
        import napari
        from qtpy.QtCore import QTimer

        self._environment.start()
        self.viewer = napari.Viewer()
        self.wait(at_least=1)
        self.opening = self.timed(self._open_dock)
        self._timer = QTimer()
        self._timer.timeout.connect(self._tick)
        self._timer.start(5)
        self.forget_pauses()
        return self

    def __exit__(self, *_):
        self._timer.stop()
        self.steps.review.close_project()
        self.steps.workspace.runner.close()
        self.viewer.close()
        self._environment.stop()

    def forget_pauses(self):
        self.longest_pause, self._last_tick = 0, time.perf_counter()

    def wait(self, until=lambda: True, at_least=0):
        from qtpy.QtCore import QEventLoop, QTimer

        end = time.perf_counter() + at_least
        while time.perf_counter() < end or not until():
            QTimer.singleShot(5, (loop := QEventLoop()).quit)
            loop.exec()

    def draw(self):
        from qtpy.QtOpenGLWidgets import QOpenGLWidget

        self.steps.window().findChild(QOpenGLWidget).repaint()

    @staticmethod
    def timed(act):
        started = time.perf_counter()
        act()
        return time.perf_counter() - started

    def _open_dock(self):
        from napari_fcdd.gui.plugin import open_dock

        self.steps = open_dock(self.viewer)

    def _tick(self):
        now = time.perf_counter()
        self.longest_pause, self._last_tick = max(self.longest_pause, now - self._last_tick), now
