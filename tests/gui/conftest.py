import pytest

from napari_fcdd.gui.plugin import open_dock
from napari_fcdd.gui.runner import Runner


class Driver:
    """A real viewer with the dock open, worked as a user would."""

    def __init__(self, viewer, qtbot):
        self.viewer, self.qtbot = viewer, qtbot
        self.steps = open_dock(viewer)
        self.workspace = self.steps.workspace

    @property
    def message(self):
        return self.steps.status.message.value

    def wait(self):
        self.qtbot.waitUntil(lambda: not self.workspace.runner.busy, timeout=200_000)
        self.qtbot.wait(20)

    def press(self, button):
        assert button.enabled, button.tooltip
        button.native.click()
        self.wait()

    def load(self, path):
        self.viewer.open(path, plugin="napari-fcdd")
        self.wait()

    def layer(self, start):
        (found,) = (layer for layer in self.viewer.layers if layer.name.startswith(start))
        return found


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
    yield Driver(viewer, qtbot)
    runner.cancel()
    for signal in (
        runner.started,
        runner.progressed,
        runner.ended,
        runner.failed,
        runner.cancelled,
    ):
        signal.disconnect()
    viewer.close()


@pytest.fixture
def inspected(ui, fcdd_file, defective):
    """The dock with a model loaded and a defective photo inspected."""
    ui.source = ui.viewer.add_image(defective[0], name="photo")
    ui.load(fcdd_file)
    return ui
