"""What the commands print. Results go to standard output; progress and remarks do not."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

import napari_fcdd as nf
from napari_fcdd.progress import Listener, Progress


def warn(message: str) -> None:
    print(message, file=sys.stderr)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 250).print(table)


@contextmanager
def progress_bar() -> Iterator[Listener]:
    """A bar on a terminal; elsewhere a line as each stage begins."""
    console = Console(stderr=True)
    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn()
    with bars.Progress(
        *columns,
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("Starting", total=None)
        announced = set()

        def listener(step: Progress) -> None:
            if step.stage != bar.tasks[0].description:
                bar.reset(task, description=step.stage)
            bar.update(task, completed=step.done, total=step.total or None)
            if not console.is_terminal and step.stage not in announced:
                announced.add(step.stage)
                warn(f"{step.stage}…")

        yield listener


def present(evaluation: nf.Evaluation, as_json: bool, report: Path | None) -> None:
    from napari_fcdd.evaluation.report import table

    for error in evaluation.errors:
        warn(error)
    if as_json:
        print(json.dumps(evaluation.metrics, allow_nan=False))
    else:
        print(*evaluation.headline(), "", sep="\n")
        print_table(["Figure", "Value"], table(evaluation).items())
    if report:
        nf.write_report(evaluation, report)
    raise typer.Exit(1 if evaluation.errors else 0)
