"""What the dock's pages share: the viewer, the worker and the current model."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari.viewer import Viewer
from qtpy.QtCore import QObject, Signal

from napari_fcdd.errors import FcddError, describe
from napari_fcdd.gui.gallery import Gallery
from napari_fcdd.gui.overlays import Overlays
from napari_fcdd.gui.runner import Runner
from napari_fcdd.gui.source import Source
from napari_fcdd.header import ModelRef, Threshold

_LISTED_MODELS = 8


class Workspace(QObject):
    model_changed = Signal()
    threshold_changed = Signal()
    said = Signal(str, bool)  # the text, and whether it is a problem

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.viewer = viewer
        self.runner = Runner()
        self.overlays = Overlays(viewer)
        self.gallery = Gallery(self.overlays)
        self.models: list[ModelRef] = []  # the current one is the last
        self.runner.failed.connect(self.complain)

    @property
    def model(self) -> ModelRef | None:
        return self.models[-1] if self.models else None

    def adopt(self, model: ModelRef) -> None:
        others = [other for other in self.models if other.path != model.path]
        name, numbers = model.name, itertools.count(2)
        while model.label in [other.label for other in others]:
            model = replace(model, name=f"{name} {next(numbers)}")
        self.models = [*others, model][-_LISTED_MODELS:]
        self.model_changed.emit()

    def open_model(self, path: Path) -> None:
        self.runner.submit("open_model", self.adopt, path=path)

    def set_threshold(self, threshold: Threshold) -> None:
        assert self.model
        header = self.model.header.model_copy(update={"threshold": threshold})
        self.models[-1] = replace(self.model, header=header)
        self.threshold_changed.emit()

    def run_on_image(
        self,
        task: str,
        show: Callable[[Source, Any], None],
        show_partial: Callable[[Source, Any], None] | None = None,
        /,
        **arguments: Any,
    ) -> None:
        """Run a task on the selected image, whose layer may be gone by the time it ends."""
        assert self.model
        source = self.overlays.selected_source()

        def done(answer: Any) -> None:
            if self.overlays.has(source.layer):
                show(source, answer)
            else:
                self.say("The image was closed meanwhile, so there is nothing to show.")

        def partial(answer: Any) -> None:
            if show_partial and self.overlays.has(source.layer):
                show_partial(source, answer)

        image = source.image(colour=self.model.header.in_colour)
        self.runner.submit(task, done, partial, image=image, **arguments)

    def say(self, text: str) -> None:
        self.said.emit(text, False)

    def say_saved(self, path: Path) -> None:
        self.say(f"Saved {path}.")

    def complain(self, text: str) -> None:
        self.said.emit(text, True)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show a user's mistake as a message instead of a traceback."""
        try:
            yield
        except (FcddError, OSError) as error:
            self.complain(describe(error))
