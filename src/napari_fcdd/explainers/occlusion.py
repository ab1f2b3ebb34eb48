"""Occlusion sensitivity: how far the explained quantity falls when each window is covered."""

import itertools
import math
import time
from collections import defaultdict

import numpy as np
import torch
from numpy.typing import NDArray

from napari_fcdd.data.explanation import Explanation
from napari_fcdd.data.geometry import Grid, Window
from napari_fcdd.errors import UsageError
from napari_fcdd.explainers.covers import Pixels, cover_for
from napari_fcdd.explainers.occluders import Occluder, occluder_for
from napari_fcdd.explainers.subject import Subject
from napari_fcdd.methods import Fill
from napari_fcdd.progress import Listener, Progress

# To a defect detector a flat patch is itself a defect, and would drown the real one.
USUAL_FILL: Fill = "match"
FULL_RESOLUTION_WINDOW = 64
_GROUP = 512  # pixels; windows this close share one clean pass
_SHOW_EVERY = 0.5  # seconds


def usual_window(subject: Subject) -> int:
    """The paper's 45 px at 224, in proportion for other sizes; 64 px at full resolution."""
    side = min(subject.image.shape)
    return (
        max(2, round(45 / 224 * side))
        if subject.model.header.size
        else min(FULL_RESOLUTION_WINDOW, side)
    )


@torch.no_grad()
def occlusion(
    subject: Subject,
    listener: Listener,
    window: int | None = None,
    stride: int | None = None,
    fill: Fill | None = None,
    occluder: Occluder | None = None,
) -> Explanation:
    """Each pixel gets the mean fall of the windows that cover it; a rise is negative."""
    size = subject.image.shape
    window = window or usual_window(subject)
    stride = stride or max(1, window // 2)
    if not 0 < stride <= window <= min(size):
        raise UsageError(f"Occlusion needs 0 < stride ≤ window ≤ {min(size)} px, the input's side.")
    starts = [np.arange(math.ceil((n - window) / stride) + 1) * stride for n in size]
    groups: dict[tuple[int, int], dict[tuple[int, int], Window]] = defaultdict(dict)
    for (row, top), (column, left) in itertools.product(*(enumerate(s.tolist()) for s in starts)):
        covered = slice(top, min(top + window, size[0])), slice(left, min(left + window, size[1]))
        groups[top // _GROUP, left // _GROUP][row, column] = covered

    # The mean is constant on squares of this side, so they are the map's cells.
    side = math.gcd(window, stride)
    grid = Grid(side, (side - 1) / 2)
    rows, columns = (
        _averaging(np.arange(0, n, side), s, window) for n, s in zip(size, starts, strict=True)
    )
    drops = np.zeros([len(s) for s in starts], np.float32)

    def explanation() -> Explanation:
        return subject.explanation("occlusion", rows @ drops @ columns.T, grid)

    listener(Progress("Occluding", 0, drops.size))
    occluder = occluder or occluder_for(subject)
    cover = cover_for(subject.pixels, fill or USUAL_FILL, window)
    done, started, shown = 0, time.perf_counter(), -math.inf
    for group in groups.values():
        places = iter(group)
        for batch in occluder.drops(list(group.values()), cover):
            for drop in batch:
                drops[next(places)] = drop
            done, now = done + len(batch), time.perf_counter()
            remaining = (now - started) / done * (drops.size - done)
            partial = explanation() if now > shown + _SHOW_EVERY and done < drops.size else None
            shown = now if partial else shown
            listener(
                Progress("Occluding", done, drops.size, seconds_left=remaining, partial=partial)
            )
    return explanation()


def _averaging(pixels: NDArray[np.int64], starts: NDArray[np.int64], window: int) -> Pixels:
    covers = (pixels[:, None] >= starts) & (pixels[:, None] < starts + window)
    return (covers / covers.sum(axis=1, keepdims=True)).astype(np.float32)
