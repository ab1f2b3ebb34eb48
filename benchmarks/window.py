"""A real viewer with the dock open, for timing."""

import functools
import gc
import os
import threading
import time
from contextlib import ExitStack
from unittest import mock


class NaparisShare(ExitStack):
    """The seconds that napari takes to add, move, remove and draw layers, and to collect garbage.

    None of these can be divided, or moved off the main thread.
    """

    def __init__(self):
        from napari._vispy.canvas import VispyCanvas
        from napari.components import LayerList
        from vispy.app import use_app
        from vispy.gloo import gl

        super().__init__()
        self.seconds, self._depth = 0, 0
        canvas = use_app().backend_module.CanvasBackend
        paint = canvas.paintGL

        def paint_to_the_end(widget):
            """OpenGL returns early, and the rest would be charged to whatever comes next."""
            paint(widget)
            gl.glFinish()

        self.enter_context(mock.patch.object(canvas, "paintGL", paint_to_the_end))
        for owner, names in {
            LayerList: ("insert", "move", "remove"),
            VispyCanvas: ("_update_scenegraph",),
            canvas: ("paintGL",),
        }.items():
            for name in names:
                self.enter_context(
                    mock.patch.object(owner, name, self._count(getattr(owner, name)))
                )
        gc.callbacks.append(self._mark)
        self.callback(gc.callbacks.remove, self._mark)

    def _count(self, method):
        @functools.wraps(method)
        def counted(*arguments, **options):
            self._mark("start")
            try:
                return method(*arguments, **options)
            finally:
                self._mark("stop")

        return counted

    def _mark(self, phase, _=None):
        if threading.current_thread() is threading.main_thread():
            if self._depth:
                self.seconds += time.perf_counter() - self._since
            self._depth += 1 if phase == "start" else -1
            self._since = time.perf_counter()


class Window:
    """`longest_pause` is the event loop's longest wait; `own_pause` leaves out napari's share."""

    def __init__(self, **environment):
        self._environment = mock.patch.dict(os.environ, environment)

    def __enter__(self):
        import napari
        from napari.qt import get_qapp
        from qtpy.QtCore import QTimer

        self._environment.start()
        get_qapp()
        self._napari = NaparisShare()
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
        self._napari.close()
        self._environment.stop()

    def forget_pauses(self):
        self.longest_pause = self.own_pause = self._napari.seconds = 0
        self._last_tick = time.perf_counter()

    def pauses(self):
        return {"longest pause": self.longest_pause, "by our code": self.own_pause}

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
        self.longest_pause = max(self.longest_pause, now - self._last_tick)
        self.own_pause = max(self.own_pause, now - self._last_tick - self._napari.seconds)
        self._last_tick, self._napari.seconds = now, 0
