"""Review: see where the model is wrong, paint the truth, and retrain."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from magicgui import widgets
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QInputDialog

from napari_fcdd.data.result import GOOD
from napari_fcdd.data.strokes import ACCEPTABLE
from napari_fcdd.errors import UsageError
from napari_fcdd.gui import recent
from napari_fcdd.gui.controls import Page, column, folded, holder, later, lead, path_of, row, text
from napari_fcdd.gui.pages.train import TrainPage
from napari_fcdd.gui.review.area_form import AreaForm
from napari_fcdd.gui.review.feature_map import FeatureMap
from napari_fcdd.gui.review.project_form import ProjectForm
from napari_fcdd.gui.review.queue_view import QueueView
from napari_fcdd.gui.review.review import Review
from napari_fcdd.gui.review.versions_form import VersionsForm
from napari_fcdd.gui.review.wording import about_image, about_queue
from napari_fcdd.gui.workspace import Workspace
from napari_fcdd.project.queue import ORDERS
from napari_fcdd.project.store import MARKS, Project

_NEW_TYPE = "a new type…"
_SPLITS = [("training image", "train"), ("test image", "test"), ("unused image", "unused")]
_TOOLS = {"Brush": "paint", "Polygon": "polygon", "Box": "box", "Erase": "erase", "Pan": "pan_zoom"}


class ReviewPage(Page):
    def __init__(self, workspace: Workspace, train: TrainPage) -> None:
        super().__init__(workspace)
        self.review: Review | None = None
        self._train = train
        self.order = widgets.ComboBox(
            choices=list(ORDERS), tooltip="What the queue holds, and in which order."
        )
        self.counts, self.about = text(), text()
        self.queue = QueueView()
        self.previous = self._key(
            "◂", "Shift+N", "The previous image.", lambda: self.opened().step(-1)
        )
        self.next = self._key("Next", "N", "The next image.", lambda: self.opened().step(1))
        self.good = self._key(
            "Good", "G", "Label it good, and go on.", lambda: self._give_label(GOOD)
        )
        self.defective = self._key(
            "Defective", "D", "Label it defective, and go on.", self._label_defective
        )
        self.undo = self._key(
            "↶", "U", "Take back the last labelling.", lambda: self.opened().undo_labelling()
        )
        self.paint_as = widgets.ComboBox(
            choices=self._paints,
            tooltip="A defect type; acceptable, for what only looks like one; or ignore, for what "
            "should count for nothing. Unpainted means unknown until the image is complete.",
        )
        self.tools = {
            name: self.tool(name, "Ctrl+Z takes a stroke back.", partial(self._use, tool))
            for name, tool in _TOOLS.items()
        }
        self.jump = self._key(
            "Jump", "J", "Zoom to the next proposed region.", lambda: self.opened().jump()
        )
        self.accept = self._key(
            "Accept", "A", "Paint the region outlined in white as a defect.", self._accept
        )
        self.reject = self._key(
            "Reject",
            "R",
            "Paint it as acceptable: it is a false alarm.",
            lambda: self.opened().settle_proposal(ACCEPTABLE),
        )
        self.complete = widgets.CheckBox(
            text="Complete (C)", tooltip="Every defect is painted, so the rest is sound."
        )
        self.split = widgets.ComboBox(
            choices=_SPLITS, tooltip="A test image is measured on, and never learnt from."
        )
        self.retrain = self.action(
            "Retrain (T)", "Learn from every label and stroke.", self._retrain, needs_model=False
        )
        self.files, self.area = ProjectForm(self), AreaForm(self)
        self.versions, self.feature_map = VersionsForm(self), FeatureMap(self)
        lead(self.retrain, self.files.create)
        self.previous.max_width = self.undo.max_width = 30
        self.desk = column(
            row(self.order, self.counts),
            holder(self.queue),
            self.about,
            row(self.previous, self.next, self.good, self.defective, self.undo),
            row(widgets.Label(value="Paint as"), self.paint_as, self.complete),
            row(*self.tools.values()),
            row(self.jump, self.accept, self.reject),
            row(self.retrain, self.split),
            self.versions.headline,
            folded("Versions", self.versions),
            folded("Area to inspect", self.area),
            folded("Feature map", self.feature_map),
            folded("Images, import and export", self.files.manage),
        )
        self.desk.visible = False
        self.fill(self.files.start, self.desk)
        for key, button in (
            ("C", self.complete),
            ("T", self.retrain),
            ("PgDown", self.next),
            ("PgUp", self.previous),
        ):
            QShortcut(QKeySequence(key), button.native, button.native.click)

        self._refresh_soon = later(self, self._refresh, 100)
        self.order.native.activated.connect(lambda: self.opened().set_order(self.order.value))
        self.paint_as.native.activated.connect(self._choose_paint)
        self.complete.native.clicked.connect(lambda on: self._change(complete=on))
        self.split.native.activated.connect(lambda: self._change(split=self.split.value))
        workspace.pixel_size_changed.connect(self._keep_pixel_size)
        train.data.images.line_edit.changed.connect(self._suggest_images)

    def opened(self) -> Review:
        if self.review is None:
            raise UsageError("Start or open a project first.")
        return self.review

    def open_project(self, project: Project) -> None:
        review = self.review = Review(self.workspace, project)
        self.files.start.visible, self.desk.visible = False, True
        self.order.value = review.order
        self.paint_as.reset_choices()
        self.paint_as.value = project.manifest.types[0]
        self.queue.attach(review)
        self.workspace.reviewing = True
        if project.manifest.pixel_size:
            self.workspace.set_pixel_size(project.manifest.pixel_size)
        self._keep_pixel_size()
        for signal in (review.changed, review.restacked):
            signal.connect(self._refresh_soon)
        review.moved.connect(self._refresh_image)
        review.moved.connect(self.area.refresh)
        review.models.changed.connect(self.versions.list_versions)
        recent.remember("project", project.folder)
        self.workspace.project_opened.emit(project.folder)
        with self.workspace.reporting():
            review.start()
        self.versions.list_versions()
        if project.saver.obstacle:
            self.workspace.complain(f"{project.saver.obstacle}.")

    def close_project(self) -> None:
        if self.review:
            self.review.close()
            self.workspace.findings.clear()
            self.review, self.workspace.reviewing = None, False
            self.queue.attach(None)
            self.feature_map.forget()
            self.files.offer_last()
            self.files.start.visible, self.desk.visible = True, False

    def data_like(self, images: Path) -> dict[str, Any]:
        """A folder, with the masks and the good class that the Train page names for it."""
        return (
            self._train.data.source()
            if images == path_of(self._train.data.images)
            else {"data": images}
        )

    def defect_type(self) -> str:
        types = self.opened().project.manifest.types
        return self.paint_as.value if self.paint_as.value in types else types[0]

    def _key(
        self, name: str, key: str, tooltip: str, act: Callable[[], None]
    ) -> widgets.PushButton:
        """The key works anywhere in the window, but only while this page is in sight."""
        button = self.tool(
            f"{name} ({key})" if len(name) > 1 else name, f"{tooltip} Key: {key}", act
        )
        QShortcut(QKeySequence(key), button.native, button.native.click)
        return button

    def _paints(self, _: object) -> list[str]:
        return [*(self.review.project.manifest.types if self.review else []), *MARKS, _NEW_TYPE]

    def _choose_paint(self) -> None:
        review, name = self.opened(), self.paint_as.value
        if name == _NEW_TYPE:
            self.paint_as.value = self.defect_type()
            name, agreed = QInputDialog.getText(self.native, "A new type", "The defect's name")
            if not agreed:
                return
        with self.workspace.reporting():
            value = review.project.value_of(name)
            self.paint_as.reset_choices()
            self.paint_as.value = review.project.name_of(value)
            if review.canvas.labels is not None:
                review.canvas.labels.selected_label = value

    def _use(self, tool: str) -> None:
        review = self.opened()
        review.canvas.use_tool(tool, review.project.value_of(self.paint_as.value))

    def _accept(self) -> None:
        self.opened().settle_proposal(self.opened().project.type_value(self.defect_type()))

    def _label_defective(self) -> None:
        review = self.opened()
        own = review.project.class_of(review.shown_entry())
        vague = self.defect_type() == review.project.manifest.types[0]
        self._give_label(own if vague and own and own != GOOD else self.defect_type())

    def _give_label(self, label: str) -> None:
        review = self.opened()
        review.label([review.shown_entry()], label)
        review.step(1)

    def _change(self, **fields: Any) -> None:
        review = self.opened()
        with self.workspace.reporting():
            # An image that cannot be read is never on screen, but must be possible to set aside.
            entry = review.current if "split" in fields and review.current else review.shown_entry()
            review.project.change([entry], **fields)
        self._refresh()

    def _retrain(self) -> None:
        review = self.opened()
        review.canvas.save()
        review.models.retrain(self._train.recipe.settings())

    def _suggest_images(self, typed: str) -> None:
        if self.review is None:
            self.files.images.line_edit.value = typed

    def _keep_pixel_size(self) -> None:
        if self.review and not self.review.project.saver.obstacle:
            self.review.project.configure(pixel_size=self.workspace.pixel_size)

    def _refresh_image(self) -> None:
        review = self.opened()
        self.about.value = about_image(review)
        self.counts.value = about_queue(review)
        if review.current:
            self.complete.value = review.current.complete
            if not self.split.native.view().isVisible():
                self.split.value = review.current.split

    def _refresh(self) -> None:
        if self.review:
            self._refresh_image()
            self.versions.refresh()
            self.retrain.text = f"{'Retrain' if self.workspace.model else 'Train'} (T)"
