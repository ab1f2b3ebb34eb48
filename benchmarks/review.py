"""The review loop: retraining, the window's speed, the queue's worth, and finding wrong labels.

usage: review.py [window] [large] [queue] [mislabelled]      (default: all; two need a screen)
"""

import random
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image
from common import WORK, show, sides
from window import Window

import napari_fcdd as nf
from napari_fcdd.project.queue import Card, arrange

CHART = Path(__file__).parents[1] / "docs/images/queue.png"
ANNOTATED = (0, 1, 2, 4, 8, 12, 16, 24, 40)


def new_project(name, images, **options):
    """With every image on the training side."""
    shutil.rmtree(WORK / name, ignore_errors=True)
    project = nf.Project.create(WORK / name)
    project.change(project.add(images, **options), split="train")
    return project


def window():
    """Fabric's 80 frames with their masks, from an empty cache."""
    data, masks, _, _ = sides("fabric")
    new_project("fabric-project", data, masks=masks).close()
    with tempfile.TemporaryDirectory(dir=WORK) as cache, Window(NAPARI_FCDD_CACHE=cache) as ui:
        ui.steps.go_to(page := ui.steps.review)
        page.files.open_folder(WORK / "fabric-project")
        review, runner = page.review, ui.steps.workspace.runner

        def retrain():
            page.retrain.native.click()
            ui.wait(lambda: not runner.busy and review.result)

        first, again, stepping = ui.timed(retrain), [], []
        for place in range(3):
            review.show([e for e in review.project.images if e.painted][place])
            ui.wait(lambda: review.canvas.entry is review.current and runner.free)
            review.canvas.labels.paint((100, 100), 1)
            again.append(ui.timed(retrain))
        for _ in range(10):
            ui.wait(lambda: runner.free, at_least=0.5)
            stepping.append(ui.timed(lambda: next_image(ui)))
        show("first training", {"seconds": first})
        show(
            "retraining",
            {"seconds": statistics.median(again), "share": statistics.median(again) / first},
        )
        show(
            "next image, drawn with its map",
            {"median": statistics.median(stepping), "worst": max(stepping)},
        )


def next_image(ui):
    review = ui.steps.review.review
    review.step(1)
    ui.wait(lambda: review.canvas.entry is review.current)
    ui.draw()


def large():
    folder = WORK / "ten-thousand"
    if not folder.exists():
        folder.mkdir()
        castings = sorted(sides("casting")[0].glob("*/*"))
        for number in range(10_000):
            (folder / f"{number}.jpeg").symlink_to(castings[number % len(castings)])
    new_project("large-project", folder).close()
    with Window() as ui:
        ui.steps.go_to(page := ui.steps.review)

        def open_project():
            page.files.open_folder(WORK / "large-project")
            ui.wait(lambda: page.review.canvas.entry)
            ui.draw()

        opening, bar, pauses = ui.timed(open_project), page.queue.horizontalScrollBar(), []
        for position in [*range(0, 6000, 40), *range(0, bar.maximum(), bar.maximum() // 150)]:
            ui.forget_pauses()
            bar.setValue(position)
            ui.wait(at_least=0.033)
            pauses.append(ui.longest_pause)
        show(
            "10,000 images",
            {"open": opening, "median pause in scrolling": np.median(pauses), "worst": max(pauses)},
        )


def cards(project, judge, threshold, entries):
    return [
        Card(e, project.class_of(e), judge.score(project.path_of(e)), threshold) for e in entries
    ]


def curve(seed):
    """The true masks stand in for strokes. Without a `seed`, frames come in the queue's order."""
    from napari_fcdd.data.masks import read_mask
    from napari_fcdd.evaluation.localisation import peak_hit
    from napari_fcdd.training.judging import Judge

    data, masks, test, test_masks = sides("fabric")
    memory, hits = nf.Memory(), []

    def mask_of(path, folder):
        return read_mask(folder / f"{path.stem}.png", PIL.Image.open(path).size[::-1])

    with new_project("curve-project", data / "good") as project:
        waiting = project.add(sorted((data / "bad").iterdir()))
        random.Random(seed).shuffle(waiting)
        for count, target in zip(ANNOTATED, [*ANNOTATED[1:], ANNOTATED[-1]], strict=True):
            project.flush()
            model = nf.train(project.folder, memory=memory)
            judge = Judge(model)
            frames = sorted((test / "bad").iterdir())
            hits.append(
                np.mean([peak_hit(judge.result(p).heatmap, mask_of(p, test_masks)) for p in frames])
            )
            if seed is None:
                waiting = [
                    card.entry for card in arrange(cards(project, judge, model.threshold, waiting))
                ]
            chosen, waiting = waiting[: target - count], waiting[target - count :]
            for entry in chosen:
                project.paint(entry, mask_of(project.path_of(entry), masks) * np.uint8(3))
            project.change(chosen, complete=True)
    return hits


def queue():
    from matplotlib.figure import Figure

    curves = {
        "queue order": curve(None),
        "random order, mean of two": np.mean([curve(0), curve(1)], axis=0),
    }
    axes = (figure := Figure((5.5, 3.2), layout="constrained")).add_subplot()
    for name, hits in curves.items():
        show(name, dict(zip((f"{n}:" for n in ANNOTATED), hits, strict=True)))
        axes.plot(ANNOTATED, hits, "o-", label=name)
    axes.set(
        xlabel="defective frames annotated", ylabel="peak hit on the 36 test frames", ylim=(0.5, 1)
    )
    axes.legend(frameon=False)
    figure.savefig(CHART, dpi=110)


def mislabelled():
    from napari_fcdd.training.judging import Judge

    with new_project("casting-project", sides("casting")[0]) as project:
        images = project.images
        flipped = random.Random(0).sample(images, len(images) // 50)
        for entry in flipped:
            project.label([entry], "def_front" if entry.label == "good" else "good")
    model = nf.train(project.folder)
    ranked = arrange(cards(project, Judge(model), model.threshold, images), "Probably mislabelled")
    top = [card.entry for card in ranked[: len(images) // 20]]
    show(
        "2% of labels flipped",
        {"flipped": len(flipped), "in the top 5%": sum(e in top for e in flipped)},
    )


if __name__ == "__main__":
    for part in (window, large, queue, mislabelled):
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()
