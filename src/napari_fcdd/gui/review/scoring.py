"""Maps and scores of a project's images, computed whenever the worker has nothing else to do."""

import time
from functools import partial

from qtpy.QtCore import QObject, Signal

from napari_fcdd.data.manifest import Entry, Version
from napari_fcdd.data.result import Result
from napari_fcdd.gui.review.models import ProjectModels
from napari_fcdd.gui.workspace import Workspace
from napari_fcdd.header import ModelRef
from napari_fcdd.project.scores import Change, Score, Scores, compare
from napari_fcdd.project.store import Project

_KEPT_RESULTS = 16
_AT_A_TIME = 200
_SETTLE_EVERY = 15  # seconds, while a long run of scoring goes on


class Scoring(QObject):
    """First the maps that are `wanted`, then the labelled images' scores, then the others'."""

    mapped = Signal(int)  # the image's id
    scored = Signal()
    settled = Signal()  # enough has changed to sort the queue again

    def __init__(self, workspace: Workspace, project: Project, models: ProjectModels) -> None:
        super().__init__()
        self._workspace, self._project, self._models = workspace, project, models
        self.scores: Scores = {}
        self.results: dict[int, Result] = {}
        self._earlier: tuple[ModelRef, Scores] | None = None
        self._version: Version | None = None
        self._wanted: list[Entry] = []
        self._mapping: int | None = None
        self._unsettled = self._halted = False
        self._settled_at = time.monotonic()
        models.changed.connect(self._restart)
        workspace.runner.idle.connect(self.resume)

    @property
    def pending(self) -> int:
        return len(self._project.images) - len(self.scores) if self._workspace.model else 0

    def stop(self) -> None:
        self._halted = True
        self._workspace.runner.drop_errand()

    def keep(self) -> None:
        if self._unsettled and self._version and not self._project.saver.obstacle:
            self._models.versions.save_scores(self._version, self.scores)

    def want(self, entries: list[Entry]) -> None:
        self._wanted = entries
        if (first := self._unmapped()) and first.id != self._mapping:
            self._workspace.runner.drop_errand()
        self.resume()

    def change(self) -> Change | None:
        """The current model against the earlier one, on the labelled test images."""
        model = self._workspace.model
        if not (self._earlier and model and model.header.threshold):
            return None
        old, scores = self._earlier
        if old.header.threshold is None:
            return None
        classes = {e.id: str(self._project.class_of(e)) for e in self._test_images()}
        return compare(
            classes,
            (scores, old.header.threshold.value),
            (self.scores, model.header.threshold.value),
        )

    def resume(self) -> None:
        runner, model, project = self._workspace.runner, self._workspace.model, self._project
        if model is None or self._halted or not runner.free or project.lost_folders:
            return
        self._mapping = None
        if entry := self._unmapped():
            self._mapping = entry.id
            done = partial(self._keep_result, entry.id)
            runner.run_errand("review_result", done, model=model, path=project.path_of(entry))
            return
        unscored = [entry for entry in project.images if entry.id not in self.scores]
        unscored.sort(key=lambda e: (project.class_of(e) is None, e.split == "test"))
        if self._earlier and not (unscored and project.class_of(unscored[0])):
            old, scores = self._earlier
            if lacking := [entry for entry in self._test_images() if entry.id not in scores]:
                self._score(old, scores, lacking)
                return
        if unscored:
            self._score(model, self.scores, unscored)

    def _test_images(self) -> list[Entry]:
        return [e for e in self._project.images if e.split == "test" and self._project.class_of(e)]

    def _unmapped(self) -> Entry | None:
        return next((entry for entry in self._wanted if entry.id not in self.results), None)

    def _restart(self) -> None:
        self._workspace.runner.drop_errand()
        self.keep()
        self._project.saver.wait()
        versions, earlier = self._models.versions, self._models.earlier
        self._version, self._earlier = self._models.current, None
        known = {entry.id for entry in self._project.images}
        stored = versions.scores(self._version) if self._version else {}
        # A file that could not be read may have been mended since.
        self.scores = {i: s for i, s in stored.items() if i in known and s.problem != "error"}
        with self._workspace.reporting():
            self._earlier = (versions.open(earlier), versions.scores(earlier)) if earlier else None
        self.results, self._unsettled, self._halted = {}, False, False
        self.settled.emit()
        self.resume()

    def _keep_result(self, image: int, result: Result | None) -> None:
        self.results[image] = result or Result.failed("It could not be inspected.")
        if len(self.results) > _KEPT_RESULTS:
            del self.results[next(iter(self.results))]
        self.mapped.emit(image)

    def _score(self, model: ModelRef, scores: Scores, entries: list[Entry]) -> None:
        def note(found: tuple[int, Score]) -> None:
            scores[found[0]] = found[1]
            self._unsettled = True
            self.scored.emit()
            if time.monotonic() > self._settled_at + _SETTLE_EVERY:
                self._settle()

        def done(count: int | None) -> None:
            self._halted = count is None  # the failure is shown; trying again would repeat it
            if not self.pending:
                self._settle()

        paths = {entry.id: self._project.path_of(entry) for entry in entries[:_AT_A_TIME]}
        self._workspace.runner.run_errand("review_scores", done, note, model=model, paths=paths)

    def _settle(self) -> None:
        self.keep()
        self._unsettled, self._settled_at = False, time.monotonic()
        self.settled.emit()
