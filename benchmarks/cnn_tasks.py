"""The default CNN on tile's six classes, and as a regression on elpv-dataset.

usage: cnn_tasks.py [tile] [tuned] [elpv]      (elpv needs: pip install elpv-dataset)
"""

import json
import shutil
import sys

from common import COMMAND, DATA, WORK, elpv_sides, measured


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
    table, lines = WORK / "elpv/targets.csv", []
    for side, cells in elpv_sides().items():
        (folder := WORK / "elpv" / side).mkdir(parents=True, exist_ok=True)
        for path, value in cells:
            shutil.copy(path, folder)
            lines.append(f"{path.name},{value}")
    table.write_text("\n".join(lines))
    run("elpv", WORK / "elpv", ["mae", "r2"], "--targets", table)


if __name__ == "__main__":
    for part in (tile, tuned, elpv):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
