"""Speed and scale, each beside its peer. At the default precision, and in float32 alone.

usage: speed.py [frame] [casting] [accurate] [huge] [tenfold] [window] [start] [agreement]
With no part named, all run. The part 'casting' needs anomalib, and 'window' a screen.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
from common import COMMAND, WORK, measured, seconds, show, sides, trained
from window import Window

HERE = Path(__file__).parent
HUGE_SIDE = 20_000
TURNS = 3


def script(name, *arguments):
    printed, _, memory = measured(sys.executable, HERE / name, *arguments)
    return json.loads(printed.splitlines()[-1]) | {"gb": memory}


def precisions():
    code = "from napari_fcdd.models.device import *\n"
    code += "print('int8' * uses_int8(), 'bf16' * uses_bf16())"
    if faster := measured(sys.executable, "-c", code)[0].split():
        yield " and ".join(faster)
    with mock.patch.dict(os.environ, NAPARI_FCDD_PRECISION="float32"):
        yield "float32"


def cold_training(data, model):
    with (
        tempfile.TemporaryDirectory(dir=WORK) as cache,
        mock.patch.dict(os.environ, NAPARI_FCDD_CACHE=cache),
    ):
        return measured(COMMAND, "train", data, "-o", model)[1:]


def predicting(model, inputs, *options):
    with tempfile.TemporaryDirectory(dir=WORK) as results:
        return measured(COMMAND, "predict", model, *inputs, "-o", results, *options)[1:]


def per_image(model, paths, *options):
    """Without the start-up, which a batch of one image shows."""
    one, all_ = (predicting(model, some, *options)[0] for some in (paths[:1], paths))
    return (all_ - one) / (len(paths) - 1)


def frame():
    """In turns, since a shared machine's speed drifts; each figure is the median of its turns."""
    trained("fabric")
    turns = defaultdict(list)
    for _ in range(TURNS):
        for side in ("paper", "own"):
            turns[side].append(script("frame.py", side))
        for name in precisions():
            turns[name].append(script("frame.py", "ours"))
    medians = {
        name: {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        for name, runs in turns.items()
    }
    paper, own = medians.pop("paper"), medians.pop("own")
    show("plain PyTorch, the paper's network", paper)
    show("plain PyTorch, our network", own)
    for name, ours in medians.items():
        ratios = {"× paper": paper["s"] / ours["s"], "× own": own["s"] / ours["s"]}
        show(
            f"ours, {name}",
            ours | ratios | {"× matrix time": ours["s"] * ours["gflop/s"] / own["gflop"]},
        )


def casting():
    peer, (data, _, test, _) = script("patchcore.py", "casting"), sides("casting")
    show("PatchCore", peer)
    for name in precisions():
        elapsed, memory = cold_training(data, WORK / "casting.fcdd")
        image = per_image(WORK / "casting.fcdd", sorted(test.glob("*/*")))
        ratios = {"× training": peer["train_s"] / elapsed, "× image": peer["image_s"] / image}
        show(f"ours, {name}", {"train_s": elapsed, "train_gb": memory, "image_s": image} | ratios)


def accurate():
    """The accurate preset beside the default, through the command."""
    for name, every in (("tile", 5), ("casting", 5), ("fabric", 6)):
        paths = sorted(sides(name)[2].glob("*/*"))[::every]
        times = {p: per_image(trained(name, p), paths) for p in ("default", "accurate")}
        show(f"{name}, s an image", times | {"× default": times["accurate"] / times["default"]})


def huge_file():
    """Fabric's frames side by side, as a tiled TIFF."""
    import PIL.Image
    import tifffile

    path = WORK / "huge.tif"
    if not path.exists():
        frames = [
            np.asarray(PIL.Image.open(p).convert("L"))
            for p in sorted(sides("fabric")[2].glob("*/*"))
        ]
        rows = [
            np.hstack([frames[(8 * row + n) % len(frames)] for n in range(8)]) for row in range(11)
        ]
        tifffile.imwrite(
            path, np.vstack(rows)[:HUGE_SIDE, :HUGE_SIDE], tile=(512, 512), compression="zlib"
        )
    return path


def huge():
    model, path = trained("fabric"), huge_file()
    # About as many pixels, before and after, since a shared machine's speed drifts.
    frames = sorted(sides("fabric")[2].glob("*/*"))
    before = per_image(model, frames[::2], "--maps")
    elapsed, memory = predicting(model, [path], "--maps")
    usual = (before + per_image(model, frames[1::2], "--maps")) / 2
    start_up = predicting(model, frames[:1], "--maps")[0] - usual
    ratio = (elapsed - start_up) / HUGE_SIDE**2 / (usual / (2590 * 1942))
    figures = {"s": elapsed, "gb": memory, "start-up": start_up, "s a frame": usual}
    show("20,000×20,000", figures | {"× a frame's time per pixel": ratio})


def casting_tenth():
    data, few = sides("casting")[0], WORK / "casting-tenth"
    shutil.rmtree(few, ignore_errors=True)
    for path in sorted(data.glob("*/*"))[::10]:
        (few / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, few / path.parent.name)
    return few


def tenfold():
    data, few = sides("casting")[0], casting_tenth()
    jobs = {
        "training": lambda folder: cold_training(folder, WORK / "casting.fcdd"),
        "prediction": lambda folder: predicting(WORK / "casting.fcdd", [folder]),
    }
    for name, job in jobs.items():
        (short, small), (long, large) = job(few), job(data)
        show(
            f"{name}, 80 to 800 images",
            {"s": long, "× time": long / short, "gb": small, "then gb": large},
        )


def window():
    data, masks, test, _ = sides("fabric")
    with Window() as ui, tempfile.TemporaryDirectory(dir=WORK) as results:
        steps, runner = ui.steps, ui.steps.workspace.runner
        ui.viewer.open(min((test / "bad").iterdir()))
        model = trained("fabric")
        ui.wait(at_least=3)
        ui.forget_pauses()
        steps.workspace.open_model(model)
        ui.wait(lambda: steps.inspect.result, at_least=2)
        ui.wait(at_least=1)
        show("opening a model, and the first map", ui.pauses())
        steps.train.data.images.value, steps.train.data.masks.value = data, masks
        steps.evaluate.data.images.value = steps.inspect.batch.folder.value = (
            steps.compare.test.value
        ) = test
        steps.inspect.batch.output.value = results
        buttons = {
            "inspect": steps.inspect.inspect,
            "train": steps.train.train,
            "batch": steps.inspect.batch.run,
            "evaluate": steps.evaluate.evaluate,
            "compare": steps.compare.compare,
            "explain": steps.explain.compare,
        }
        for name, button in buttons.items():
            ui.wait(lambda: runner.free, at_least=1)
            ui.forget_pauses()
            button.native.click()
            ui.wait(at_least=3 if name == "inspect" else 10)
            pauses = ui.pauses()
            cancel = (
                ui.timed(lambda: (runner.cancel(), ui.wait(lambda: runner.free)))
                if runner.busy
                else None
            )
            show(name, pauses | {"cancel": cancel})
        ui.wait(lambda: runner.free, at_least=1)
        steps.workspace.gallery.close()
        steps.tabs.setCurrentIndex(0)
        steps.train.data.images.value, steps.train.data.masks.value = casting_tenth(), None
        ui.wait(at_least=2)
        ui.forget_pauses()
        steps.train.train.native.click()
        ui.wait(lambda: runner.free, at_least=2)
        ui.wait(at_least=1)
        show("a training to its end", ui.pauses())


def start():
    show("--help", {"s": seconds(lambda: measured(COMMAND, "--help"), 7)})
    code = "from window import Window\nwith Window() as ui: print(ui.opening)"
    with mock.patch.dict(os.environ, PYTHONPATH=str(HERE)):
        show(
            "the dock",
            {
                "s": statistics.median(
                    float(measured(sys.executable, "-c", code)[0]) for _ in range(3)
                )
            },
        )


def agreement():
    subprocess.run([sys.executable, HERE / "agreement.py"], check=True)


if __name__ == "__main__":
    for part in (frame, casting, accurate, huge, tenfold, window, start, agreement):
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()
