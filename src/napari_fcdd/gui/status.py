"""The foot of the dock: the running job's progress, and messages."""

import time

from magicgui import widgets

from napari_fcdd.data.colours import DEFECT_COLOUR
from napari_fcdd.gui.controls import in_dock_words, row, text
from napari_fcdd.gui.workspace import Workspace
from napari_fcdd.progress import Progress


class Status(widgets.Container):
    def __init__(self, workspace: Workspace) -> None:
        self.message = text()
        self.bar = widgets.ProgressBar(max=0, tooltip="The running job.")
        self.cancel = widgets.PushButton(text="Cancel", tooltip="Abandon the running job.")
        self.stop = widgets.PushButton(text="Stop", tooltip="End here, and keep the result so far.")
        self._running = row(self.bar, self.stop, self.cancel)
        super().__init__(widgets=[self.message, self._running], labels=False)
        self.margins = (2, 0, 2, 2)
        self._running.visible = False
        self._stage = Progress(""), 0.0

        runner = workspace.runner
        self.cancel.changed.connect(runner.cancel)
        runner.cancelled.connect(lambda: workspace.say("Cancelled."))
        self.stop.changed.connect(runner.stop)
        runner.started.connect(lambda: self._advance(Progress("Starting")))
        runner.progressed.connect(self._advance)
        runner.ended.connect(self._end)
        workspace.said.connect(self._show)

    def _advance(self, step: Progress) -> None:
        if step.stage != self._stage[0].stage or step.done < self._stage[0].done:
            self._stage = step, time.monotonic()
        first, since = self._stage
        left = step.seconds_left
        if left is None and step.done > first.done and (elapsed := time.monotonic() - since) > 0.5:
            left = elapsed / (step.done - first.done) * (step.total - step.done)
        count = f" {step.done} of {step.total}" if step.total else "…"
        self._show(
            step.stage + count + ("" if left is None else f", about {duration(left)} left"), False
        )
        self.bar.max, self.bar.value = step.total, step.done
        self.stop.visible = step.stoppable
        self._running.visible = True

    def _end(self) -> None:
        self._running.visible = False
        self._show("", False)

    def _show(self, message: str, problem: bool) -> None:
        self.message.value = in_dock_words(message)
        style = f"color: {DEFECT_COLOUR};" if problem else ""
        if style != self.message.native.styleSheet():
            self.message.native.setStyleSheet(style)


def duration(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
