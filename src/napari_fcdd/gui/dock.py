"""The dock: the current model, one tab per step, and the running job."""

import importlib
import threading
from contextlib import suppress
from pathlib import Path

from magicgui import widgets
from napari.viewer import Viewer
from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QShowEvent
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import QScrollArea, QSizePolicy, QTabWidget, QVBoxLayout, QWidget

from napari_fcdd.errors import FcddError
from napari_fcdd.gui.controls import Page, row, text
from napari_fcdd.gui.pages.compare import ComparePage
from napari_fcdd.gui.pages.evaluate import EvaluatePage
from napari_fcdd.gui.pages.explain import ExplainPage
from napari_fcdd.gui.pages.inspect import InspectPage
from napari_fcdd.gui.pages.train import TrainPage
from napari_fcdd.gui.review.page import ReviewPage
from napari_fcdd.gui.status import Status
from napari_fcdd.gui.workspace import Workspace

_SLOW_IMPORTS = (
    "scipy.sparse",
    "scipy.ndimage",
    "scipy.spatial",
    "matplotlib.figure",
    "pandas",
    "matplotlib.backends.backend_qtagg",
    "napari_fcdd.evaluation.figures",
)

_open: dict[int, Steps] = {}


def _import_ahead() -> None:
    """These would delay the dock's opening, or else stall the window at the first result."""
    for name in _SLOW_IMPORTS:
        importlib.import_module(name)


class Dock(QWidget):
    """A frame around the viewer's `Steps`, which outlive it: closing the dock loses nothing."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        # Napari's proxy would wrap the layers too, which are told apart by identity.
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.steps = _open.get(id(viewer)) or _open.setdefault(id(viewer), Steps(viewer))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 2, 4, 2)
        layout.addWidget(self.steps)
        self.steps.frame = self  # or Python would collect this, and Qt the steps with it
        self.setMinimumWidth(370)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)


class Steps(QWidget):
    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.frame: Dock | None = None
        self.workspace = workspace = Workspace(viewer)
        self.model_bar = _ModelBar(workspace)
        self.train = TrainPage(workspace)
        self.review = ReviewPage(workspace, self.train)
        self.inspect = InspectPage(workspace, self.review.files.review_batch)
        self.evaluate = EvaluatePage(workspace, self.train.arguments)
        self.explain = ExplainPage(workspace, self.evaluate.data.source)
        self.compare = ComparePage(workspace, self.train.data.source)
        self.status = Status(workspace)
        self.tabs = QTabWidget()
        self.tabs.setStyleSheet("QTabBar::tab { padding: 3px 4px; min-width: 0; }")
        pages = {
            "Train": self.train,
            "Inspect": self.inspect,
            "Review": self.review,
            "Evaluate": self.evaluate,
            "Explain": self.explain,
            "Compare": self.compare,
        }
        for title, page in pages.items():
            area = QScrollArea()
            area.setWidgetResizable(True)
            area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
            area.setWidget(page.native)
            self.tabs.addTab(area, title)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.model_bar.native)
        layout.addWidget(self.tabs, stretch=1)
        layout.addWidget(self.status.native)
        self._watching_window = False
        workspace.model_changed.connect(self._lead_on)
        workspace.project_opened.connect(self._enter_project)

    def showEvent(self, event: QShowEvent | None) -> None:
        """The worker starts when the dock is first seen, and ends with its window."""
        window: QWidget = self
        while parent := window.parentWidget():
            window = parent
        if not self._watching_window:
            self._watching_window = True
            key, runner = id(self.workspace.viewer), self.workspace.runner
            review = self.review
            window.destroyed.connect(lambda: review.review.release() if review.review else None)
            window.destroyed.connect(lambda: runner.close())
            window.destroyed.connect(lambda: _open.pop(key, None))
            runner.warm_up()
            # PyQt holds a bound method's object weakly, so the thread is made in the call.
            QTimer.singleShot(0, lambda: threading.Thread(target=_import_ahead).start())
            # Napari frees a removed layer's buffers in whichever OpenGL context Qt used last, and
            # Mesa then crashes at the next draw.
            for canvas in window.findChildren(QOpenGLWidget):
                self.workspace.viewer.layers.events.removing.connect(
                    lambda _, canvas=canvas: canvas.makeCurrent()
                )

    def go_to(self, page: Page) -> None:
        areas = map(self.tabs.widget, range(self.tabs.count()))
        self.tabs.setCurrentWidget(next(a for a in areas if a and a.isAncestorOf(page.native)))

    def _enter_project(self, folder: Path) -> None:
        for form in (self.train.data, self.evaluate.data):
            form.point_at(folder)
        self.go_to(self.review)

    def _lead_on(self) -> None:
        if self.workspace.reviewing:
            if self.tabs.currentIndex() == 0:
                self.go_to(self.review)
            return
        if self.tabs.currentIndex() == 0:
            self.go_to(self.inspect)
        with suppress(FcddError):  # no image is open yet
            self.inspect.run()


class _ModelBar(Page):
    """Switches among the models of this window, and saves the current one."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.models = widgets.ComboBox(choices=self._choices, tooltip="The current model.")
        self.models.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.save = self.action(
            "Save…", "Write the model, with its threshold, as one file.", self._save
        )
        self.export = self.action(
            "ONNX…", "Write a file that needs only onnxruntime.", self._export
        )
        self.save.max_width = self.export.max_width = 62
        self.notes = text()
        self.notes.visible = False
        self.extend([row(self.models, self.save, self.export), self.notes])
        self.models.native.activated.connect(self._switch)
        workspace.model_changed.connect(self._refresh)
        workspace.model_renamed.connect(self._refresh)
        workspace.runner.started.connect(lambda: setattr(self.models, "enabled", False))
        workspace.runner.ended.connect(lambda: setattr(self.models, "enabled", True))

    def _choices(self, _: object) -> list[tuple[str, int]]:
        titles = [(model.label, index) for index, model in enumerate(self.workspace.models)]
        return titles[::-1] or [("No model yet", 0)]

    def _refresh(self) -> None:
        self.models.reset_choices()
        self.models.native.setCurrentIndex(0)
        header = self.workspace.models[-1].header
        self.notes.value = " ".join([*header.notes, *["Stopped by hand."] * header.stopped])
        self.notes.visible = bool(self.notes.value)

    def _switch(self) -> None:
        if self.workspace.models:
            self.workspace.adopt(self.workspace.models[self.models.value])

    def _save(self) -> None:
        self._write("save", "Save the model", ".fcdd")

    def _export(self) -> None:
        self._write("export", "Export the model", ".onnx")

    def _write(self, task: str, title: str, suffix: str) -> None:
        workspace = self.workspace
        assert workspace.model
        if path := self.ask_save(title, workspace.model.name + suffix):
            workspace.runner.submit(task, workspace.say_saved, model=workspace.model, path=path)
