"""The fields that say where labelled images are, with their counts per class."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from magicgui import widgets
from superqt.utils import create_worker

from napari_fcdd.data.dataset import open_dataset
from napari_fcdd.data.samples import Dataset
from napari_fcdd.errors import FcddError, UsageError
from napari_fcdd.gui.controls import form, in_dock_words, later, path_field, path_of, text


class DataForm(widgets.Container):
    """`rare` holds the fields that few need, for a page to fold away."""

    def __init__(self, split: str) -> None:
        self._split = split
        self.images = path_field(
            "Images",
            "A folder with one folder per class, such as 'good' and 'bad'; or the good images.",
            hint="class folders, or good images",
        )
        self.defective = path_field(
            "Defective",
            "Only if the defective images are kept elsewhere. 'Images' then holds the good ones.",
            hint="if not among them",
        )
        self.masks = path_field(
            "Masks", "Pictures that mark the defects, named as their images.", hint="optional"
        )
        self.targets = path_field(
            "Values",
            "A CSV of image names and measured values, for a regression.",
            mode="r",
            filter="*.csv *.tsv *.txt",
            hint="optional",
        )
        self.good = widgets.LineEdit(
            label="Good class", tooltip="The good parts' folder, where its name does not tell."
        )
        self.good.native.setPlaceholderText("automatic")
        self.rare = form(self.good, self.targets)
        self.counts = text()
        super().__init__(
            widgets=[form(self.images, self.defective, self.masks), self.counts], labels=False
        )
        self.margins = (0, 0, 0, 0)
        self._recount = later(self, self._count, 300, restart=True)
        for field in (self.images, self.defective, self.masks, self.targets):
            field.line_edit.changed.connect(self._recount)
        self.good.changed.connect(self._recount)

    def point_at(self, project: Path) -> None:
        for field in (self.defective, self.masks, self.targets):
            field.line_edit.value = ""
        self.images.line_edit.value, self.good.value = str(project), ""

    def source(self) -> dict[str, Any]:
        """The arguments that name the data."""
        images, defective = path_of(self.images), path_of(self.defective)
        if images is None:
            raise UsageError("Choose the folder of images first.")
        named = {"masks": path_of(self.masks), "targets": path_of(self.targets)}
        if defective:
            return {"data": {"good": images, "defective": defective}, "good": "good", **named}
        return {"data": images, "good": self.good.value.strip() or None, **named}

    def _count(self) -> None:
        """List the folders on a thread; a network drive can take seconds."""
        if path_of(self.images) is None:
            self.counts.value = ""
            return
        source = self.source()

        def describe() -> str:
            try:
                return _summary(open_dataset(**source, split=self._split))  # type: ignore[arg-type]
            except FcddError as error:
                return str(error)

        def show(summary: str) -> None:
            with suppress(RuntimeError):  # the window has closed meanwhile
                if path_of(self.images) and source == self.source():
                    self.counts.value = in_dock_words(summary)

        create_worker(describe, _start_thread=True, _connect={"returned": show})


def _summary(dataset: Dataset) -> str:
    if dataset.samples[0].target is not None:
        return f"{len(dataset.samples)} images with values"
    parts = [
        f"{name or 'partly painted'}{' (good)' if name == dataset.good != 'good' else ''}: {count}"
        for name, count in dataset.counts.items()
    ]
    if masks := sum(sample.mask is not None for sample in dataset.samples):
        parts.append(f"masks: {masks}")
    return " · ".join(parts) + (
        "" if dataset.good else ". No folder sounds good: name it under More settings."
    )
