"""The new model against the one before it, and the way back."""

from typing import TYPE_CHECKING

from magicgui import widgets

from napari_fcdd.data.manifest import Entry
from napari_fcdd.gui.controls import fill_table, row, table, text

if TYPE_CHECKING:
    from napari_fcdd.gui.review.page import ReviewPage


class VersionsForm(widgets.Container):
    """`headline` is for the page to show at all times."""

    def __init__(self, page: ReviewPage) -> None:
        self._page = page
        self._listed: list[Entry] = []
        self.headline = text()
        self.versions = widgets.ComboBox(choices=self._choices, tooltip="Use another version.")
        self.roll_back = page.action(
            "Roll back",
            "Use the earlier version again. The newer one is kept.",
            lambda: page.opened().models.roll_back(),
        )
        self.changes = table(110)
        self.changes.tooltip = "Click a row to open the image."
        super().__init__(widgets=[row(self.versions, self.roll_back), self.changes], labels=False)
        self.margins = (0, 0, 0, 0)
        self.versions.native.activated.connect(self._switch)
        self.changes.native.cellClicked.connect(lambda n, _: page.opened().show(self._listed[n]))

    def list_versions(self) -> None:
        self.versions.reset_choices()
        if current := self._page.opened().models.current:
            self.versions.value = current.number

    def refresh(self) -> None:
        review = self._page.opened()
        old, new, change = review.models.earlier, review.models.current, review.scoring.change()
        rows = []
        if not (old and new and change):
            self.headline.value = ""
        elif not change.images:
            self.headline.value = "No labelled test image is new to both this version and the last."
        else:
            self.headline.value = (
                f"v{new.number} against v{old.number} on {change.images} test images: "
                f"{len(change.fixed)} fixed, {len(change.newly_wrong)} newly wrong "
                f"({change.wrong_before} → {change.wrong_now} errors)."
            )
            rows = [("newly wrong", n) for n in change.newly_wrong] + [
                ("fixed", n) for n in change.fixed
            ]
        self.headline.visible = bool(self.headline.value)
        if [number for _, number in rows] != [entry.id for entry in self._listed]:
            by_id = {entry.id: entry for entry in review.project.images}
            self._listed = [by_id[number] for _, number in rows]
            fill_table(
                self.changes, ["change", "image"], [(what, by_id[n].name) for what, n in rows]
            )

    def _choices(self, _: object) -> list[tuple[str, int]]:
        review = self._page.review
        versions = review.models.versions.present[::-1] if review else []
        return [(f"v{v.number}, {v.created}", v.number) for v in versions] or [("No model yet", 0)]

    def _switch(self) -> None:
        models = self._page.opened().models
        with self._page.workspace.reporting():
            for version in models.versions.present:
                if version.number == self.versions.value:
                    models.use(version)
