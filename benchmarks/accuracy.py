"""The FCDD's presets on each set, by the independent score.py, beside their peers.

usage: accuracy.py [default] [accurate] [paper] [patchcore] [hard] [cap] [narrow] [patches]
                   [tiny] [soft] [sizes] [SET...]
Without arguments it runs all. soft needs: pip install elpv-dataset
"""

import itertools
import json
import random
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import PIL.Image
import tifffile
from common import elpv_sides, good_folder, measured, scored, show, sides, trained
from sklearn.metrics import roc_auc_score

import napari_fcdd as nf
from napari_fcdd.data.dataset import open_dataset
from napari_fcdd.data.images import read_image
from napari_fcdd.data.masks import read_mask
from napari_fcdd.training.judging import Judge

SEEDS = (0, 1, 2)
RUNS = [
    *(("fabric", "masks"), ("fabric", "labels"), ("fabric", "good alone")),
    *(("tile", "masks"), ("bottle", "good alone"), ("casting", "labels")),
]

NARROW = {
    "16 bits, 30,000 + 8 × value": lambda pixels: 30_000 + 8 * pixels.astype(np.uint16),
    "8 bits, value / 8": lambda pixels: (pixels / 8).round().astype(np.uint8),
    "8 bits, 200 + value / 8": lambda pixels: (200 + pixels / 8).round().astype(np.uint8),
}


def training_set(name, supervision):
    data, masks, _, _ = sides(name)
    if supervision == "good alone":
        return open_dataset(good_folder(data))
    return open_dataset(data, masks=masks if supervision == "masks" else None)


def tested(name, model, for_rate=None):
    """From cached features; speed.py checks that these score as a fresh prediction does."""
    judge, good = Judge(model), good_folder(sides(name)[2])
    strict, results = (for_rate or model).with_threshold("false-rejects", rate=5), {}

    def judged(path):
        result = judge.result(path)
        results[path] = replace(result)  # a copy, which will not hold the rendered map
        return result.score, result.verdict, result.heatmap

    def share(threshold):
        return np.mean([results[path].at(threshold).verdict != "good" for path in good.iterdir()])

    return scored(name, judged) | {
        "good rejected": share(model.threshold),
        "under the 5% rule": rejected(Judge(strict), good) if for_rate else share(strict.threshold),
    }


def default(names, preset="default"):
    for name, supervision in (run for run in RUNS if run[0] in names):
        data = training_set(name, supervision)
        runs = [tested(name, nf.train(data, preset=preset, seed=seed)) for seed in SEEDS]
        means = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
        show(f"{name}, {supervision}, {preset}", means)
        show("  range", {key: np.ptp([run[key] for run in runs]) for key in runs[0]})


def accurate(names):
    default(names, "accurate")


def paper(names):
    for name in names:
        models = (
            nf.train(sides(name)[0], preset="paper", backbone="vgg16", rule=rule)
            for rule in ("paper", "false-rejects")
        )
        show(f"{name}, paper preset with VGG16", tested(name, *models))


def patchcore(names):
    for name in names:
        printed, _, _ = measured(sys.executable, Path(__file__).with_name("patchcore.py"), name)
        show(f"{name}, PatchCore", json.loads(printed.splitlines()[-1]))


def hard(names):
    """Five defective images, a type left out, and other light."""
    for name in {"fabric", "tile"}.intersection(names):
        dataset = training_set(name, "masks")
        bad = [sample for sample in dataset.samples if sample.label != dataset.good]
        dropped = set(bad) - set(random.Random(0).sample(bad, 5))
        show(f"{name}, 5 defective images", tested(name, nf.train(without(dataset, dropped))))
    if "tile" in names:
        dataset, test = training_set("tile", "masks"), sides("tile")[2]
        whole = Judge(nf.load(trained("tile")))
        for kind in list(dataset.counts)[1:]:
            model = nf.train(without(dataset, {s for s in dataset.samples if s.label == kind}))
            judges = {"caught when left out": Judge(model), "when trained on": whole}
            show(f"tile, {kind}", {key: rejected(j, test / kind) for key, j in judges.items()})
    for name in names:
        model = nf.load(trained(name))
        for gain in (0.85, 1.15):
            show(f"{name}, light × {gain}", scored_as(name, model, partial(relit, gain)))


def cap(names):
    """From all good images, ten or five. Without its cap, the balanced rule is false-rejects."""
    for name, count in itertools.product(names, (None, 10, 5)):
        data, test = training_set(name, "good alone"), sides(name)[2]
        if count:
            data = replace(data, samples=tuple(random.Random(0).sample(data.samples, count)))
        model = nf.train(data)
        judge, good = Judge(model), good_folder(test)
        results = {path: judge.result(path) for path in test.glob("*/*")}
        for rule in ("balanced", "false-rejects"):
            threshold, flagged = model.with_threshold(rule).threshold, defaultdict(list)
            for path, result in results.items():
                side = "good rejected" if path.parent == good else "defects caught"
                flagged[side].append(result.at(threshold).verdict != "good")
            shares = {key: np.mean(flags) for key, flags in flagged.items()}
            show(f"{name}, {len(data.samples)} good images alone, {rule}", shares)


def narrow(names):
    """The same pictures in a small part of their number type's range."""
    for name, supervision in (run for run in RUNS if run[0] in {"tile", "bottle"} & set(names)):
        for title, convert in NARROW.items():
            with tempfile.TemporaryDirectory() as folder:
                data = converted(training_set(name, supervision), convert, Path(folder))
                models = with_and_without(data, "data.levels._NARROW")
            for which, model in models.items():
                show(f"{name}, {title}, {which} narrowed levels", scored_as(name, model, convert))


def with_and_without(data, limit, off=0):
    """The default, and the same with one measure turned off by its `limit`."""
    model = nf.train(data)
    apart = patch("napari_fcdd.training.synthetic.VERSION", limit)  # in the cache
    with patch(f"napari_fcdd.{limit}", off), apart:
        return {"with": model, "without": nf.train(data)}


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


def from_good(pictures, limit, off):
    with tempfile.TemporaryDirectory() as folder:
        for n, pixels in enumerate(pictures):
            tifffile.imwrite(Path(folder, f"{n}.tif"), pixels)
        return with_and_without({"good": folder}, limit, off)


def compare(measure, models, good, defective):
    """Each model on the `good` pictures and on each kind of `defective` ones."""
    for which, model in models.items():
        sound = [model.predict(pixels) for pixels in good]
        for kind, pictures in defective.items():
            bad = [model.predict(pixels) for pixels in pictures]
            scores = [result.score for result in sound + bad]
            figures = {"auroc": roc_auc_score([0] * len(sound) + [1] * len(bad), scores)}
            for key, results in {"defects caught": bad, "good rejected": sound}.items():
                figures[key] = np.mean([result.verdict != "good" for result in results])
            show(f"{kind}, {which} {measure}", figures)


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


def scored_as(name, model, convert):
    def judged(path):
        result = model.predict(convert(read_image(path).pixels))
        return result.score, result.verdict, result.heatmap

    return scored(name, judged)


def relit(gain, pixels):
    return (pixels * gain).round().clip(0, 255).astype(np.uint8)


def sizes(names):
    """Of the images caught, the regions' area over the mask's, with and without filling."""
    for name in sorted({"fabric", "tile"}.intersection(names)):
        model, (_, _, test, masks) = nf.load(trained(name)), sides(name)
        layout = model.header.layout.model_copy(update={"filled": False})
        plain = replace(model, header=model.header.model_copy(update={"layout": layout}))
        judges = {"filled": Judge(model), "not filled": Judge(plain)}
        for folder in sorted(set(test.iterdir()) - {good_folder(test)}):
            ratios = {key: area_ratio(judge, folder, masks) for key, judge in judges.items()}
            show(f"{name}, {folder.name}, median area ratio", ratios)


def area_ratio(judge, folder, masks):
    ratios = []
    for path in folder.iterdir():
        if (result := judge.result(path)).regions:
            mask = read_mask(masks / f"{path.stem}.png", result.geometry.source)
            ratios.append(sum(region.area for region in result.regions) / mask.sum())
    return np.median(ratios)


def without(dataset, dropped):
    return replace(dataset, samples=tuple(s for s in dataset.samples if s not in dropped))


def rejected(judge, folder):
    return np.mean([judge.result(path).verdict != "good" for path in folder.iterdir()])


if __name__ == "__main__":
    every = default, accurate, paper, patchcore, hard, cap, narrow, patches, tiny, soft, sizes
    parts = {part.__name__: part for part in every}
    sets = list(dict.fromkeys(name for name, _ in RUNS))
    for part in [name for name in parts if name in sys.argv] or parts:
        parts[part]([name for name in sets if name in sys.argv] or sets)
