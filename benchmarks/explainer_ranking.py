"""Rank the explainers of an FCDD and of a CNN by their agreement with the test side's masks.

usage: explainer_ranking.py [tile] [fabric]      (default: both)
"""

import sys

from common import COMMAND, DATA, WORK, fabric, measured


def rank(name, folder, fcdd_options, *options):
    models = {"masks": ["--masks", folder / "masks/train"], "cnn": ["--model", "cnn"]}
    for kind, recipe in models.items():
        model = WORK / f"{name}-{kind}.fcdd"
        if not model.exists():
            measured(COMMAND, "train", folder / "train", "-o", model, *recipe)
        own = fcdd_options if kind == "masks" else []
        command = COMMAND, "rank", model, folder / "test", "--masks", folder / "masks/test"
        print(name, measured(*command, *options, *own)[0], flush=True)


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["tile", "fabric"]
    if "tile" in chosen:
        rank("tile", DATA / "tile", [], "--limit", 30)
    if "fabric" in chosen:  # windows that do not overlap cost a quarter
        rank("fabric", fabric(), ["--stride", 64], "--limit", 8, "--no-deletion")
