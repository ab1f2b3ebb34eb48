"""The FCDD's presets on each set, by the independent score.py, beside their peers.

usage: accuracy.py [default] [accurate] [paper] [patchcore] [hard] [cap] [sizes] [boxes]
                   [SET...]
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

import numpy as np
import PIL.Image
from common import good_folder, measured, show, sides, trained
from scipy import ndimage
from trials import (
    RUNS,
    rejected,
    run_named,
    scored_as,
    tested,
    training_set,
    with_and_without,
)

import napari_fcdd as nf
from napari_fcdd.data.images import image_shape
from napari_fcdd.data.masks import read_mask
from napari_fcdd.training.judging import Judge

SEEDS = (0, 1, 2)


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


def without(dataset, dropped):
    return replace(dataset, samples=tuple(s for s in dataset.samples if s not in dropped))


def relit(gain, pixels):
    return (pixels * gain).round().clip(0, 255).astype(np.uint8)


def cap(names):
    """From all good images, ten or five. False-rejects has no cap, and keeps the excess."""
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


def sizes(names):
    """Of the images caught, the regions' area over the mask's, with and without filling."""
    for name in sorted({"fabric", "tile"}.intersection(names)):
        model, (_, _, test, masks) = nf.load(trained(name)), sides(name)
        layout = model.header.layout.model_copy(update={"filled": False})
        plain = replace(model, header=model.header.model_copy(update={"layout": layout}))
        judges = {"filled": Judge(model), "not filled": Judge(plain)}
        for folder in sorted(set(test.iterdir()) - {good_folder(test)}):
            ratios = {key: area_ratio(j, folder.iterdir(), masks) for key, j in judges.items()}
            show(f"{name}, {folder.name}, median area ratio", ratios)


def area_ratio(judge, paths, masks):
    ratios = []
    for path in paths:
        if (result := judge.result(path)).regions:
            mask = read_mask(masks / f"{path.stem}.png", result.geometry.source)
            ratios.append(sum(region.area for region in result.regions) / mask.sum())
    return np.median(ratios)


def boxes(names):
    """Train on a loose box around each defect, and score against the true masks."""
    for name in sorted({"fabric", "tile"}.intersection(names)):
        data, (_, _, test, masks) = training_set(name, "masks"), sides(name)
        with tempfile.TemporaryDirectory() as folder:
            samples = tuple(boxed(s, Path(folder)) if s.mask else s for s in data.samples)
            models = with_and_without(
                replace(data, samples=samples), "training.pools._BOX_RIVALS", 1
            )
        defective = [path for path in test.glob("*/*") if path.parent != good_folder(test)]
        for which, model in models.items():
            area = {"median area ratio": area_ratio(Judge(model), defective, masks)}
            show(f"{name}, boxes, {which} rivals", tested(name, model) | area)


def boxed(sample, folder):
    mask = read_mask(sample.mask, image_shape(sample.path))
    for box in ndimage.find_objects(ndimage.label(ndimage.maximum_filter(mask, 17))[0]):
        mask[box] = True
    PIL.Image.fromarray(mask).save(path := folder / f"{sample.path.stem}.png")
    return replace(sample, mask=path)


if __name__ == "__main__":
    run_named(default, accurate, paper, patchcore, hard, cap, sizes, boxes)
