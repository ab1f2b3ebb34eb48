"""The table of measured values that a regression learns."""

import csv
import io
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from charset_normalizer import from_bytes

from napari_fcdd.errors import InputError

MAX_TABLE_BYTES = 200_000_000
_VALUE_HEADINGS = ("target", "value")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what Excel's three kinds of text export write

_NUMBER = re.compile(r"[-−+]?[.,]?\d[-+\d.,'\seE]*")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(([.]\d{3})+|(,\d{3})+)")

Row = tuple[int, list[str]]  # the line's number, and its cells


def read_targets(table: Path, images: Mapping[str, Path]) -> dict[str, float]:
    """Return each image's value from a table with a column of file names and one of numbers.

    Rows for other images are passed over, so that one table can serve training and test folders.
    """
    lookup = _name_lookup(images)
    readings = {delimiter: _rows(table, delimiter) for delimiter in ";\t,|"}
    delimiter, name_column = max(
        ((mark, column) for mark, rows in readings.items() for column in range(_width(rows))),
        key=lambda choice: len(_naming(readings[choice[0]], choice[1], lookup)),
        default=(",", 0),
    )
    rows = readings[delimiter]
    named = _naming(rows, name_column, lookup)
    if not named:
        raise InputError(f"{table}: needs a column of the images' file names and one of values")
    above = [cells for line, cells in rows if line < named[0][0]]
    column = _value_column(table, above, named, name_column)
    numbers = _numbers(table, [(line, _cell(cells, column)) for line, cells in named], delimiter)

    values: dict[str, float] = {}
    for (line, cells), number in zip(named, numbers, strict=True):
        name, *others = lookup[_key(cells[name_column])]
        if others:
            raise InputError(
                f"{table}, line {line}: could mean {name} or {others[0]}; add the folder"
            )
        if values.setdefault(name, number) != number:
            raise InputError(f"{table}, line {line}: gives {name} a second, different value")
    if missing := [name for name in images if name not in values]:
        raise InputError(f"{table}: has no value for {len(missing)} image(s), such as {missing[0]}")
    return values


def _rows(table: Path, delimiter: str) -> list[Row]:
    try:
        if table.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{table}: is over the limit of {MAX_TABLE_BYTES:,} bytes")
        text = from_bytes(table.read_bytes(), cp_isolation=_ENCODINGS, threshold=1).best()
        if text is None or "\0" in str(text):
            raise InputError(f"{table}: is not text; save it as CSV")
        lines = io.StringIO(str(text).lstrip("\ufeff"), newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except (OSError, csv.Error) as error:
        raise InputError(f"{table}: cannot be read as a table ({error})") from error


def _width(rows: list[Row]) -> int:
    return max((len(cells) for _, cells in rows), default=0)


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").removeprefix("./")


def _name_lookup(images: Mapping[str, Path]) -> dict[str, list[str]]:
    """Every tail of each image's path, with and without its extension."""
    lookup = defaultdict(list)
    for name, path in images.items():
        parts = PurePosixPath(_key(path.absolute().as_posix())).parts
        for start in range(len(parts)):
            tail = PurePosixPath(*parts[start:])
            for spelling in (tail, tail.with_suffix("")):
                lookup[str(spelling)].append(name)
    return dict(lookup)


def _naming(rows: list[Row], column: int, lookup: Mapping[str, list[str]]) -> list[Row]:
    return [row for row in rows if len(row[1]) > 1 and _key(_cell(row[1], column)) in lookup]


def _value_column(table: Path, above: list[list[str]], named: list[Row], names: int) -> int:
    headings = next((cells for cells in reversed(above) if sum(map(bool, cells)) > 1), [])
    if headings and any(any(cells[len(headings) :]) for _, cells in named):
        raise InputError(f"{table}: has rows longer than its header; quote any decimal commas")
    others = [column for column in range(_width(named)) if column != names]
    headed = [c for c in others if any(_cell(h, c).casefold() in _VALUE_HEADINGS for h in above)]
    numeric = [c for c in others if any(_NUMBER.fullmatch(_cell(cells, c)) for _, cells in named)]
    if len(headed or numeric) != 1:
        raise InputError(
            f"{table}: has {len(numeric)} columns of numbers; head the one to learn with 'target'"
        )
    return (headed or numeric)[0]


def _numbers(table: Path, cells: list[tuple[int, str]], delimiter: str) -> list[float]:
    """Parse a column, whose unambiguous cells tell the decimal mark from a thousands mark."""
    texts = [re.sub(r"['\s]", "", text).replace("−", "-") for _, text in cells]
    telling = [text for text in texts if not _GROUPED.fullmatch(text)]
    marks = {mark for text in telling for mark in re.findall(r"[.,]", text)[-1:]}
    # Semicolons come from spreadsheets in whose language 1.234 is a thousand and more.
    doubtful = "" if len(marks) == 1 else ",." if delimiter == ";" and not marks else ","
    numbers = []
    for (line, original), text in zip(cells, texts, strict=True):
        if any(mark in text for mark in doubtful):
            raise InputError(
                f"{table}, line {line}: is the mark in '{original}' decimal or for thousands? "
                "Save the table with commas between cells, decimal points and no thousands marks."
            )
        plain = text.replace(".", "").replace(",", ".") if marks == {","} else text.replace(",", "")
        try:
            numbers.append(float(plain))
        except ValueError:
            numbers.append(math.nan)
        if not math.isfinite(numbers[-1]):
            raise InputError(f"{table}, line {line}: '{original}' is not a number")
    return numbers
