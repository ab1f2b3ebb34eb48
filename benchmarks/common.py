"""What the benchmarks share: the data, the paper's network in plain PyTorch, and timing."""

import csv
import importlib.util
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHARED = Path(os.environ.get("FCDD_SHARED", Path(__file__).resolve().parents[2] / "shared"))
DATA = SHARED / "data"
WORK = Path(os.environ.get("FCDD_WORK", Path(tempfile.gettempdir()) / "fcdd-benchmarks"))
COMMAND = Path(sys.executable).with_name("napari-fcdd")


def fabric():
    """The folder of 2590×1942 frames, stacked from the strips on first use."""
    if not (WORK / "fabric").exists():
        subprocess.run(
            [sys.executable, SHARED / "tools/make_frames.py", WORK / "fabric"], check=True
        )
    return WORK / "fabric"


def elpv_sides():
    """Each cell's file and defect probability. With no official split, a quarter is for testing."""
    source = Path(importlib.util.find_spec("elpv_dataset").submodule_search_locations[0]) / "data"
    rows = [line.split() for line in (source / "labels.csv").read_text().splitlines()]
    cells = [(source / name, float(value)) for name, value, _ in rows]
    random.Random(0).shuffle(cells)
    return {"train": [cell for n, cell in enumerate(cells) if n % 4], "test": cells[::4]}


def measured(*command):
    """Run a command; return its output, its seconds and its peak memory in GB."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    return output, time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def seconds(job, repeats=1):
    """The median time of `job`."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def plain_paper_network():
    """VGG19 to relu4_4, frozen, and the paper's head. Speed does not depend on the weights."""
    import torchvision
    from torch import nn

    encoder = torchvision.models.vgg19().features[:27].requires_grad_(False)
    head = nn.Sequential(
        *(nn.Conv2d(512, 512, 3, padding=1), nn.BatchNorm2d(512), nn.ReLU()),
        *(nn.Conv2d(512, 512, 3, padding=1), nn.BatchNorm2d(512), nn.ReLU()),
        nn.Conv2d(512, 1, 1),
    )
    return nn.Sequential(encoder, head)


def sides(name):
    """A set's training folder and masks, and its test folder and masks."""
    root = fabric() if name == "fabric" else DATA / name
    masks = {"bottle": (None, root / "ground_truth"), "casting": (None, None)}
    training, test = masks.get(name, (root / "masks/train", root / "masks/test"))
    return root / "train", training, root / "test", test


def trained(name, preset="default"):
    """A set's model, trained on first use."""
    path, (data, masks, _, _) = WORK / f"{name}-{preset}.fcdd", sides(name)
    if not path.exists():
        options = "--preset", preset, *["--masks", masks] * bool(masks)
        measured(COMMAND, "train", data, "-o", path, *options)
    return path


def good_folder(folder):
    return next(path for path in folder.iterdir() if path.name in ("good", "ok_front"))


def scored(name, judge):
    """Put each test image's (score, verdict, map) through the independent score.py."""
    import tifffile

    _, _, test, masks = sides(name)
    with tempfile.TemporaryDirectory(dir=WORK) as results:
        with Path(results, "results.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["image", "score", "verdict"])
            for path in sorted(test.glob("*/*")):
                image, (score, verdict, heat) = path.relative_to(test).as_posix(), judge(path)
                table.writerow([image, score, verdict])
                if masks:
                    (map_file := Path(results, f"maps/{image}.tif")).parent.mkdir(
                        parents=True, exist_ok=True
                    )
                    tifffile.imwrite(map_file, heat)
        command = sys.executable, SHARED / "tools/score.py", results, test, *[masks] * bool(masks)
        return json.loads(measured(*command)[0])


def show(title, figures):
    cells = (f"{key} {value:.4g}" for key, value in figures.items() if value is not None)
    print(f"{title}: {', '.join(cells)}", flush=True)
