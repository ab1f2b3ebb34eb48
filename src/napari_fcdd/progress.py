"""How long jobs report to whoever waits. A listener cancels a job by raising."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Progress:
    """`done` of `total` steps of a stage; a `total` of 0 means that the length is unknown."""

    stage: str
    done: int = 0
    total: int = 0
    loss: float | None = None
    seconds_left: float | None = None  # where the job knows better than its pace so far tells
    stoppable: bool = False  # whether a KeyboardInterrupt now keeps the best result so far
    partial: Any = None  # the result so far, for jobs that have one to show


Listener = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """Ignore the progress."""


def track[T](items: Sequence[T], stage: str, listener: Listener) -> Iterator[T]:
    """Yield `items`, reporting each one."""
    for done, item in enumerate(items):
        listener(Progress(stage, done, len(items)))
        yield item
    listener(Progress(stage, len(items), len(items)))
