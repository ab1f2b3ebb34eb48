"""Train through the command, and score the test side with the independent score.py.

usage: quality.py [RUN...]      (default: every run)
"""

import csv
import json
import shutil
import sys
from collections import Counter

from common import COMMAND, DATA, SHARED, WORK, fabric, measured


def runs():
    """Name to (training folder, options, test folder, test masks)."""
    frames, tile, casting, bottle = fabric(), DATA / "tile", DATA / "casting", DATA / "bottle"
    on_fabric, on_casting = (frames / "test", frames / "masks/test"), (casting / "test", None)
    paper = ["--preset", "paper", "--backbone", "vgg16"]
    return {
        "fabric-masks": (frames / "train", ["--masks", frames / "masks/train"], *on_fabric),
        "tile-masks": (
            tile / "train",
            ["--masks", tile / "masks/train"],
            tile / "test",
            tile / "masks/test",
        ),
        "bottle-good": (bottle / "train", [], bottle / "test", bottle / "ground_truth"),
        "casting-labels": (casting / "train", [], *on_casting),
        "casting-cnn": (casting / "train", ["--model", "cnn"], *on_casting),
        "casting-paper": (casting / "train", paper, *on_casting),
        "casting-paper-cnn": (casting / "train", [*paper, "--model", "cnn"], *on_casting),
    }


def main(chosen):
    for name, (data, options, test, masks) in runs().items():
        if chosen and name not in chosen:
            continue
        model, results = WORK / f"{name}.fcdd", WORK / name
        _, elapsed, memory = measured(COMMAND, "train", data, "-o", model, *options)
        measured(COMMAND, "predict", model, test, "-o", results, *["--maps"] * bool(masks))
        scored, _, _ = measured(
            sys.executable, SHARED / "tools/score.py", results, test, *[masks] * bool(masks)
        )
        shutil.rmtree(results / "maps", ignore_errors=True)
        with (results / "results.csv").open(encoding="utf-8-sig") as file:
            unfamiliar = Counter(row["verdict"] for row in csv.DictReader(file))["unfamiliar"]
        cost = {"unfamiliar": unfamiliar, "train_s": round(elapsed), "train_gb": round(memory, 2)}
        print(name, json.loads(scored) | cost, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
