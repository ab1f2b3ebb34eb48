"""Evaluate: measure the model on labelled images."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from magicgui import widgets

from napari_fcdd.errors import UsageError
from napari_fcdd.gui.controls import Page, fill_table, folded, form, lead, row, table, text
from napari_fcdd.gui.pages.data_form import DataForm
from napari_fcdd.gui.plot import Plot
from napari_fcdd.gui.workspace import Workspace
from napari_fcdd.header import ModelRef

if TYPE_CHECKING:
    from napari_fcdd.evaluation.summary import Evaluation


class EvaluatePage(Page):
    """`training` gives the first page's data and settings, for cross-validation."""

    def __init__(self, workspace: Workspace, training: Callable[[], dict[str, Any]]) -> None:
        super().__init__(workspace)
        self._training = training
        self.evaluation: Evaluation | None = None
        self._evaluated: ModelRef | None = None  # cross-validation has models of its own
        self._plots: dict[str, Any] = {}
        self.data = DataForm("test")
        self.evaluate = self.action(
            "Evaluate", "Judge these images and count the errors.", self._evaluate
        )
        self.report = self.action(
            "Save report…", "Write one HTML page to pass on.", self._report, needs_model=False
        )
        self.folds = widgets.SpinBox(
            label="Folds", value=5, min=2, max=50, tooltip="How many models to train."
        )
        self.group = widgets.LineEdit(
            label="Keep together",
            tooltip="'folder' keeps each lot's folder in one fold; or a regular expression "
            "that finds the part in a file's name.",
        )
        self.cross = self.action(
            "Cross-validate",
            "Use the Train page's images and settings.",
            self._cross_validate,
            needs_model=False,
        )
        lead(self.evaluate)
        self.subject, self.headline = text(), text()
        self.choice = widgets.ComboBox(
            choices=lambda _: list(self._plots), visible=False, tooltip="The plot."
        )
        self.plot = Plot(workspace.viewer, 220)
        self.figures = table(220)
        self.fill(
            text("Point at labelled images that the model has not trained on."),
            self.data,
            row(self.evaluate, self.report),
            self.subject,
            self.headline,
            self.choice,
            self.plot,
            self.figures,
            folded("More settings", self.data.rare),
            folded("Too few images? Cross-validate", form(self.folds, self.group), self.cross),
        )
        self.choice.changed.connect(self._draw)
        workspace.model_changed.connect(self._name_subject)
        workspace.threshold_changed.connect(self._name_subject)
        self._name_subject()

    def _evaluate(self) -> None:
        model = self.workspace.model
        show = partial(self._show, model=model)
        self.workspace.runner.submit("evaluate", show, model=model, **self.data.source())

    def _cross_validate(self) -> None:
        group = self.group.value.strip() or None
        self.workspace.runner.submit(
            "cross_validate", self._show, folds=self.folds.value, group=group, **self._training()
        )

    def _report(self) -> None:
        if self.evaluation is None:
            raise UsageError("Evaluate first.")
        if path := self.ask_save("Save the report", "report.html"):
            self.workspace.runner.submit(
                "report", self.workspace.say_saved, evaluation=self.evaluation, path=path
            )

    def _name_subject(self) -> None:
        """The figures can take minutes, so they outlast a change of model or threshold."""
        then, now = self._evaluated, self.workspace.model
        self.subject.visible = bool(then)
        if then and now:
            at = f", at threshold {limit.value:.4g}" if (limit := then.header.threshold) else ""
            outdated = " That is no longer the current one; evaluate again."
            self.subject.value = f"{then.label}{at}." + outdated * (then.header != now.header)

    def _show(self, evaluation: Evaluation, model: ModelRef | None = None) -> None:
        from napari_fcdd.evaluation import report

        self.evaluation, self._plots, self._evaluated = evaluation, report.plots(evaluation), model
        self._name_subject()
        self.headline.value = "\n".join([*evaluation.headline(), *evaluation.errors[:3]])
        fill_table(self.figures, ["figure", "value"], list(report.table(evaluation).items()))
        self.choice.reset_choices()
        self.choice.visible = True
        self._draw()

    def _draw(self) -> None:
        if self.choice.value in self._plots:
            self.plot.draw(self._plots[self.choice.value])
