"""An open project in the window: its queue, the image on screen and that image's proposals."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from qtpy.QtCore import QObject, QTimer, Signal

from napari_fcdd.data.manifest import Entry
from napari_fcdd.data.regions import Region
from napari_fcdd.data.result import Result
from napari_fcdd.errors import UsageError, describe
from napari_fcdd.gui.latest import Latest
from napari_fcdd.gui.review.canvas import Canvas
from napari_fcdd.gui.review.models import ProjectModels
from napari_fcdd.gui.review.pictures import Pictures
from napari_fcdd.gui.review.proposals import propose
from napari_fcdd.gui.review.scoring import Scoring
from napari_fcdd.gui.viewer.findings import borders
from napari_fcdd.gui.workspace import Workspace
from napari_fcdd.project.queue import ORDERS, USUAL, Card, arrange
from napari_fcdd.project.store import Project

_WATCH_MS = 1000


class Review(QObject):
    """`current` is the image asked for; the canvas has it once it is read."""

    restacked = Signal()
    moved = Signal()
    changed = Signal()

    def __init__(self, workspace: Workspace, project: Project) -> None:
        super().__init__()
        self.workspace, self.project = workspace, project
        self.models = ProjectModels(workspace, project)
        self.scoring = Scoring(workspace, project, self.models)
        self.canvas = Canvas(workspace, project, self._propose)
        self.order = project.manifest.order if project.manifest.order in ORDERS else USUAL
        self.queue: list[Entry] = []
        self.current: Entry | None = None
        self.proposals: list[Region] = []
        self.chosen = 0
        self.measuring = Latest(self)
        self._borders: list[np.ndarray] = []
        self._places: dict[int, int] = {}
        self._visited: set[int] = set()
        self._relabelled: list[list[tuple[Entry, str | None, bool]]] = []
        self._findings, self._pictures = workspace.findings, Pictures()
        self._saving_failed = self._jumped = False
        self._watch = QTimer(self)

    def start(self) -> None:
        self._pictures.loaded.connect(self._show_loaded)
        self.scoring.settled.connect(self.restack)
        self.scoring.scored.connect(self.changed)
        self.scoring.mapped.connect(self._show_result)
        self.workspace.threshold_changed.connect(self._propose)
        self._watch.timeout.connect(self._watch_saving)
        self._watch.start(_WATCH_MS)
        shown = next((e for e in self.project.images if e.id == self.project.manifest.shown), None)
        self.models.start()
        self.restack()
        if first := shown or next(iter(self.queue), None):
            self.show(first)

    def release(self) -> None:
        """Save what is left and give up the lock. It touches no widget."""
        self.canvas.save()
        self.scoring.keep()
        self.project.close()
        self.canvas.release()
        self._watch.stop()
        self.measuring.drop()
        self.scoring.stop()
        self.current = None

    def close(self) -> None:
        """If the last edits cannot be saved this raises, and the project stays open."""
        self.release()
        self.workspace.threshold_changed.disconnect(self._propose)
        self.models.stop()
        self.canvas.close()

    @property
    def place(self) -> int | None:
        return self._places.get(self.current.id) if self.current else None

    @property
    def result(self) -> Result | None:
        """Of the image on screen, under the current threshold."""
        entry, threshold = self.canvas.entry, self.workspace.threshold
        result = self.scoring.results.get(entry.id) if entry else None
        if entry and result and threshold is not None and result.threshold != threshold:
            result = self.scoring.results[entry.id] = result.at(threshold)
        return result

    def card(self, entry: Entry) -> Card:
        score = self.scoring.scores.get(entry.id)
        return Card(entry, self.project.class_of(entry), score, self.workspace.threshold)

    def set_order(self, order: str) -> None:
        self.order, self._visited = order, set()
        self.restack()
        self._remember(order=order)
        if self.queue:
            self.show(self.queue[0])

    def restack(self) -> None:
        """Images already looked at stay in front, so that Next gives the best one that is left."""
        arranged = [
            c.entry for c in arrange([self.card(e) for e in self.project.images], self.order)
        ]
        seen = [entry for entry in self.queue if entry.id in self._visited]
        kept = {entry.id for entry in seen}
        self.queue = seen + [entry for entry in arranged if entry.id not in kept]
        self._places = {entry.id: place for place, entry in enumerate(self.queue)}
        self.restacked.emit()
        self._look_ahead()
        self._show_result(self.current.id if self.current else 0)

    def show(self, entry: Entry) -> None:
        self.current = entry
        self._visited.add(entry.id)
        self._look_ahead()
        self._show_loaded(self.project.path_of(entry))
        self._remember(shown=entry.id)
        self.moved.emit()

    def step(self, direction: int) -> None:
        place = 0 if self.place is None else self.place + direction
        if 0 <= place < len(self.queue):
            self.show(self.queue[place])
        else:
            self.workspace.say(f"This is the {'end' if direction > 0 else 'start'} of the queue.")

    def shown_entry(self) -> Entry:
        """What a key acts on: never an image that is still loading, and so unseen."""
        if self.canvas.entry is None or self.canvas.entry is not self.current:
            raise UsageError("No image of the project is on screen yet.")
        return self.canvas.entry

    def label(self, entries: Iterable[Entry], label: str | None) -> None:
        entries = list(entries)
        self.canvas.save()
        before = [(entry, entry.label, entry.complete) for entry in entries]
        self.project.label(entries, label)
        if label is None:
            self.project.change(entries, complete=False)
        self._relabelled.append(before)
        self._propose()

    def undo_labelling(self) -> None:
        if not self._relabelled:
            raise UsageError("There is no labelling to take back. Ctrl+Z takes back strokes.")
        for entry, label, complete in (undone := self._relabelled.pop()):
            entry.label, entry.complete = label, complete
        self.project.save()
        if len(undone) == 1:
            self.show(undone[0][0])
        self.changed.emit()

    def settle_proposal(self, value: int) -> None:
        """Paint the chosen proposal with `value`."""
        self.shown_entry()
        self._require_proposals()
        self.canvas.paint_region(self.proposals[self.chosen], value)
        self._jumped = False
        self._propose()

    def jump(self) -> None:
        """Zoom to the chosen proposal, and after that to each next one."""
        self._require_proposals()
        assert self.canvas.source
        self.chosen, self._jumped = (self.chosen + self._jumped) % len(self.proposals), True
        self.workspace.overlays.zoom_to(self.canvas.source, self.proposals[self.chosen].box)
        self._draw_proposals()

    def _require_proposals(self) -> None:
        self.measuring.finish()
        if not self.proposals:
            raise UsageError("The model proposes nothing more on this image.")

    def _remember(self, **fields: object) -> None:
        if not self.project.saver.obstacle:
            self.project.configure(**fields)

    def _look_ahead(self) -> None:
        if self.current:
            after = 0 if self.place is None else self.place + 1
            wanted = [self.current, *self.queue[after : after + 1]]
            self._pictures.load([self.project.path_of(entry) for entry in wanted])
            self.scoring.want(wanted)

    def _show_loaded(self, path: Path) -> None:
        entry = self.current
        if not entry or path != self.project.path_of(entry):
            return
        if entry is self.canvas.entry and self.canvas.intact:
            return
        with self.workspace.reporting():
            if picture := self._pictures.get(path):
                self.canvas.show(entry, picture)
                self.chosen, self._jumped = 0, False
                self._show_result(entry.id)
                self.moved.emit()

    def _show_result(self, image: int) -> None:
        canvas, model = self.canvas, self.workspace.model
        if canvas.entry and canvas.entry.id == image and canvas.source and canvas.intact:
            if self.result and model:
                self._findings.show(canvas.source, self.result, model.header.display_range)
            else:
                self._findings.blank()
            self._propose()

    def _propose(self) -> None:
        canvas, source, result = self.canvas, self.canvas.source, self.result
        card = self.card(canvas.entry) if canvas.entry and canvas.intact else None
        self.proposals, self._borders = [], []

        def measure() -> tuple[list[Region], list[np.ndarray]]:
            if not (result and card and source):
                return [], []
            regions = propose(result, card, canvas.is_painted)
            return regions, borders(source, regions)

        self.measuring.run(measure, self._offer, self._draw_proposals)

    def _offer(self, measured: tuple[list[Region], list[np.ndarray]]) -> None:
        self.proposals, self._borders = measured
        self.chosen = min(self.chosen, max(len(self.proposals) - 1, 0))
        self._draw_proposals()

    def _draw_proposals(self) -> None:
        self._findings.draw_borders(self.canvas.source, self._borders, self.chosen)
        self.changed.emit()

    def _watch_saving(self) -> None:
        if failure := self.project.saver.failure:
            self.workspace.complain(f"Not saved, and trying again: {describe(failure)}")
            self.project.saver.retry()
        elif self._saving_failed:
            self.workspace.say("Everything is saved now.")
        self._saving_failed = bool(failure)
        self.changed.emit()
