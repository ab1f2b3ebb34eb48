"""Whether every way of running a model gives a batch's verdicts and scores, on the test sides.

usage: agreement.py [SET...]
"""

import csv
import sys
import tempfile
from pathlib import Path
from unittest import mock

import distributed
import onnxruntime
from common import WORK, show, sides, trained

import napari_fcdd as nf
from napari_fcdd.data.images import read_image
from napari_fcdd.models.encoder import Encoder
from napari_fcdd.models.fcdd import Fcdd
from napari_fcdd.training.judging import Judge


def batch(model, test, **options):
    with tempfile.TemporaryDirectory(dir=WORK) as results:
        nf.predict_files(model, test, results, **options)
        with Path(results, "results.csv").open(encoding="utf-8-sig") as file:
            return [(float(row["score"]), row["verdict"] == "good") for row in csv.DictReader(file)]


def ways(model, test, scheduler):
    paths = sorted(test.glob("*/*"))
    nf.export(model, WORK / "model.onnx")
    runtime = onnxruntime.InferenceSession(WORK / "model.onnx")
    yield "ONNX", [runtime.run(["score", "good"], {"image": read_image(p).pixels}) for p in paths]
    cells = max(read_image(paths[0]).shape) // 8
    with (
        mock.patch.object(Fcdd, "block", cells * 2 // 3),
        mock.patch.object(Encoder, "tile", cells // 3 + 8),
    ):
        yield "other tiles", batch(model, test)
    yield "cluster", batch(model, test, scheduler=scheduler)
    yield (
        "cached features",
        [(r.score, r.verdict == "good") for r in map(Judge(model).result, paths)],
    )


if __name__ == "__main__":
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **local) as cluster:
        for name in sys.argv[1:] or ("tile", "casting", "bottle", "fabric"):
            model, test = nf.load(trained(name)), sides(name)[2]
            usual = batch(model, test)
            for way, found in ways(model, test, cluster.scheduler_address):
                pairs = list(zip(usual, found, strict=True))
                gap = max(abs(one[0] - float(other[0])) for one, other in pairs) / model.threshold
                differing = sum(one[1] != bool(other[1]) for one, other in pairs)
                show(
                    f"{name}, {way}",
                    {"other verdicts": differing, "largest gap in thresholds": gap},
                )
