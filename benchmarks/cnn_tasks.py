"""The default CNN on tile's six classes, and as a regression on elpv-dataset.

usage: cnn_tasks.py [tile] [tuned] [elpv]      (elpv needs: pip install elpv-dataset)
"""

import importlib.util
import json
import random
import shutil
import sys
from pathlib import Path

from common import COMMAND, DATA, WORK, measured


def run(name, folder, keys, *options, recipe=()):
    _, elapsed, _ = measured(
        COMMAND,
        "train",
        folder / "train",
        "-o",
        WORK / f"{name}.fcdd",
        "--model",
        "cnn",
        *options,
        *recipe,
    )
    printed, _, _ = measured(
        COMMAND, "evaluate", WORK / f"{name}.fcdd", folder / "test", "--json", *options
    )
    figures = json.loads(printed)
    print(
        name,
        {key: round(figures[key], 4) for key in ("images", "unfamiliar", *keys)},
        f"trained in {elapsed:.0f} s",
    )


def tile():
    run("tile-cnn", DATA / "tile", ["balanced_accuracy", "accuracy", "auroc"])


def tuned():
    keys = ["balanced_accuracy", "accuracy", "auroc"]
    run("tile-tuned", DATA / "tile", keys, recipe=["--fine-tune", "--size", 224])


def elpv():
    """The set has no official split; a seeded quarter is the test side."""
    source = Path(importlib.util.find_spec("elpv_dataset").submodule_search_locations[0]) / "data"
    rows = [line.split()[:2] for line in (source / "labels.csv").read_text().splitlines()]
    random.Random(0).shuffle(rows)
    for index, (name, _) in enumerate(rows):
        folder = WORK / "elpv" / ("train" if index % 4 else "test")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / name, folder)
    table = WORK / "elpv/targets.csv"
    table.write_text("\n".join(f"{Path(name).name},{value}" for name, value in rows))
    run("elpv", WORK / "elpv", ["mae", "r2"], "--targets", table)


if __name__ == "__main__":
    for part in (tile, tuned, elpv):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
