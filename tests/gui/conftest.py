import threading
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from qtpy.QtCore import QEvent, QPoint, Qt
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import QApplication, QScrollArea
from superqt import QCollapsible

from napari_fcdd.data.regions import find_regions
from napari_fcdd.gui.latest import Latest
from napari_fcdd.gui.plugin import open_dock
from napari_fcdd.gui.runner import Runner


class Driver:
    """A real viewer with the dock open, worked as a user would."""

    def __init__(self, viewer, qtbot):
        self.viewer, self.qtbot = viewer, qtbot
        self.steps = open_dock(viewer)
        self.workspace = self.steps.workspace
        self.window = self.steps.window()
        self.closed = False

    @property
    def message(self):
        return self.steps.status.message.value

    def wait(self):
        self.qtbot.waitUntil(lambda: not self.workspace.runner.busy, timeout=200_000)
        self.qtbot.waitUntil(lambda: self.workspace.gallery.settled, timeout=60_000)
        self.qtbot.wait(20)
        self.wait_for_regions()

    def wait_for_regions(self):
        measuring = self.steps.findChildren(Latest)
        if self.steps.review.review:
            measuring.append(self.steps.review.review.measuring)
        self.qtbot.waitUntil(lambda: not any(job.busy for job in measuring), timeout=60_000)

    def press(self, button):
        assert button.enabled, button.tooltip
        button.native.click()
        self.wait()

    def bring_into_sight(self, plot):
        """Open its tab and its fold, and scroll to it, upon which it is drawn."""
        widget = plot.native
        while widget := widget.parentWidget():
            if isinstance(widget, QCollapsible):
                widget.expand(animate=False)
            elif isinstance(widget, QScrollArea) and self.steps.tabs.indexOf(widget) >= 0:
                self.steps.tabs.setCurrentWidget(widget)
                self.qtbot.wait(50)
                widget.ensureWidgetVisible(plot.native)
        self.qtbot.waitUntil(lambda: bool(plot.canvas and plot.canvas.isVisible()))
        self.qtbot.wait(50)

    def load(self, path):
        self.viewer.open(path, plugin="napari-fcdd")
        self.wait()

    def layer(self, start):
        (found,) = (layer for layer in self.viewer.layers if layer.name.startswith(start))
        return found

    def key(self, letter):
        self.window.activateWindow()
        self.qtbot.waitUntil(self.window.isActiveWindow)
        shift = (
            Qt.KeyboardModifier.ShiftModifier
            if letter.isupper()
            else Qt.KeyboardModifier.NoModifier
        )
        self.qtbot.keyClick(self.window.findChild(QOpenGLWidget), letter.lower(), shift)
        self.wait()

    def drag(self, *points):
        """Drag the mouse across the canvas, through (row, column) points of the world."""
        canvas, camera = self.window.findChild(QOpenGLWidget), self.viewer.scene.camera
        middle = np.array([canvas.height(), canvas.width()]) / 2
        path = np.linspace(*points, 4) - camera.center[1:]
        first, *rest = (
            QPoint(*(at * camera.zoom + middle)[::-1].astype(int).tolist()) for at in path
        )
        self.qtbot.mousePress(canvas, Qt.MouseButton.LeftButton, pos=first)
        for position in rest:
            self.qtbot.mouseMove(canvas, position)
            self.qtbot.wait(30)
        self.qtbot.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=rest[-1])
        self.wait()

    def start_project(self, images, folder):
        files = self.steps.review.files
        files.images.line_edit.value, files.folder.value = str(images), folder
        self.press(files.create)
        assert self.steps.review.review, self.message
        self.wait_for_review()

    def review_image(self, name):
        review = self.steps.review.review
        review.show(next(entry for entry in review.project.images if entry.name == name))
        self.wait_for_review()

    def wait_for_review(self):
        review = self.steps.review.review
        self.qtbot.waitUntil(
            lambda: self.workspace.runner.free and review.canvas.entry is review.current,
            timeout=100_000,
        )
        self.qtbot.wait(150)
        self.wait_for_regions()

    def close(self):
        if not self.closed:
            self.closed = True
            self.viewer.close()
            QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture(scope="session")
def runner(qapp):
    """One worker serves every window, since each new one would import torch again."""
    runner = Runner()
    yield runner
    runner.close()


@pytest.fixture
def ui(qtbot, runner, monkeypatch):
    import napari

    monkeypatch.setattr("napari_fcdd.gui.workspace.Runner", lambda: runner)
    monkeypatch.setattr(runner, "close", lambda: None)
    viewer = napari.Viewer()
    driver = Driver(viewer, qtbot)
    yield driver
    runner.cancel()
    runner.drop_errand()
    for signal in (
        runner.started,
        runner.progressed,
        runner.ended,
        runner.failed,
        runner.cancelled,
        runner.idle,
    ):
        with suppress(TypeError):  # nothing was connected
            signal.disconnect()
    driver.close()


@pytest.fixture
def slow_regions(monkeypatch):
    """Call it to hold up each measuring of regions until `released` is set."""
    gate = SimpleNamespace(started=threading.Event(), released=threading.Event())

    def slowly(*arguments, **options):
        assert threading.current_thread() is not threading.main_thread()
        gate.started.set()
        assert gate.released.wait(20)
        return find_regions(*arguments, **options)

    def hold():
        monkeypatch.setattr("napari_fcdd.data.result.find_regions", slowly)
        return gate

    yield hold
    gate.released.set()


@pytest.fixture
def inspected(ui, fcdd_file, defective):
    """The dock with a model loaded and a defective photo inspected."""
    ui.source = ui.viewer.add_image(defective[0], name="photo")
    ui.load(fcdd_file)
    return ui
