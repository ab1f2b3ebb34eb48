"""Writing CSV that spreadsheets open safely."""

import csv
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def csv_writer(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Sequence[object]], None]]:
    """Yield a function that writes one row, at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The byte order mark makes Excel read other scripts correctly.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)

        def write(row: Sequence[object]) -> None:
            writer.writerow(map(_cell, row))
            file.flush()

        write(columns)
        yield write


def _cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return "" if isinstance(value, float) and math.isnan(value) else value
