"""Taking images into a project, with the labels, masks and split that their folders give."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tifffile

from napari_fcdd.data import journal
from napari_fcdd.data.dataset import open_dataset, sounds_good, split_folders
from napari_fcdd.data.files import PathLike, find_images, is_image, list_folder, replacing
from napari_fcdd.data.images import Image, image_shape
from napari_fcdd.data.manifest import Entry
from napari_fcdd.data.masks import read_mask
from napari_fcdd.data.result import DEFECT, GOOD, UNJUDGED
from napari_fcdd.data.samples import Dataset, Sample
from napari_fcdd.errors import InputError, UsageError
from napari_fcdd.project.scores import Score, Scores

if TYPE_CHECKING:
    from napari_fcdd.project.store import Project

_TEST_EVERY = 5


def add(project: Project, images: Any, masks: PathLike | None, good: str | None) -> list[Entry]:
    """Return the entries that are new. Nothing changes unless every mask can be used."""
    project.saver.check()
    found: list[tuple[Path, Sample, str]] = []  # the root, the image and its split
    if isinstance(images, str | os.PathLike) and is_image(Path(images)):
        images = [images]
    if isinstance(images, str | os.PathLike | Mapping):
        for root, dataset, split in _datasets(images, masks, good):
            check_apart(project.folder, root)
            found += [(root, _renamed(sample, dataset), split) for sample in dataset.samples]
    else:
        files = [Path(file).absolute() for file in images]
        if missing := [file for file in files if not file.exists()]:
            raise InputError(f"{missing[0]}: no such file")
        found = [(file.parent.resolve(), Sample(file, file.name), "train") for file in files]

    known = {project.path_of(entry) for entry in project.images}
    new = {
        root / s.name: (root, s, split) for root, s, split in found if root / s.name not in known
    }
    for _, sample, _ in new.values():
        if sample.mask:
            read_mask(sample.mask, image_shape(sample.path))
    first, classes = not project.images, [s.label for _, s, _ in found if s.label not in ("", GOOD)]
    if first and classes and project.manifest.types == [DEFECT]:
        project.type_value(classes[0])
        project.configure(types=project.manifest.types[-1:])  # the folders name the types
    values = {name: project.type_value(name) for name in dict.fromkeys(classes)}

    entries = [project.enter(root, sample.name) for root, sample, _ in new.values()]
    for entry, (_, sample, split) in zip(entries, new.values(), strict=True):
        entry.label, entry.split = sample.label or None, "test" if split == "test" else "train"
    if first and all(split == "any" for *_, split in new.values()):
        _set_test_images_aside(entries)
    project.save()
    for entry, (_, sample, _) in zip(entries, new.values(), strict=True):
        if sample.mask and sample.label in values:
            mask = read_mask(sample.mask, image_shape(sample.path))
            project.paint(entry, mask * np.uint8(values[sample.label]))
            project.flush()
            entry.complete = bool(mask.any())
    project.save()
    return entries


def check_apart(project: Path, images: Path) -> None:
    if project.resolve().is_relative_to(images.resolve()):
        raise UsageError(f"{project}: lies among the images; choose a folder outside {images}")


def add_batch(project: Project, results: Path) -> Scores:
    """Add a results folder's images, and return the scores of those that are new here."""
    project.saver.check()
    known = {project.path_of(entry) for entry in project.images}
    scores = {}
    for row in journal.read_rows(results):
        root = Path(row.path).parents[len(Path(row.image).parts) - 1].resolve()
        if (path := root / row.image) not in known and path.exists():
            scores[project.enter(root, row.image).id] = Score(
                value=None if row.verdict == "error" else row.score,
                problem=row.verdict if row.verdict in UNJUDGED else None,
                reason=row.reason,
                strangeness=row.strangeness,
            )
    project.save()
    return scores


def add_pixels(project: Project, images: Iterable[Image]) -> list[Entry]:
    """Images that have no file of their own are stored in the project."""
    project.saver.check()
    paths = []
    for image in images:
        stem = "".join(c if c.isalnum() or c in " -" else "_" for c in image.name)[:60]
        paths.append(project.folder / "images" / f"{stem} {image.fingerprint()[:8]}.tif")
        colour = image.pixels.shape[2] == 3
        options: dict[str, Any] = {"photometric": "rgb" if colour else "minisblack"}
        if image.pixel_size:
            dots = tuple(1e4 / step for step in image.pixel_size[::-1])
            options |= {"resolution": dots, "resolutionunit": "CENTIMETER"}
        with replacing(paths[-1]) as scratch:
            pixels = image.pixels if colour else image.pixels[..., 0]
            tifffile.imwrite(scratch, pixels, compression="zlib", metadata=None, **options)
    return project.add(paths)


def _datasets(
    data: Any, masks: PathLike | None, good: str | None
) -> list[tuple[Path, Dataset, str]]:
    if isinstance(data, Mapping):
        dataset = open_dataset(
            {k: Path(v).resolve() for k, v in data.items()}, masks=masks, good=good
        )
        parts = {k: [s for s in dataset.samples if s.label == k] for k in data}
        return [_below(Path(data[k]).resolve(), parts[k], dataset.good, "any") for k in data]
    root = Path(data).resolve()
    splits = split_folders(root)
    if not (splits or masks or good or _is_sorted(root)):
        if not (paths := find_images(root)):
            raise InputError(f"{root}: holds no images")
        return [_below(root, [Sample(path, "") for path in paths], None, "any")]
    found = []
    for split in splits or ["train"]:
        dataset = open_dataset(root, masks=masks, good=good, split=split)
        dataset.require_good()
        found.append(
            _below(root, dataset.samples, dataset.good, split if "test" in splits else "any")
        )
    return found


def _is_sorted(root: Path) -> bool:
    """Folders are classes only if one sounds good; otherwise they are lots."""
    inside = list_folder(root)
    if any(map(is_image, inside)):
        return sounds_good(root.name) and not any(path.is_dir() for path in inside)
    return sounds_good(root.name) or any(sounds_good(path.name) for path in inside if path.is_dir())


def _below(
    root: Path, samples: Iterable[Sample], good: str | None, split: str
) -> tuple[Path, Dataset, str]:
    named = (Sample(s.path, s.path.relative_to(root).as_posix(), s.label, s.mask) for s in samples)
    return root, Dataset(tuple(named), good), split


def _renamed(sample: Sample, dataset: Dataset) -> Sample:
    label = GOOD if sample.label == dataset.good else sample.label
    return Sample(sample.path, sample.name, label, sample.mask)


def _set_test_images_aside(entries: list[Entry]) -> None:
    """Every fifth of each class, in an order that has nothing to do with what they show."""
    by_class = defaultdict(list)
    for entry in sorted(entries, key=lambda e: zlib.crc32(os.fsencode(e.name))):
        by_class[entry.label].append(entry)
    for members in by_class.values():
        for entry in members[_TEST_EVERY - 1 :: _TEST_EVERY]:
            entry.split = "test"
