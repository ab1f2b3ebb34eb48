"""Training on the sets, and scoring the models, for the benchmarks of detection."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tifffile
from common import good_folder, scored, show, sides
from sklearn.metrics import roc_auc_score

import napari_fcdd as nf
from napari_fcdd.data.dataset import open_dataset
from napari_fcdd.data.images import read_image
from napari_fcdd.training.judging import Judge

RUNS = [
    *(("fabric", "masks"), ("fabric", "labels"), ("fabric", "good alone")),
    *(("tile", "masks"), ("bottle", "good alone"), ("casting", "labels")),
]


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


def scored_as(name, model, convert):
    def judged(path):
        result = model.predict(convert(read_image(path).pixels))
        return result.score, result.verdict, result.heatmap

    return scored(name, judged)


def rejected(judge, folder):
    return np.mean([judge.result(path).verdict != "good" for path in folder.iterdir()])


def with_and_without(data, limit, off=0):
    """The default, and the same with one measure turned off by its `limit`."""
    model = nf.train(data)
    apart = patch("napari_fcdd.training.synthetic.VERSION", limit)  # in the cache
    with patch(f"napari_fcdd.{limit}", off), apart:
        return {"with": model, "without": nf.train(data)}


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


def run_named(*parts):
    """The parts and the sets that the command line names, or else all."""
    sets = list(dict.fromkeys(name for name, _ in RUNS))
    for part in [part for part in parts if part.__name__ in sys.argv] or parts:
        part([name for name in sets if name in sys.argv] or sets)
