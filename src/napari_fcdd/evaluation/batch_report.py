"""A batch's page: the reject rate, the defects' sizes and the worst images."""

import heapq
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw

from napari_fcdd.data import journal
from napari_fcdd.data.colours import OUTLINE_COLOUR
from napari_fcdd.data.images import as_bytes, read_image
from napari_fcdd.data.journal import Row
from napari_fcdd.data.regions import size_distribution
from napari_fcdd.data.result import GOOD, MEASURED, UNJUDGED
from napari_fcdd.errors import InputError
from napari_fcdd.evaluation.intervals import wilson
from napari_fcdd.evaluation.pages import embedded, write_page
from napari_fcdd.header import Header

_WORST = 12
_LISTED = 200
_CLOSE_UP = 256


def write_batch_report(folder: Path, header: Header) -> None:
    verdicts: Counter[str] = Counter()
    worst: list[Row] = []
    unjudged: list[Row] = []
    pixels, micrometres, fractions = [], [], []
    for row in journal.read_rows(folder):
        verdicts[row.verdict] += 1
        if row.verdict in UNJUDGED:
            unjudged = [*unjudged, row][:_LISTED]
            continue
        if row.verdict not in (GOOD, MEASURED):
            worst = heapq.nlargest(_WORST, [*worst, row], key=lambda other: other.score)
        pixels += [region[5] for region in row.regions]
        micrometres += [region[7] for region in row.regions if region[7]]
        fractions += [row.area_fraction] if row.area_fraction is not None else []
    count, measured = verdicts.total(), len(micrometres) == len(pixels)
    rejected = count - verdicts[GOOD]
    write_page(
        folder / "report.html",
        "batch.html",
        header=header,
        verdicts=verdicts,
        rejected=rejected,
        interval=wilson(rejected, count) if count and header.threshold else None,
        area_fraction=np.mean(fractions) if fractions else None,
        sizes=size_distribution(micrometres if measured else pixels),
        unit="µm" if measured else "px",
        worst=[(row, _close_up(row)) for row in worst],
        unjudged=unjudged,
    )


def _close_up(row: Row) -> str:
    """The hottest region in its surroundings, or else the whole image."""
    with suppress(InputError, MemoryError):  # the line may have moved the file on
        image = read_image(row.path)
        box = np.array(row.regions[0][:4] if row.regions else (0, 0, *image.shape))
        side = max(_CLOSE_UP, 3 * int(max(box[2:] - box[:2])) // 2)
        room = np.maximum(np.subtract(image.shape, side), 0)
        top, left = corner = np.clip((box[:2] + box[2:] - side) // 2, 0, room)
        step = max(1, side // (2 * _CLOSE_UP))
        part = image.pixels[top : top + side : step, left : left + side : step]
        picture = PIL.Image.fromarray(as_bytes(part))
        if row.regions:
            corners = (box.reshape(2, 2) - corner)[:, ::-1] / step + [[-3], [3]]
            PIL.ImageDraw.Draw(picture).rectangle(corners.ravel().tolist(), outline=OUTLINE_COLOUR)
        return embedded("jpeg", partial(picture.save, quality=88))
    return ""
