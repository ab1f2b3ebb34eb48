"""What the dock's pages share: the viewer, the worker and the current model."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari.viewer import Viewer
from qtpy.QtCore import QObject, Signal

from napari_fcdd.data.files import kept_models
from napari_fcdd.data.result import Result
from napari_fcdd.errors import FcddError, describe
from napari_fcdd.gui.process import Later
from napari_fcdd.gui.runner import Runner
from napari_fcdd.gui.viewer.findings import Findings
from napari_fcdd.gui.viewer.gallery import Gallery
from napari_fcdd.gui.viewer.overlays import Overlays
from napari_fcdd.gui.viewer.source import Source
from napari_fcdd.header import ModelRef, Threshold

_LISTED_MODELS, _KEPT_MODELS = 8, 40


class Workspace(QObject):
    model_changed = Signal()
    threshold_changed = Signal()
    pixel_size_changed = Signal()
    image_replaced = Signal()  # the reviewed layer now shows another image
    project_opened = Signal(Path)
    model_renamed = Signal()
    said = Signal(str, bool)  # the text, and whether it is a problem

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.viewer = viewer
        self.runner = Runner()
        self.overlays = Overlays(viewer)
        self.gallery = Gallery(self.overlays)
        self.findings = Findings(self.overlays)
        self.models: list[ModelRef] = []  # the current one is the last
        self.pixel_size: float | None = None  # in µm, as the user typed it
        self.reviewing = False
        self.last_said = ""
        self._replacements = 0
        self.runner.failed.connect(self.complain)
        self.image_replaced.connect(self._forget_image)

    @property
    def model(self) -> ModelRef | None:
        return self.models[-1] if self.models else None

    @property
    def threshold(self) -> float | None:
        threshold = self.model and self.model.header.threshold
        return threshold.value if threshold else None

    def adopt(self, model: ModelRef) -> None:
        others = [other for other in self.models if other.path != model.path]
        name, numbers = model.name, itertools.count(2)
        while model.label in [other.label for other in others]:
            model = replace(model, name=f"{name} {next(numbers)}")
        self.models = [*others, model][-_LISTED_MODELS:]
        self._delete_old_models()
        self.model_changed.emit()

    def _delete_old_models(self) -> None:
        """Never a listed one, whose file may be its only copy."""
        old = sorted(kept_models().glob("*.fcdd"))[:-_KEPT_MODELS]
        for path in set(old) - {model.path for model in self.models}:
            with suppress(OSError):
                path.unlink()

    def rename_model(self, model: ModelRef) -> None:
        """The current model has moved to another file."""
        self.models[-1] = model
        self.model_renamed.emit()

    def set_pixel_size(self, size: float | None) -> None:
        self.pixel_size = size
        self.pixel_size_changed.emit()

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
        *,
        source: Source | None = None,
        **arguments: Any,
    ) -> None:
        """Run a task on the selected image, whose layer may be gone by the time it ends."""
        assert self.model
        plane, replacements = source or self.overlays.selected_source(), self._replacements

        def still_there() -> bool:
            return self.overlays.has(plane.layer) and replacements == self._replacements

        def done(answer: Any) -> None:
            if still_there():
                show(plane, answer)
            else:
                self.say("The image was closed meanwhile, so there is nothing to show.")

        def partial(answer: Any) -> None:
            if show_partial and still_there():
                show_partial(plane, answer)

        image = Later(plane.reader(colour=self.model.header.in_colour))
        self.runner.submit(task, done, partial, image=image, **arguments)

    def inspect(
        self,
        show: Callable[[Source, Result], None],
        show_partial: Callable[[Source, Any], None] | None = None,
        source: Source | None = None,
    ) -> None:
        source = source or self.overlays.selected_source()
        top, left, height, width = self.overlays.visible_area(source)
        first = top + height / 2, left + width / 2
        self.run_on_image(
            "inspect", show, show_partial, source=source, model=self.model, first=first
        )

    def _forget_image(self) -> None:
        self._replacements += 1
        self.gallery.close()

    def say(self, text: str) -> None:
        self.last_said = text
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
