"""Starting and opening a project, and moving images and labels in and out of it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from magicgui import widgets
from qtpy.QtWidgets import QFileDialog

from napari_fcdd.data.files import is_image
from napari_fcdd.data.images import Image, image_shape
from napari_fcdd.data.manifest import FILE_NAME, is_project
from napari_fcdd.errors import FcddError, UsageError
from napari_fcdd.gui import recent
from napari_fcdd.gui.controls import column, form, path_field, path_of, row, text
from napari_fcdd.gui.viewer.source import FILE, Source
from napari_fcdd.methods import LabelFormat
from napari_fcdd.progress import Listener, Progress
from napari_fcdd.project import intake
from napari_fcdd.project.queue import USUAL
from napari_fcdd.project.store import Project
from napari_fcdd.project.versions import Versions

if TYPE_CHECKING:
    from napari_fcdd.gui.review.page import ReviewPage

Filling = Callable[[Project, Listener], object]


class ProjectForm:
    """`start` shows while no project is open, and `manage` while one is."""

    def __init__(self, page: ReviewPage) -> None:
        self._page, self._workspace = page, page.workspace

        def button(name: str, tooltip: str, act: Callable[[], None]) -> widgets.PushButton:
            return page.action(name, tooltip, act, needs_model=False)

        self.images = path_field(
            "Images", "Unsorted, or one folder per class.", hint="else those open in the viewer"
        )
        self.folder = path_field(
            "Project", "A new folder for labels, strokes and models.", hint="a new or empty folder"
        )
        self.create = button("Start a project", "The images stay where they are.", self._create)
        self.open = button("Open a project…", "Go on where you left off.", self._choose)
        self.last = button("", "Go on where you left off.", self._reopen)
        self.start = column(
            text("Label and paint your images, retrain, and see the model get better."),
            form(self.images, self.folder),
            row(self.create, self.open),
            self.last,
        )
        self.format = widgets.ComboBox(choices=get_args(LabelFormat), tooltip="For the export.")
        self.add_folder = button("Add a folder…", "Refer to more images.", self._add_folder)
        self.add_open = button(
            "Add open images", "Those that are open in the viewer.", self._add_open
        )
        self.import_folder = button(
            "Import labels…", "A folder of masks, or of COCO, LabelMe or YOLO files.", self._import
        )
        self.export = button("Export labels…", "Into a new or empty folder.", self._export)
        self.close = button("Close the project", "Everything is saved already.", page.close_project)
        self.manage = column(
            row(self.add_folder, self.add_open),
            row(self.import_folder, self.export, self.format),
            self.close,
        )
        self.offer_last()

    def offer_last(self) -> None:
        last = recent.recall("project")
        self.last.visible = bool(last and is_project(last))
        self.last.text = f"Reopen {last.name[:30] if last else ''}".replace("&", "&&")

    def open_folder(self, folder: Path) -> None:
        self._page.close_project()
        project = Project(folder)
        while project.lost_folders:
            was = project.manifest.folders[project.lost_folders[0]].absolute
            place = QFileDialog.getExistingDirectory(self._page.native, f"Where is {was} now?")
            if not place:
                project.close()
                raise UsageError(f"The project's images are no longer in {was}.")
            with self._workspace.reporting():
                project.relocate(place)
        self._page.open_project(project)

    def review_batch(self, results: Path) -> None:
        """The batch joins the open project, or else one of its own beside the results."""
        workspace, review = self._workspace, self._page.review
        model = workspace.model
        assert model
        if review and review.project.saver.obstacle:
            return
        folder = review.project.folder if review else results / "review"
        said = workspace.last_said
        self._page.close_project()

        def add(progress: Listener) -> None:
            progress(Progress("Opening the review"))
            with Project(folder) if is_project(folder) else Project.create(folder) as project:
                scores, versions = intake.add_batch(project, results), Versions(project)
                version = versions.of(model) or versions.add(model)
                versions.choose(version, model.header.threshold)
                versions.save_scores(version, versions.scores(version) | scores)

        def show(_: None) -> None:
            self._page.opened().set_order(USUAL)
            workspace.say(said)

        workspace.runner.run_here(add, show, finally_=lambda: self.open_folder(folder))

    def create_in(self, folder: Path, fill: Filling) -> None:
        def make(progress: Listener) -> None:
            progress(Progress("Listing the images"))
            with Project.create(folder) as project:
                try:
                    fill(project, progress)
                except FcddError:
                    if not project.images:  # so that the same folder can be tried again
                        project.flush()
                        (folder / FILE_NAME).unlink()
                    raise

        self._workspace.runner.run_here(make, lambda _: self.open_folder(folder))

    def _create(self) -> None:
        folder, images = path_of(self.folder), path_of(self.images)
        if folder is None:
            raise UsageError("Choose a folder for the project first.")
        if images:
            intake.check_apart(folder, images)
        self.create_in(folder, self._folder_filling(images) if images else self._viewer_filling())

    def _folder_filling(self, images: Path) -> Filling:
        source = self._page.data_like(images)
        return lambda project, progress: project.add(
            source["data"], masks=source.get("masks"), good=source.get("good")
        )

    def _viewer_filling(self) -> Filling:
        review = self._page.review
        own = review.canvas.source.layer if review and review.canvas.source else None
        layers = [layer for layer in self._workspace.overlays.images() if layer is not own]
        if not layers:
            raise UsageError("Choose a folder of images, or open some in the viewer.")

        def fill(project: Project, progress: Listener) -> None:
            files = {layer: file for layer in layers if (file := _file_of(Source(layer, ())))}
            project.add(files.values())

            def planes() -> Iterator[Image]:
                for layer in layers:
                    for source in () if layer in files else Source.planes(layer, colour=False):
                        progress(Progress(f"Storing {layer.name}"))
                        yield source.image(colour=False)

            intake.add_pixels(project, planes())

        return fill

    def _choose(self) -> None:
        if folder := self._page.ask_folder("Open a project"):
            self.open_folder(folder)

    def _reopen(self) -> None:
        if last := recent.recall("project"):
            self.open_folder(last)

    def _add_folder(self) -> None:
        if folder := self._page.ask_folder("Add a folder of images"):
            self._change(self._folder_filling(folder))

    def _add_open(self) -> None:
        self._change(self._viewer_filling())

    def _import(self) -> None:
        from napari_fcdd.project.exchange import import_labels

        if folder := self._page.ask_folder("Import the labels in a folder"):
            self._change(
                lambda project, progress: import_labels(project, folder, progress=progress)
            )

    def _export(self) -> None:
        from napari_fcdd.project.exchange import export_labels

        review, format = self._page.opened(), self.format.value
        if folder := self._page.ask_folder("Export into a new or empty folder"):
            review.canvas.save()
            self._workspace.runner.run_here(
                lambda progress: export_labels(review.project, folder, format, progress=progress),
                self._workspace.say,
            )

    def _change(self, fill: Filling) -> None:
        """The project is closed meanwhile, so that no stroke crosses with the change."""
        project = self._page.opened().project
        project.saver.check()
        folder, runner = project.folder, self._workspace.runner
        self._page.close_project()

        def change(progress: Listener) -> Any:
            progress(Progress("Updating the project"))
            with Project(folder) as reopened:
                return fill(reopened, progress)

        def report(said: Any) -> None:
            self._workspace.say(said if isinstance(said, str) else "Added the images.")

        runner.run_here(change, report, finally_=lambda: self.open_folder(folder))


def _file_of(source: Source) -> Path | None:
    """The layer's file, if that holds just what the layer shows."""
    layer = source.layer
    path = Path(layer.source.path or layer.metadata.get(FILE, ""))
    try:
        plain = (
            layer.ndim == 2 and is_image(path) and sorted(image_shape(path)) == sorted(source.shape)
        )
    except FcddError:
        return None
    return path if plain else None
