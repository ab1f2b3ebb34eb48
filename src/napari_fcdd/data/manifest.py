"""A project's main file: its images, their labels and splits, and its model versions."""

import json
import os
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from napari_fcdd.data.area import Area
from napari_fcdd.data.files import read_limited
from napari_fcdd.data.result import DEFECT, GOOD
from napari_fcdd.data.strokes import FIRST_TYPE
from napari_fcdd.errors import InputError, describe

FORMAT = 1
FILE_NAME = "fcdd-project.json"
MOST_TYPES = 250
_SAMPLED = 24  # images that are looked for, to tell where a folder is


def _below(name: str) -> str:
    path = PureWindowsPath(name) if os.name == "nt" else PurePosixPath(name)
    if path.anchor or ".." in path.parts:
        raise ValueError(f"'{name}' leads out of its folder")
    return name


Name = Annotated[str, AfterValidator(_below)]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Folder(_Record):
    """Where images lie: as seen from the project, and in full. Both use ``/``."""

    relative: str | None
    absolute: str

    @classmethod
    def at(cls, path: Path, project: Path) -> Self:
        path, project = path.resolve(), project.resolve()
        relative = Path(os.path.relpath(path, project)) if path.drive == project.drive else None
        return cls(relative=relative and relative.as_posix(), absolute=path.as_posix())


class Entry(_Record):
    """One image. `painted` lists the values in its annotation, commonest first."""

    id: int = Field(ge=1)
    folder: int = Field(ge=0)
    name: Name
    size: int = 0  # of the file, in bytes
    label: str | None = None
    split: Literal["train", "test", "unused"] = "train"
    complete: bool = False
    painted: tuple[int, ...] = ()


class Version(_Record):
    """A model. `threshold` overrides that in its file."""

    number: int = Field(ge=1)
    created: str
    threshold: dict[str, Any] | None = None
    weights: str | None = None  # the file that stood in for the backbone's download


class Manifest(_Record):
    format: int = FORMAT
    types: list[str] = Field([DEFECT], min_length=1, max_length=MOST_TYPES)
    area: Area | None = None
    pixel_size: float | None = Field(None, gt=0)
    model: int | None = None
    versions: list[Version] = []
    shown: int | None = None
    order: str = ""
    last_painted: int | None = None  # the one entry whose `painted` a crash could leave stale
    folders: list[Folder] = []
    images: list[Entry] = []

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for entry in self.images:
            unknown = max(entry.painted, default=0) >= FIRST_TYPE + len(self.types)
            if unknown or entry.folder >= len(self.folders):
                raise ValueError(f"{entry.name} refers to a folder or a type that is not listed")
        if len({entry.id for entry in self.images}) < len(self.images):
            raise ValueError("two images have the same id")
        return self

    def class_of(self, entry: Entry) -> str | None:
        """A painted defect outweighs the label, so undoing the stroke restores that."""
        painted = [self.types[value - FIRST_TYPE] for value in entry.painted if value >= FIRST_TYPE]
        if painted and entry.label not in painted:
            return painted[0]
        return entry.label or (GOOD if entry.complete else None)

    def locate(self, index: int, project: Path) -> Path | None:
        """Where a folder of images is now, if it can be found."""
        folder = self.folders[index]
        places = [Path(folder.absolute)]
        if folder.relative is not None:
            places.insert(0, Path(os.path.normpath(project.resolve() / folder.relative)))
        best = max(places, key=lambda place: self.matches(index, place))
        # Images that were edited count only in the place that they always had.
        unchanged, present = self.matches(index, best)
        return best if unchanged or (present and best == places[-1]) else None

    def matches(self, index: int, place: Path) -> tuple[int, int]:
        """How many of some of a folder's images are at `place` unchanged, and at all."""
        entries = [entry for entry in self.images if entry.folder == index]
        present = [e for e in entries[:: 1 + len(entries) // _SAMPLED] if (place / e.name).exists()]
        return sum(file_size(place / e.name) == e.size for e in present), len(present)


def file_size(path: Path) -> int:
    return 0 if path.is_dir() else path.stat().st_size


def is_project(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file()


def strokes_path(project: Path, entry: Entry) -> Path:
    return project / "annotations" / f"{entry.id:06}.tif"


def read_manifest(project: Path) -> Manifest:
    path = project / FILE_NAME
    if not is_project(project):
        raise InputError(f"{project}: is not a project; it has no {FILE_NAME}")
    try:
        content = json.loads(read_limited(path))
        if content["format"] > FORMAT:
            raise InputError(f"{path}: was made by a newer napari-fcdd; upgrade to open it")
        return Manifest.model_validate(content)
    except (ValidationError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: is damaged ({describe(error)})") from error


def manifest_text(manifest: Manifest) -> str:
    """One image a line, so that the file can be read and compared."""
    head = json.dumps(manifest.model_dump(mode="json", exclude={"images"}), indent=1)
    rows = (entry.model_dump(exclude_defaults=True) for entry in list(manifest.images))
    lines = ",\n".join(f"  {json.dumps(row)}" for row in rows)
    return f'{head[:-2]},\n "images": [\n{lines}\n ]\n}}\n'
