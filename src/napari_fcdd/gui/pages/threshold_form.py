"""Choosing the threshold: by a rule, a slider, or dragging it across the scores' histogram."""

from typing import Any, get_args

import numpy as np
from magicgui import widgets

from napari_fcdd.evaluation.thresholds import choose_again
from napari_fcdd.gui.controls import form, later, row, text
from napari_fcdd.gui.plot import Plot
from napari_fcdd.gui.workspace import Workspace
from napari_fcdd.header import Calibration, Threshold
from napari_fcdd.recipe import RATE_RULES, RULE_HELP, Rule

_STEPS = 1000
_NAMES = {
    "manual": "set by hand",
    "balanced": "balanced",
    "paper": "the paper's rule",
    "f1": "best F1",
    "youden": "Youden",
    "false-rejects": "reject at most x% good",
    "misses": "miss at most x% defects",
}


class ThresholdForm(widgets.Container):
    """`quick` is the slider alone; this container holds the rule and the plots."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.slider = widgets.Slider(
            max=_STEPS, readout=False, tooltip="A score above this is defective."
        )
        self.number = widgets.LineEdit(tooltip=self.slider.tooltip)
        self.number.max_width = 70
        self.quick = row(widgets.Label(value="Threshold"), self.slider, self.number)
        self.rule = widgets.ComboBox(
            label="Rule",
            choices=[(_NAMES[rule], rule) for rule in ("manual", *get_args(Rule))],
            tooltip=RULE_HELP.replace("--rate", "x"),
        )
        self.rate = widgets.FloatSpinBox(
            label="x (%)", value=2, max=99, step=0.5, tooltip="The share of errors allowed."
        )
        self.histogram, self.matrix = Plot(workspace.viewer, 150), Plot(workspace.viewer, 120)
        self.origin = text()
        super().__init__(
            widgets=[form(self.rule, self.rate), self.histogram, self.matrix, self.origin],
            labels=False,
        )
        self.margins = (0, 0, 0, 0)
        self.quick.visible = False
        self._range = (0.0, 1.0)  # of the slider, in powers of ten

        self.slider.changed.connect(
            lambda at: self._set(10 ** np.interp(at, (0, _STEPS), self._range))
        )
        self.number.native.editingFinished.connect(self._typed)
        self.rule.changed.connect(self._apply_rule)
        self.rate.changed.connect(self._apply_rule)
        self.histogram.on("button_press_event", self._drag)
        self.histogram.on("motion_notify_event", self._drag)
        self._replot = later(self, self._plot, 150)
        workspace.model_changed.connect(self._reset)
        workspace.threshold_changed.connect(self._refresh)

    @property
    def _threshold(self) -> Threshold | None:
        return self._workspace.model.header.threshold if self._workspace.model else None

    @property
    def _scores(self) -> Calibration:
        assert self._workspace.model
        return self._workspace.model.header.calibration

    def confusion(self) -> list[list[int]]:
        """Good and defective images, by whether they pass the current threshold."""
        assert self._threshold
        limit = self._threshold.value
        sides = self._scores.good, self._scores.defective
        return [[sum(s <= limit for s in side), sum(s > limit for s in side)] for side in sides]

    def _set(self, value: float) -> None:
        self._workspace.set_threshold(Threshold(value=float(value)))

    def _typed(self) -> None:
        if self.number.native.isModified():
            try:
                self._set(float(self.number.value.replace(",", ".")))
            except ValueError:
                self._workspace.complain("A threshold is a number from 0 up.")
                self._refresh()

    def _drag(self, event: Any) -> None:
        if event.button and event.xdata is not None:
            self._set(event.xdata)

    def _apply_rule(self) -> None:
        model = self._workspace.model
        if model and self._threshold and self.rule.value != "manual":
            with self._workspace.reporting():
                self._workspace.set_threshold(
                    choose_again(model.header, self.rule.value, self.rate.value)
                )
            self._refresh()

    def _reset(self) -> None:
        self.quick.visible = self.enabled = self._threshold is not None
        self.histogram.visible = self.matrix.visible = False
        self.origin.value = ""
        if self._threshold:
            value = max(self._threshold.value, 1e-9)
            highest = max(
                1.2 * max(self._scores.good + self._scores.defective, default=0), 10 * value
            )
            self._range = np.log10(value / 100), np.log10(highest)
            self._refresh()

    def _refresh(self) -> None:
        threshold = self._threshold
        assert threshold
        with (
            self.slider.changed.blocked(),
            self.rule.changed.blocked(),
            self.rate.changed.blocked(),
        ):
            self.slider.value = round(
                np.interp(np.log10(max(threshold.value, 1e-30)), self._range, (0, _STEPS))
            )
            self.rule.value = threshold.rule
            self.rate.value = self.rate.value if threshold.rate is None else threshold.rate
        self.rate.enabled = threshold.rule in RATE_RULES
        self.number.value = f"{threshold.value:.4g}"
        self._replot()

    def _plot(self) -> None:
        from napari_fcdd.evaluation import figures

        if self._threshold is None or not self._scores.good:
            return
        scores, value, counts = self._scores, self._threshold.value, self.confusion()
        limits = 10 ** self._range[0], 10 ** self._range[1]
        self.histogram.draw(
            lambda axes: figures.histogram(axes, scores.good, scores.defective, value, limits)
        )
        self.matrix.draw(lambda axes: figures.confusion(axes, counts, ["good", "defective"]))
        self.origin.value = "Drag the line. " + (
            "Each score comes from a head that did not train on that image."
            if scores.held_out
            else "These are scores of training images, so new images will do worse."
        )
