"""Inspecting a folder, as the command does."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from magicgui import widgets

from napari_fcdd.data.result import tally_text
from napari_fcdd.errors import UsageError
from napari_fcdd.gui.controls import Page, form, path_field, path_of, row


class BatchForm(widgets.Container):
    """`review` takes the results folder of a finished batch."""

    def __init__(self, page: Page, review: Callable[[Path], None]) -> None:
        self._workspace, self._review = page.workspace, review
        self.folder = path_field("Images", "Every image below this folder is inspected.")
        self.output = path_field("Results", "The tables and the report are written here.")
        self.scheduler = widgets.LineEdit(label="Cluster", tooltip="A Dask scheduler's address.")
        self.scheduler.native.setPlaceholderText("this computer")
        self.maps = widgets.CheckBox(text="Maps", tooltip="Write each heat map as a TIFF.")
        self.overlays = widgets.CheckBox(
            text="Overlays", tooltip="Write each image with its map on it."
        )
        self.watch = widgets.CheckBox(
            text="Keep watching", tooltip="Inspect new files as they arrive, until you press Stop."
        )
        self.run = page.action("Inspect folder", "Judge every image, then review them.", self._run)
        super().__init__(
            widgets=[
                form(self.folder, self.output, self.scheduler),
                row(self.maps, self.overlays, self.watch),
                self.run,
            ],
            labels=False,
        )
        self.margins = (0, 0, 0, 0)

    def _run(self) -> None:
        workspace, folder, output = self._workspace, path_of(self.folder), path_of(self.output)
        if not (folder and output):
            raise UsageError("Choose the folder of images, and one for the results.")

        def done(verdicts: Counter[str]) -> None:
            workspace.say(f"{tally_text(verdicts)}. See {output / 'report.html'}.")
            if verdicts and workspace.threshold is not None:
                self._review(output)

        workspace.runner.submit(
            "inspect_folder",
            done,
            model=workspace.model,
            inputs=folder,
            output=output,
            maps=self.maps.value,
            overlays=self.overlays.value,
            watch=self.watch.value,
            pixel_size=workspace.pixel_size,
            scheduler=self.scheduler.value.strip() or None,
        )
