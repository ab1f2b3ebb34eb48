"""An open project. Every change is saved by itself, atomically."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ValidationError

from napari_fcdd.data import manifest as records
from napari_fcdd.data.dataset import DataLike
from napari_fcdd.data.files import PathLike, is_image, list_folder, replacing
from napari_fcdd.data.manifest import Entry, Folder, Manifest
from napari_fcdd.data.result import GOOD, UNJUDGED
from napari_fcdd.data.strokes import (
    ACCEPTABLE,
    FIRST_TYPE,
    IGNORE,
    Strokes,
    painted_values,
    read_strokes,
    write_strokes,
)
from napari_fcdd.errors import InputError, UsageError, describe
from napari_fcdd.project import intake
from napari_fcdd.project.saving import Saver

MARKS = {"acceptable": ACCEPTABLE, "ignore": IGNORE}
_OWN_NAMES = ("annotations", "models", "images")


class Project:
    """Open the project in `folder`. If it is open elsewhere, it is read-only here.

    Examples
    --------
    >>> with Project.create("review") as project:  # doctest: +SKIP
    ...     project.add("photos")
    ...     project.label(project.images[:10], "good")
    """

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).absolute()
        records.read_manifest(self.folder)  # no lock file is left in a folder that is no project
        self.saver = Saver(self.folder)
        self.manifest = manifest = records.read_manifest(self.folder)
        self._places = [manifest.locate(i, self.folder) for i in range(len(manifest.folders))]
        self._edited: set[int] = set()
        for index, place in enumerate(self._places):
            if place:
                manifest.folders[index] = Folder.at(place, self.folder)
        for entry in manifest.images:
            path = entry.id == manifest.last_painted and records.strokes_path(self.folder, entry)
            if path and path.exists():
                entry.painted = tuple(painted_values(read_strokes(path)))

    @classmethod
    def create(cls, folder: PathLike) -> Self:
        folder = Path(folder)
        if records.is_project(folder):
            raise UsageError(f"{folder}: is a project already; open it instead")
        present = list_folder(folder) if folder.exists() else []
        if any(is_image(path) or path.name in _OWN_NAMES for path in present):
            raise UsageError(f"{folder}: holds images or models; choose a new or empty folder")
        _write(folder, Manifest())
        return cls(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def flush(self) -> None:
        """Return once every change is on the disk."""
        self.saver.flush()

    def close(self) -> None:
        self.saver.close()

    @property
    def images(self) -> list[Entry]:
        return self.manifest.images

    @property
    def lost_folders(self) -> list[int]:
        """The folders of images that are not where they were; see `relocate`."""
        return [index for index, place in enumerate(self._places) if place is None]

    def path_of(self, entry: Entry) -> Path:
        place = self._places[entry.folder] or Path(self.manifest.folders[entry.folder].absolute)
        return place / entry.name

    def class_of(self, entry: Entry) -> str | None:
        """``good``, a defect type, or None."""
        return self.manifest.class_of(entry)

    def add(
        self,
        images: DataLike | Iterable[PathLike],
        *,
        masks: PathLike | None = None,
        good: str | None = None,
    ) -> list[Entry]:
        """Refer to more images: a folder, sorted into classes or not, or a list of files."""
        return intake.add(self, images, masks, good)

    def enter(self, root: Path, name: str) -> Entry:
        """List one file below `root`, without saving."""
        if root not in self._places:
            self._places.append(root)
            self.manifest.folders.append(Folder.at(root, self.folder))
        entry = Entry(
            id=self.images[-1].id + 1 if self.images else 1,
            folder=self._places.index(root),
            name=name,
            size=records.file_size(root / name),
        )
        self.images.append(entry)
        return entry

    def relocate(self, place: PathLike) -> None:
        """Name the new place of a lost folder of images."""
        place = Path(place).resolve()
        found = [index for index in self.lost_folders if self.manifest.matches(index, place)[0]]
        if not found:
            sought = [e.name for e in self.images if e.folder in self.lost_folders]
            raise InputError(
                f"{place}: does not hold this project's images, such as {sought[0]}"
                if sought
                else f"{self.folder}: no folder of its images is lost"
            )
        for index in found:
            self._places[index] = place
            self.manifest.folders[index] = Folder.at(place, self.folder)
        if not self.saver.obstacle:
            self.save()

    def label(self, entries: Iterable[Entry], label: str | None) -> None:
        """Call images ``good``, a defect type, or nothing."""
        entries = list(entries)
        if self._edited.intersection(entry.id for entry in entries):
            self.flush()
        if label == GOOD and (marked := [e for e in entries if max([0, *e.painted]) >= FIRST_TYPE]):
            raise UsageError(f"{marked[0].name}: has a painted defect; erase it to call it good.")
        if label not in (None, GOOD):
            label = self.name_of(self.type_value(str(label)))
        self.change(entries, label=label)

    def change(self, entries: Iterable[Entry], **fields: Any) -> None:
        """Set images' `split` or `complete`."""
        self.saver.check()
        Entry.model_validate({"id": 1, "folder": 0, "name": ""} | fields, strict=True)
        for entry in entries:
            for name, value in fields.items():
                setattr(entry, name, value)
        self.save()

    def configure(self, **fields: Any) -> None:
        """Set the project's `area` or `pixel_size`."""
        self.saver.check()
        try:
            checked = Manifest.model_validate(fields)
        except ValidationError as error:
            raise UsageError(describe(error)) from error
        for name in fields:
            setattr(self.manifest, name, getattr(checked, name))
        self.save()

    def value_of(self, name: str) -> int:
        """What to paint for ``acceptable``, ``ignore`` or a defect type, which may be new."""
        return MARKS.get(name.strip().casefold()) or self.type_value(name)

    def name_of(self, value: int) -> str:
        return [*MARKS, *self.manifest.types][value - ACCEPTABLE]

    def type_value(self, name: str) -> int:
        types, name = self.manifest.types, " ".join(name.split())
        known = [other.casefold() for other in types]
        if name.casefold() in known:
            return FIRST_TYPE + known.index(name.casefold())
        if name.casefold() in ("", GOOD, *MARKS, *UNJUDGED):
            raise UsageError(f"'{name}' cannot be the name of a defect type.")
        if len(types) == records.MOST_TYPES:
            raise UsageError(f"A project has at most {records.MOST_TYPES} defect types.")
        self.configure(types=[*types, name])
        return FIRST_TYPE + len(types)

    def strokes(self, entry: Entry, shape: tuple[int, int]) -> Strokes:
        """The annotation of an image of `shape`."""
        if entry.id in self._edited:
            self.flush()
        path = records.strokes_path(self.folder, entry)
        exists = entry.painted or path.exists()  # a missing file must not pass for an empty one
        return read_strokes(path, shape) if exists else np.zeros(shape, np.uint8)

    def paint(self, entry: Entry, strokes: Strokes) -> None:
        """Replace an image's annotation. The array is written as it is when its turn comes."""
        self.saver.check()
        if strokes.ndim != 2 or strokes.dtype != np.uint8:
            raise UsageError("An annotation is a 2D array of uint8.")

        def write() -> None:
            if self.manifest.last_painted != entry.id:
                self.manifest.last_painted = entry.id
                self._write_manifest()
            while strokes.max() >= FIRST_TYPE + len(self.manifest.types):  # napari's "new label"
                self.manifest.types.append(f"type {len(self.manifest.types) + 1}")
                self._write_manifest()
            painted = tuple(write_strokes(records.strokes_path(self.folder, entry), strokes))
            if painted != entry.painted:
                entry.painted = painted
                self.save()

        self._edited.add(entry.id)
        self.saver.save(entry.id, write)

    def save(self) -> None:
        self.saver.save("manifest", self._write_manifest)

    def _write_manifest(self) -> None:
        _write(self.folder, self.manifest)


def _write(folder: Path, manifest: Manifest) -> None:
    with replacing(folder / records.FILE_NAME) as scratch:
        scratch.write_text(records.manifest_text(manifest), encoding="ascii")
