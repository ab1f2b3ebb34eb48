"""The results folder. It never holds the results of two models."""

from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import filelock

from napari_fcdd.data import journal
from napari_fcdd.data.files import replacing
from napari_fcdd.data.images import Image
from napari_fcdd.data.journal import Row
from napari_fcdd.data.maps import save_map, save_overlay
from napari_fcdd.data.result import Result
from napari_fcdd.data.tables import csv_writer
from napari_fcdd.errors import UsageError

OWN_FOLDERS = ("maps", "overlays", "review")
_COLUMNS = ("image", "score", "verdict", "regions", "reason", "area_fraction")


@dataclass(frozen=True)
class Extras:
    maps: bool
    overlays: bool
    limits: tuple[float, float]  # of the colour scale


class Results:
    """Rows are written as they come. `stamps` holds those that are done, by the image's name."""

    def __init__(self, folder: Path, run: str, extras: Extras) -> None:
        self.folder, self._run, self._extras = folder, run, extras
        self.stamps: dict[str, str] = {}
        self.verdicts: Counter[str] = Counter()
        self._files = ExitStack()
        self._lock = filelock.FileLock(folder / ".lock", thread_local=False)

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise UsageError(f"{self.folder}: another batch is writing here") from error
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._files.close()
        finally:
            self._lock.release()

    def resume(self, images: Mapping[str, Path], *, keep_absent: bool) -> None:
        """Keep the rows of an earlier run that this one would only repeat."""

        def carried_over(row: Row) -> Row | None:
            if row.run != self._run:
                return None
            if (path := images.get(row.image)) is None:
                return row.model_copy(update={"listed": row.listed and keep_absent})
            same = (row.path, row.stamp) == (str(path), journal.stamp(path))
            whole = row.verdict != "error" and all(file.exists() for file in self._asked(row.image))
            return row.model_copy(update={"listed": True}) if same and whole else None

        self._rewrite(carried_over)

    def add(self, name: str, path: Path, stamp: str, image: Image | None, result: Result) -> None:
        if name in self.stamps:  # the file has changed
            self._rewrite(lambda row: None if row.image == name else row)
        self._remove_pictures(name)
        map_file, overlay = self._pictures(name)
        with ThreadPoolExecutor(1) as beside:  # of a huge image, either takes seconds
            regions = beside.submit(journal.region_rows, result)
            if self._extras.maps and result.cells is not None and result.geometry:
                save_map(map_file, result.cells, result.geometry)
        if self._extras.overlays and image and result.problem != "error":
            save_overlay(overlay, image, result, self._extras.limits)
        row = Row(
            run=self._run,
            image=name,
            path=str(path),
            stamp=stamp,
            score=result.score,
            verdict=result.verdict,
            reason=result.reason,
            strangeness=result.strangeness,
            area_fraction=result.area_fraction,
            regions=regions.result(),
        )
        self._journal.write(journal.line_of(row))
        self._journal.flush()
        self._tabulate(row)

    def _rewrite(self, carried_over: Callable[[Row], Row | None]) -> None:
        self._files.close()
        self.stamps, self.verdicts = {}, Counter()
        self._result = self._files.enter_context(csv_writer(self.folder / "results.csv", _COLUMNS))
        columns = ("image", "region", *journal.REGION_COLUMNS)
        self._region = self._files.enter_context(csv_writer(self.folder / "regions.csv", columns))
        (self.folder / "report.html").unlink(missing_ok=True)
        file = self.folder / journal.FILE_NAME
        with replacing(file) as scratch, scratch.open("w", encoding="ascii") as kept:
            for earlier in journal.read_rows(self.folder, unlisted=True):
                if (row := carried_over(earlier)) is None:
                    self._remove_pictures(earlier.image)
                    continue
                kept.write(journal.line_of(row))
                if row.listed:
                    self._tabulate(row)
        self._journal = self._files.enter_context(file.open("a", encoding="ascii"))

    def _tabulate(self, row: Row) -> None:
        for number, region in enumerate(row.regions, 1):
            self._region([row.image, number, *region])
        self._result(
            [row.image, row.score, row.verdict, len(row.regions), row.reason, row.area_fraction]
        )
        self.stamps[row.image] = row.stamp
        self.verdicts[row.verdict] += 1

    def _pictures(self, name: str) -> tuple[Path, Path]:
        return self.folder / "maps" / f"{name}.tif", self.folder / "overlays" / f"{name}.jpg"

    def _asked(self, name: str) -> list[Path]:
        wanted = self._extras.maps, self._extras.overlays
        return [file for file, asked in zip(self._pictures(name), wanted, strict=True) if asked]

    def _remove_pictures(self, name: str) -> None:
        for file in self._pictures(name):
            file.unlink(missing_ok=True)
