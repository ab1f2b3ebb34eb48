"""Bringing labels in from other tools, and writing them out for them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from scipy import ndimage

from napari_fcdd.data.dataset import sounds_good
from napari_fcdd.data.files import PathLike, find_files, is_image, shortest_names
from napari_fcdd.data.images import image_shape
from napari_fcdd.data.manifest import MOST_TYPES, Entry
from napari_fcdd.data.result import GOOD
from napari_fcdd.data.strokes import FIRST_TYPE, UNPAINTED, Strokes
from napari_fcdd.errors import InputError, UsageError
from napari_fcdd.methods import LabelFormat
from napari_fcdd.progress import Listener, silent, track
from napari_fcdd.project.formats import coco, labelme, pictures, yolo
from napari_fcdd.project.formats.sheet import Drawing, Mark, Sheet
from napari_fcdd.project.store import MARKS, Project

_FORMATS: dict[str, Any] = {"masks": pictures, "coco": coco, "labelme": labelme, "yolo": yolo}
_SNIFFED = 4096  # bytes; LabelMe starts with its version and shapes


def import_labels(
    project: Project,
    source: PathLike,
    format: LabelFormat | None = None,
    *,
    progress: Listener = silent,
) -> str:
    """Paint the labels in `source` wherever nothing is painted yet, and say what was done.

    The project changes only if every label that names one of its images can be used.
    """
    project.saver.check()
    source = Path(source)
    if not source.exists():
        raise InputError(f"{source}: no such file or folder")
    format = format or _guess(source)
    files = find_files(source, ".json") if format == "coco" else [source]
    sheets = [sheet for file in files for sheet in _module(format).read(file)]
    pairs = _pair(project, sheets)
    if not pairs:
        raise InputError(f"{source}: none of its {format} labels names an image of the project")

    shapes, names = {}, set(project.manifest.types)
    for entry, sheet in track(pairs, "Checking the labels", progress):
        shape = shapes[entry.id] = image_shape(project.path_of(entry))
        with _naming(sheet):
            if sheet.shape not in (None, shape):
                raise ValueError(f"it is for {sheet.shape} pixels, but {entry.name} has {shape}")
            names |= {mark.name for mark in sheet.marks(shape)}
    if len(names) > MOST_TYPES:
        raise InputError(f"{source}: has more than {MOST_TYPES} types of defect")

    for entry, sheet in track(pairs, "Importing", progress):
        own = project.strokes(entry, shapes[entry.id])
        drawn = np.zeros_like(own)
        for mark in sheet.marks(shapes[entry.id]):
            drawn[mark.window][mark.mask] = _value(project, entry, mark.name)
        if drawn.any():
            project.paint(entry, np.where(own == UNPAINTED, drawn, own))
            project.flush()
        # An empty sheet does not overrule a user who called the image defective.
        if sheet.complete and (drawn.max() >= FIRST_TYPE or entry.label in (None, GOOD)):
            entry.complete = True
    project.save()
    unmatched = len(sheets) - len(pairs)
    return f"Imported the labels of {len(pairs)} image(s)." + (
        f" {unmatched} more name no image of the project." * bool(unmatched)
    )


def export_labels(
    project: Project, folder: PathLike, format: LabelFormat, *, progress: Listener = silent
) -> str:
    """Write the good and the painted images' labels into a new folder, and say what was done."""
    folder, module = Path(folder), _module(format)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder}: choose a new or empty folder, so that nothing is overwritten")
    project.flush()
    with_marks = format in ("coco", "labelme")  # the others know only defects
    least = 1 if with_marks else FIRST_TYPE
    names = dict(enumerate(project.manifest.types, FIRST_TYPE))
    names |= {value: name for name, value in MARKS.items() if with_marks}
    chosen = {
        project.path_of(entry): entry
        for entry in project.images
        if project.class_of(entry) == GOOD or max([0, *entry.painted]) >= least
    }
    if not chosen:
        raise UsageError("No image is painted or labelled good yet, so there is nothing to export.")
    named = shortest_names({path: len(Path(entry.name).parts) for path, entry in chosen.items()})
    stems = Counter(str(PurePosixPath(name).with_suffix("")).casefold() for name in named)
    if format != "coco" and stems.most_common(1)[0][1] > 1:
        raise UsageError(f"Two images are called {stems.most_common(1)[0][0]}; export as COCO.")

    def drawings() -> Iterator[Drawing]:
        for name, path in track(list(named.items()), "Exporting", progress):
            entry, shape = chosen[path], image_shape(path)
            marks = list(_objects(project.strokes(entry, shape), entry, names))
            yield Drawing(name, path, shape, marks, _is_complete(project, entry))

    module.write(folder, drawings(), list(names.values()))
    open_ended = sum(not _is_complete(project, entry) for entry in chosen.values())
    return f"Wrote the labels of {len(chosen)} image(s) to {folder}." + (
        f" {open_ended} are not marked complete, so may hold more defects." * bool(open_ended)
    )


def _module(format: str) -> Any:
    if format not in _FORMATS:
        raise UsageError(f"The format is one of {', '.join(_FORMATS)}.")
    return _FORMATS[format]


def _guess(source: Path) -> LabelFormat:
    if documents := find_files(source, ".json"):
        with documents[0].open("rb") as file:
            return "labelme" if b'"shapes"' in file.read(_SNIFFED).replace(b"\0", b"") else "coco"
    texts = [file for file in find_files(source, ".txt") if "readme" not in file.name.casefold()]
    return "yolo" if texts and not is_image(source) else "masks"


@contextmanager
def _naming(sheet: Sheet) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, IndexError, OverflowError, RuntimeError) as error:
        raise InputError(f"{sheet.file}: {error}") from error


def _value(project: Project, entry: Entry, name: str) -> int:
    if not name.strip():
        return FIRST_TYPE if entry.label in (None, GOOD) else project.type_value(str(entry.label))
    if name.strip().casefold() in ("error", "unfamiliar"):
        return project.type_value(f"{name} defect")
    return project.value_of("acceptable" if sounds_good(name) else name)


def _is_complete(project: Project, entry: Entry) -> bool:
    return entry.complete or project.class_of(entry) == GOOD


def _pair(project: Project, sheets: list[Sheet]) -> list[tuple[Entry, Sheet]]:
    """By stem; the folders above settle namesakes. A name is only compared, never opened."""
    by_stem = defaultdict(list)
    for entry in project.images:
        path = PurePosixPath(project.path_of(entry).as_posix().casefold())
        by_stem[path.stem].append((entry, path))
    folders = {p.casefold() for entry in project.images for p in Path(entry.name).parent.parts}
    claims = defaultdict(list)
    for sheet in sheets:
        named = PurePosixPath(sheet.image.replace("\\", "/").casefold())
        ranked = [
            ((_shared_tail(named.parent, path.parent), named.name == path.name), entry)
            for entry, path in by_stem.get(named.stem, ())
            if named.parent.name not in folders or named.parent.name in path.parts
        ]
        if ranked:
            rank, entry = _best(ranked, f"{sheet.file}: {named.name} fits more than one image")
            claims[entry.id].append((rank, (entry, sheet)))
    return [
        _best(found, f"{found[0][1][0].name}: has more than one set of labels")[1]
        for found in claims.values()
    ]


def _shared_tail(a: PurePosixPath, b: PurePosixPath) -> int:
    pairs = zip(a.parts[::-1], b.parts[::-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _best(ranked: list[tuple[Any, Any]], problem: str) -> tuple[Any, Any]:
    best, *others = sorted(ranked, key=lambda pair: pair[0], reverse=True)
    if others and others[0][0] == best[0]:
        raise InputError(f"{problem}; give the labels the images' folder layout")
    return best


def _objects(strokes: Strokes, entry: Entry, names: dict[int, str]) -> Iterator[Mark]:
    for value in sorted(names.keys() & entry.painted):
        labels, _ = ndimage.label(strokes == value, np.ones((3, 3)))
        for number, window in enumerate(ndimage.find_objects(labels), 1):
            yield Mark(names[value], window, labels[window] == number)
