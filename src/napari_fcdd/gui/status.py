"""The foot of the dock: the running job's progress, and messages."""

import time

from magicgui import widgets
from qtpy.QtCore import QTimer

from napari_fcdd.data.colours import DEFECT_COLOUR
from napari_fcdd.gui.controls import in_dock_words, row, text
from napari_fcdd.gui.workspace import Workspace
from napari_fcdd.progress import Progress

_COUNT_EVERY = 1000  # ms; without a graphics card, each repaint takes time from the job


class Status(widgets.Container):
    def __init__(self, workspace: Workspace) -> None:
        self.message = text()
        self.bar = widgets.ProgressBar(tooltip="The running job.")
        self.cancel = widgets.PushButton(text="Cancel", tooltip="Abandon the running job.")
        self.stop = widgets.PushButton(text="Stop", tooltip="End here, and keep the result so far.")
        self._running = row(self.bar, self.stop, self.cancel)
        super().__init__(widgets=[self.message, self._running], labels=False)
        self.margins = (2, 0, 2, 2)
        self._running.visible = False
        self._first = self._latest = Progress("")  # of the present stage
        self._since = 0.0
        self._clock = QTimer(self.native)
        self._clock.timeout.connect(self._count)

        runner = workspace.runner
        self.cancel.changed.connect(runner.cancel)
        runner.cancelled.connect(lambda: workspace.say("Cancelled."))
        self.stop.changed.connect(runner.stop)
        runner.started.connect(lambda: self._advance(Progress("Starting")))
        runner.progressed.connect(self._advance)
        runner.ended.connect(self._end)
        workspace.said.connect(self._show)

    def _advance(self, step: Progress) -> None:
        before, self._latest = self._latest, step
        self.stop.visible = step.stoppable
        if step.stage != before.stage or step.done < before.done:
            self._first, self._since = step, time.monotonic()
            self._show(f"{step.stage}…", False)
            self._running.visible = True
            self._count()
            self._clock.start(_COUNT_EVERY)

    def _count(self) -> None:
        """In the bar, since a label's new text lays out the whole window again."""
        step, elapsed = self._latest, time.monotonic() - self._since
        if step.total:
            left, done = step.seconds_left, step.done - self._first.done
            if left is None and done:
                left = elapsed / done * (step.total - step.done)
            estimate = "" if left is None else f", {duration(left)} left"
            self.bar.native.setFormat(f"{step.done} of {step.total}{estimate}")
        else:
            self.bar.native.setFormat(f"{duration(elapsed)} so far" if elapsed > 0.5 else "")
        self.bar.native.setUpdatesEnabled(False)  # else it repaints at once, and again later
        self.bar.max, self.bar.value = step.total or 1, step.done  # 0 would animate the bar
        self.bar.native.setUpdatesEnabled(True)

    def _end(self) -> None:
        self._clock.stop()
        self._latest, self._running.visible = Progress(""), False
        self._show("", False)

    def _show(self, message: str, problem: bool) -> None:
        self.message.value = in_dock_words(message)
        style = f"color: {DEFECT_COLOUR};" if problem else ""
        if style != self.message.native.styleSheet():
            self.message.native.setStyleSheet(style)


def duration(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
