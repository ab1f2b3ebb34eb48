"""Compare: train several models on one split, and see which is best."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from magicgui import widgets
from qtpy.QtCore import Qt

from napari_fcdd.data.dataset import split_folders
from napari_fcdd.data.manifest import is_project
from napari_fcdd.errors import UsageError
from napari_fcdd.gui.controls import (
    Page,
    Ticks,
    fill_table,
    form,
    lead,
    path_field,
    path_of,
    row,
    table,
    text,
)
from napari_fcdd.gui.plot import Plot
from napari_fcdd.gui.workspace import Workspace
from napari_fcdd.kinds import KINDS
from napari_fcdd.methods import comma_list

if TYPE_CHECKING:
    from napari_fcdd.evaluation.league import League, Row

_USUAL = ("fcdd", "cnn", "hog-svm", "cnn-svm")


class ComparePage(Page):
    """`training` gives the Train page's images."""

    def __init__(self, workspace: Workspace, training: Callable[[], dict[str, Any]]) -> None:
        super().__init__(workspace)
        self._training = training
        self.league: League | None = None
        self._plots: dict[str, Any] = {}
        self.test = path_field(
            "Test images",
            "Labelled images that no model trains on.",
            hint="else the project's, or 'test'",
        )
        self.kinds = Ticks(3)
        self.kinds.offer({name: name for name in KINDS}, _USUAL)
        for name, box in self.kinds.boxes.items():
            box.tooltip = f"{KINDS[name].about}. It learns from: {KINDS[name].learns}."
        self.more = widgets.LineEdit(label="Also", tooltip="Other backbones, with commas.")
        self.more.native.setPlaceholderText("fcdd:resnet50, cnn:vgg16")
        self.compare = self.action(
            "Compare", "Train and test each.", self._compare, needs_model=False
        )
        self.use = self.action(
            "Use model", "Make the selected row the current model.", self._use, needs_model=False
        )
        self.report = self.action(
            "Save report…", "The table and the plots.", self._report, needs_model=False
        )
        lead(self.compare)
        self.table = table(170)
        self.table.tooltip = "Click a heading to sort."
        self.table.native.verticalHeader().hide()
        self.choice = widgets.ComboBox(
            choices=lambda _: list(self._plots), visible=False, tooltip="The plot."
        )
        self.plot = Plot(workspace.viewer, 240)
        self.fill(
            text("Each ticked model trains on the Train page's images."),
            self.kinds,
            form(self.more, self.test),
            row(self.compare, self.use, self.report),
            self.table,
            self.choice,
            self.plot,
        )
        self.choice.changed.connect(self._draw)

    def _compare(self) -> None:
        source = self._training()
        if source.pop("targets"):
            raise UsageError("Only a CNN predicts values, so there is nothing to compare it with.")
        data, models = source.pop("data"), self.kinds.ticked + comma_list(self.more.value)
        test = path_of(self.test) or data
        if test is data and not _holds_test_images(data):
            raise UsageError("Choose the folder of test images first.")
        self.league = None
        self.workspace.runner.submit(
            "compare_models",
            self._finish,
            self._add,
            train=data,
            test=test,
            models=models,
            **source,
        )

    def _add(self, finished: Row) -> None:
        from napari_fcdd.evaluation.league import League

        self.league = League([*(self.league.rows if self.league else []), finished])
        view = self.table.native
        view.setSortingEnabled(False)
        fill_table(self.table, *self.league.table())
        for line in range(view.rowCount()):
            for item in (view.item(line, place) for place in range(1, view.columnCount())):
                with suppress(ValueError):  # so that figures sort as numbers
                    item.setData(Qt.ItemDataRole.DisplayRole, float(item.text()))
        view.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.DescendingOrder)
        view.setSortingEnabled(True)
        self._plots = self.league.plots()
        self.choice.reset_choices()
        self.choice.visible = bool(self._plots)
        self._draw()

    def _finish(self, league: League) -> None:
        if failed := [f"{other.name}: {other.error}" for other in league.rows if other.error]:
            self.workspace.complain("\n".join(failed))
        else:
            self.workspace.say("Select a row and press Use model to go on with it.")

    def _draw(self) -> None:
        if self.choice.value in self._plots:
            self.plot.draw(self._plots[self.choice.value])

    def _use(self) -> None:
        view = self.table.native
        if self.league is None or view.currentRow() < 0:
            raise UsageError("Click a row of the table first.")
        chosen = next(
            r for r in self.league.rows if r.name == view.item(view.currentRow(), 0).text()
        )
        if chosen.model is None:
            raise UsageError(f"{chosen.name} failed: {chosen.error}")
        self.workspace.adopt(chosen.model)

    def _report(self) -> None:
        if self.league is None:
            raise UsageError("Compare first.")
        if path := self.ask_save("Save the comparison", "comparison.html"):
            self.workspace.runner.submit(
                "league_report", self.workspace.say_saved, league=self.league, path=path
            )


def _holds_test_images(data: Any) -> bool:
    return isinstance(data, Path) and (is_project(data) or "test" in split_folders(data))
