"""Napari's other ways in: dropping a model or project file, the sample, and the demo command."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import napari
from qtpy.QtCore import QTimer

if TYPE_CHECKING:
    from napari_fcdd.gui.dock import Steps


def open_dock(viewer: napari.Viewer) -> Steps:
    frame, dock = viewer.window.add_plugin_dock_widget("napari-fcdd", "Find defects")
    frame.show()
    return dock.steps


def get_reader(path: str | list[str]) -> Callable[[Any], list[Any]] | None:
    if isinstance(path, list) or napari.current_viewer() is None:
        return None

    def read(path: str) -> list[Any]:
        steps = open_dock(napari.current_viewer())
        if Path(path).suffix == ".json":
            with steps.workspace.reporting():
                steps.review.files.open_folder(Path(path).parent)
        else:
            steps.workspace.open_model(Path(path))
        return [(None,)]  # napari's sign for a file that was read but makes no layer

    return read


def open_sample() -> list[Any]:
    """Give napari the photo, then train on others like it; its heat map follows."""
    from napari_fcdd import demo

    if viewer := napari.current_viewer():

        def train() -> None:
            workspace = open_dock(viewer).workspace
            workspace.runner.submit("train_demo", workspace.adopt)

        QTimer.singleShot(0, train)
    photo, _ = demo.fibres(demo.SAMPLE_SEED, defects=4)
    return [(photo, {"name": "synthetic fibres"}, "image")]


def run_demo() -> None:
    napari.Viewer(title="napari-fcdd demo").open_sample("napari-fcdd", "fibres")
    napari.run()
