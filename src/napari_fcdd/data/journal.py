"""A batch's own record of each image, from which its tables are made and its run resumed."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from napari_fcdd.data.files import digest
from napari_fcdd.data.manifest import Name
from napari_fcdd.data.result import Result

FILE_NAME = ".journal.jsonl"
REGION_COLUMNS = (
    *("top", "left", "bottom", "right"),
    *("area_px", "length_px", "area_um2", "length_um", "peak"),
)


class Row(BaseModel):
    """`run` identifies the model and the settings, and `stamp` the state of the image's file."""

    run: str
    listed: bool = True  # False: not among the last run's images, but its pictures remain
    image: Name
    path: str
    stamp: str
    score: float
    verdict: str
    reason: str
    strangeness: float
    area_fraction: float | None
    regions: list[tuple[int, int, int, int, int, float, float | None, float | None, float]]


def region_rows(result: Result) -> list[tuple[object, ...]]:
    return [
        (*r.box, r.area, round(r.length, 2), r.area_um2, r.length_um, r.peak)
        for r in result.regions
    ]


def stamp(path: Path) -> str:
    """Empty if the file is not there."""
    with suppress(OSError):
        status = path.stat()
        return digest(path) if path.is_dir() else f"{status.st_size} {status.st_mtime_ns}"
    return ""


def read_rows(folder: Path, *, unlisted: bool = False) -> Iterator[Row]:
    """A line that a kill has cut short is passed over."""
    with suppress(FileNotFoundError), (folder / FILE_NAME).open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                if (row := Row.model_validate(json.loads(line))).listed or unlisted:
                    yield row


def line_of(row: Row) -> str:
    return json.dumps(row.model_dump()) + "\n"
