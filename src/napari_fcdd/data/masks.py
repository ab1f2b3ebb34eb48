"""Reading mask images, and pairing them with the images that they mark."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fcdd.data.files import find_images
from napari_fcdd.data.formats import decode
from napari_fcdd.errors import InputError

SPLIT_NAMES = ("train", "test", "val", "valid", "validation")
_MOST_LABELS = 64  # below this, values number the defects; from here on they are grey levels


def read_mask(path: Path, shape: tuple[int, int]) -> NDArray[np.bool_]:
    """Return where `path` marks a defect in an image of `shape`."""
    pixels = np.atleast_3d(np.asarray(decode(path, palette=False).pixels))
    if pixels.shape[:2] != shape:
        raise InputError(
            f"{path}: the mask is {pixels.shape[1]}×{pixels.shape[0]}, "
            f"but its image is {shape[1]}×{shape[0]}"
        )
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1]
        if not alpha.all():  # strokes of any colour on transparency
            return _marked(alpha)
    if path.suffix.lower() in (".jpg", ".jpeg"):  # never labels: small values are ringing
        return pixels.max(axis=2) > max(int(pixels.max()) // 2, 16)
    return _marked(pixels.max(axis=2))


def _marked(values: NDArray[Any]) -> NDArray[np.bool_]:
    top = values.max()
    if values.dtype.kind != "f" and (top < _MOST_LABELS or not _has_soft_edges(values)):
        return values > 0
    return values > top / 2


def _has_soft_edges(values: NDArray[Any]) -> bool:
    """Tell a blurred outline from numbered objects, whose every level fills an area."""
    faint = (values > 0) & (values <= values.max() / 2)
    flat = faint[1:, 1:] & (values[1:, 1:] == values[:-1, 1:]) & (values[1:, 1:] == values[1:, :-1])
    return bool(flat.sum() < faint.sum() / 4)


def mask_stem(path: Path) -> str:
    return path.stem.casefold().removesuffix("_mask")


def pair_masks(
    images: Sequence[tuple[Path, str]], good: str | None, folder: Path
) -> dict[Path, Path]:
    """Find each (image, class)'s mask in `folder` by stem; folder names settle namesakes."""
    by_stem = defaultdict(list)
    own = {image.resolve() for image, _ in images}
    for mask in find_images(folder):
        if mask.resolve() not in own:
            by_stem[mask_stem(mask)].append(mask)
    telling = {label.casefold() for _, label in images} | set(SPLIT_NAMES)

    claims = defaultdict(list)
    for image, label in images:
        above = {part.casefold() for part in image.absolute().parent.parts} | {label.casefold()}
        fits = {}
        for mask in by_stem[image.stem.casefold()]:
            parts = {part.casefold() for part in mask.relative_to(folder).parent.parts}
            if not (parts - above) & telling and (label != good or parts <= above):
                fits[mask] = len(parts & above)
        if fits:
            mask = _only_best(fits, f"{image}: has more than one mask")
            claims[mask].append((image, (fits[mask], label != good)))
    return {
        _only_best(dict(claimants), f"{mask}: fits more than one image"): mask
        for mask, claimants in claims.items()
    }


def _only_best(ranks: dict[Path, Any], problem: str) -> Path:
    best = [path for path, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise InputError(
            f"{problem} ({best[0]} and {best[1]}); give the masks the images' folder layout"
        )
    return best[0]
