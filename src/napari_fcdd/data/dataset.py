"""Opening DATA: a project, or one folder per class with masks or measured values."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from napari_fcdd.data.files import PathLike, find_images, is_image, list_folder
from napari_fcdd.data.manifest import is_project, read_manifest, strokes_path
from napari_fcdd.data.masks import SPLIT_NAMES, mask_stem, pair_masks
from napari_fcdd.data.result import GOOD
from napari_fcdd.data.samples import Dataset, PaintedSample, Sample
from napari_fcdd.data.strokes import FIRST_TYPE
from napari_fcdd.data.targets import read_targets
from napari_fcdd.errors import InputError, NoMasksError, UsageError

_GOOD_WORDS = {"good", "ok", "okay", "normal", "pass", "passed", "sound", "intact", "healthy"}
_GOOD_WORDS |= {"nominal", "flawless", "accepted", "conforming", "gut", "io"}
_DEFECT_WORDS = r"(defect|defective|anomaly|anomalous|fault|faulty|damage|damaged|crack|flaw)s?"
_NEGATIONS = {"no", "not", "non", "n", "un", "without", "nicht"}
_MASK_FOLDERS = ("masks", "mask", "ground_truth")


Split = Literal["train", "test"]
DataLike = Dataset | PathLike | Mapping[str, PathLike]


def open_dataset(
    data: DataLike,
    *,
    masks: PathLike | None = None,
    targets: PathLike | None = None,
    good: str | None = None,
    split: Split = "train",
    usual: str | None = None,
) -> Dataset:
    """List the images of a project, a folder of classes, or a {class: folder} mapping.

    Of one that holds ``train`` and ``test``, only `split` is taken. Unless `good` names
    the good class, it is the one called `usual`, or else the one that sounds good.
    """
    if isinstance(data, Dataset):
        return data
    mask_folder = Path(masks) if masks else None
    if isinstance(data, Mapping):
        folders = {name: Path(folder) for name, folder in data.items()}
    elif is_project(Path(data)):
        if masks or targets:
            raise UsageError(f"{data}: a project has its annotations; drop --masks and --targets.")
        return _from_project(Path(data), split)
    else:
        root = _enter_split(Path(data), split)
        if targets:
            return _measured(root, Path(targets))
        mask_folder = mask_folder or _own_masks(Path(data)) or _own_masks(root)
        folders = _class_folders(root, mask_folder, good or usual)
    good = good_class(list(folders), good or (usual if usual in folders else None))
    samples = [sample for name, folder in folders.items() for sample in _samples(name, folder)]
    if mask_folder:
        paired = pair_masks([(sample.path, sample.label) for sample in samples], good, mask_folder)
        if masks and not paired and set(folders) != {good}:
            raise NoMasksError(f"{mask_folder}: no mask here has the name of one of the images")
        samples = [replace(sample, mask=paired.get(sample.path)) for sample in samples]
    return Dataset(tuple(samples), good)


def _from_project(project: Path, split: Split) -> Dataset:
    manifest = read_manifest(project)
    places = [manifest.locate(index, project) for index in range(len(manifest.folders))]
    samples: list[Sample] = []
    for entry in manifest.images:
        label = manifest.class_of(entry)
        if entry.split != split or not (label or (entry.painted and split == "train")):
            continue
        if (place := places[entry.folder]) is None:
            was = manifest.folders[entry.folder].absolute
            raise InputError(
                f"{project}: its images are no longer in {was}. "
                "Name their new place in the dock, or with 'napari-fcdd project relocate'."
            )
        mask = strokes_path(project, entry) if entry.painted else None
        # An image called defective with no defect painted still hides one, complete or not.
        complete = label == GOOD or (entry.complete and max([0, *entry.painted]) >= FIRST_TYPE)
        samples.append(
            PaintedSample(place / entry.name, entry.name, label or "", mask, None, complete)
        )
    if not samples:
        raise InputError(f"{project}: none of its {split} images is labelled yet")
    return Dataset(tuple(samples), GOOD, manifest.area, manifest.pixel_size)


def split_folders(root: Path) -> list[Split]:
    """Which of training and test images `root` keeps in folders of their own."""
    names = {name.casefold() for name in _subfolders(root)}
    found: dict[Split, bool] = {
        "train": "train" in names,
        "test": bool(names & {"train", "test"} and names & set(SPLIT_NAMES[1:])),
    }
    return [split for split, present in found.items() if present]


def sounds_good(name: str) -> bool:
    """Whether a folder is named as good parts usually are.

    Examples
    --------
    >>> [sounds_good(name) for name in ("ok_front", "NoDefect", "not_ok", "abnormal")]
    [True, True, False, False]
    """
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    phrase = " ".join(words)
    if re.search(rf"\b(no|non|not|un|without) ?{_DEFECT_WORDS}\b|{_DEFECT_WORDS} ?free", phrase):
        return True
    spoilt = _NEGATIONS | {"bad", "ng", "nok", "fail"}
    return (
        bool(_GOOD_WORDS.intersection(words))
        and not spoilt.intersection(words)
        and not re.search(_DEFECT_WORDS, phrase)
    )


def _subfolders(root: Path) -> dict[str, Path]:
    return {p.name: p for p in list_folder(root) if p.is_dir() and not is_image(p)}


def _enter_split(root: Path, split: str) -> Path:
    folders = {name.casefold(): path for name, path in _subfolders(root).items()}
    if "train" not in folders and "test" not in folders:
        return root
    for name in ["train"] if split == "train" else SPLIT_NAMES[1:]:
        if name in folders:
            return folders[name]
    raise InputError(f"{root}: has no '{split}' folder")


def _own_masks(root: Path) -> Path | None:
    return next((p for n, p in _subfolders(root).items() if n.casefold() in _MASK_FOLDERS), None)


def _class_folders(root: Path, masks: Path | None, good: str | None) -> dict[str, Path]:
    folders = {
        name: path
        for name, path in _subfolders(root).items()
        if name.casefold() not in _MASK_FOLDERS
        and not (masks and path.resolve() == masks.resolve())
    }
    name = root.resolve().name
    # Its folders are lots, not classes, only if the name leaves no doubt.
    all_good = name == good or name.casefold() in _GOOD_WORDS or (sounds_good(name) and not folders)
    if all_good and not any(sounds_good(other) or other == good for other in folders):
        return {name: root}
    if loose := [path for path in list_folder(root) if is_image(path)]:
        raise UsageError(
            f"{loose[0]}: is in no class folder. Sort the images into folders such as 'good' and "
            f"'bad', or use --good '{name}' if all of them are good."
        )
    if not folders:
        raise InputError(f"{root}: holds no images")
    return folders


def good_class(names: list[str], chosen: str | None) -> str | None:
    if chosen:
        matches = [n for n in names if n == chosen] or [
            n for n in names if n.casefold() == chosen.casefold()
        ]
        if not matches:
            raise UsageError(f"--good '{chosen}' is none of the classes: {', '.join(names)}")
        return matches[0]
    matches = [name for name in names if sounds_good(name)]
    if len(matches) > 1:
        raise UsageError(
            f"More than one folder sounds good: {', '.join(matches)}. Put them in one folder, "
            "or name the good one with --good."
        )
    return matches[0] if matches else None


def _samples(label: str, folder: Path) -> list[Sample]:
    paths = find_images(folder)
    stems = {(path.parent, path.stem.casefold()) for path in paths}
    paths = [
        path
        for path in paths
        if mask_stem(path) == path.stem.casefold() or (path.parent, mask_stem(path)) not in stems
    ]
    if not paths:
        raise InputError(f"{folder}: this class holds no images; fill the folder or remove it")
    return [Sample(path, f"{label}/{path.relative_to(folder).as_posix()}", label) for path in paths]


def _measured(root: Path, table: Path) -> Dataset:
    images = find_images(root, [masks.resolve()] if (masks := _own_masks(root)) else [])
    paths = {path.relative_to(root).as_posix(): path for path in images}
    if not paths:
        raise InputError(f"{root}: holds no images")
    values = read_targets(table, paths)
    return Dataset(tuple(Sample(path, name, target=values[name]) for name, path in paths.items()))
