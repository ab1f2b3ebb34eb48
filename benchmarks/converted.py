"""The sets as other cameras would give them, with and without the measure that each needs.

usage: converted.py [narrow] [tiny] [soft] [patches] [SET...]
soft needs: pip install elpv-dataset
"""

import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import tifffile
from common import elpv_sides, show
from trials import (
    RUNS,
    compare,
    from_good,
    run_named,
    scored_as,
    tested,
    training_set,
    with_and_without,
)

from napari_fcdd.data.images import read_image
from napari_fcdd.data.masks import read_mask

NARROW = {
    "16 bits, 30,000 + 8 × value": lambda pixels: 30_000 + 8 * pixels.astype(np.uint16),
    "8 bits, value / 8": lambda pixels: (pixels / 8).round().astype(np.uint8),
    "8 bits, 200 + value / 8": lambda pixels: (200 + pixels / 8).round().astype(np.uint8),
}


def narrow(names):
    """The same pictures in a small part of their number type's range."""
    for name, supervision in (run for run in RUNS if run[0] in {"tile", "bottle"} & set(names)):
        for title, convert in NARROW.items():
            with tempfile.TemporaryDirectory() as folder:
                data = converted(training_set(name, supervision), convert, Path(folder))
                models = with_and_without(data, "data.levels._NARROW")
            for which, model in models.items():
                show(f"{name}, {title}, {which} narrowed levels", scored_as(name, model, convert))


def converted(dataset, convert, folder):
    samples = [replace(s, path=folder / f"{n}.tif") for n, s in enumerate(dataset.samples)]
    for old, new in zip(dataset.samples, samples, strict=True):
        tifffile.imwrite(new.path, convert(read_image(old.path).pixels).squeeze())
    return replace(dataset, samples=tuple(samples))


def tiny(names):
    """Castings of 96×96 pixels."""

    def shrunk(pixels):
        return np.array(PIL.Image.fromarray(pixels[..., 0]).resize((96, 96), PIL.Image.LANCZOS))

    for supervision in ("good alone", "labels") * ("casting" in names):
        with tempfile.TemporaryDirectory() as folder:
            data = converted(training_set("casting", supervision), shrunk, Path(folder))
            models = with_and_without(data, "training.survey._TINY_SIDE")
        for which, model in models.items():
            title = f"casting at 96 px, {supervision}, {which} enlarging"
            show(title, scored_as("casting", model, shrunk))


def soft(_):
    """Solar cells as a finer sensor would see them through the same lens."""
    rng, sets = np.random.default_rng(0), elpv_sides()

    def cells(side, value, count):
        for path in [path for path, own in sets[side] if own == value][:count]:
            pixels = np.array(PIL.Image.open(path).resize((900, 900), PIL.Image.LANCZOS))
            yield rng.normal(pixels, 2).round().clip(0, 255).astype(np.uint8)

    models = from_good(cells("train", 0, 50), "training.practice._SHARP_EVERY", 1)
    good, bad = (list(cells("test", value, 100)) for value in (0, 1))
    compare("soft synthetic defects", models, good, {"elpv at 900 px": bad})


def patches(names):
    """Train on pieces of 256 px, and judge whole frames."""
    if "fabric" in names:
        with tempfile.TemporaryDirectory() as folder:
            cut(training_set("fabric", "masks"), 256, Path(folder))
            models = with_and_without(folder, "models.fcdd._PATCH_SIDE")
        for which, model in models.items():
            show(f"fabric, from patches, {which} repeated edges", tested("fabric", model))


def cut(dataset, side, folder):
    """Four pieces of each good image, and one around each defect."""
    rng = np.random.default_rng(0)
    for name in ("good", "bad", "masks"):
        (folder / name).mkdir()
    for n, sample in enumerate(dataset.samples):
        pixels = read_image(sample.path).pixels.squeeze()
        room = np.subtract(pixels.shape[:2], side)
        layers, corners = {"good": pixels}, rng.integers(room, size=(4, 2))
        if sample.label != dataset.good:
            mask = read_mask(sample.mask, pixels.shape[:2])
            layers, spot = {"bad": pixels, "masks": np.uint8(mask)}, rng.choice(np.argwhere(mask))
            corners = [np.clip(spot - rng.integers(side // 4, 3 * side // 4, 2), 0, room)]
        for (k, (y, x)), name in itertools.product(enumerate(corners), layers):
            piece = layers[name][y : y + side, x : x + side]
            tifffile.imwrite(folder / name / f"{n}-{k}.tif", piece)


if __name__ == "__main__":
    run_named(narrow, tiny, soft, patches)
