"""Keeping several cores busy, which one small image or tile alone cannot."""

import contextvars
import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import torch

from napari_fcdd.models.device import device
from napari_fcdd.progress import Listener, track

_SMALL = 1024 * 1024  # pixels
_MOST_AT_ONCE = 4  # bounds the memory


def is_small(shape: tuple[int, int]) -> bool:
    return math.prod(shape) <= _SMALL


def on_this_thread(listener: Listener) -> Listener:
    """Silent for work that is done side by side: that is brief, and listeners expect one caller."""
    here = threading.get_ident()
    return lambda step: listener(step) if threading.get_ident() == here else None


def tracked[T, R](
    work: Callable[[T], R],
    items: Sequence[T],
    small: Callable[[T], bool],
    stage: str,
    listener: Listener,
) -> list[R]:
    """All of `side_by_side`, reporting each item."""
    with closing(side_by_side(work, items, small)) as results:
        return [next(results) for _ in track(items, stage, listener)]


def side_by_side[T, R](
    work: Callable[[T], R], items: Iterable[T], small: Callable[[T], bool]
) -> Generator[R]:
    """As `map`. Small items share out torch's threads; any other is done alone, on this thread."""
    threads = torch.get_num_threads()
    workers = min(threads, _MOST_AT_ONCE) if device().type == "cpu" else 1
    pool = ThreadPoolExecutor(workers, initializer=_limit_to, initargs=(threads // workers,))
    waiting: deque[Future[R]] = deque()
    shared = False

    def finished(leaving: int) -> Iterator[R]:
        while len(waiting) > leaving:
            yield waiting.popleft().result()

    try:
        for item in items:
            if workers > 1 and small(item):
                shared = True
                waiting.append(pool.submit(contextvars.copy_context().run, work, item))
                yield from finished(leaving=workers)
            else:
                yield from finished(leaving=0)
                yield work(item)
        yield from finished(leaving=0)
    finally:
        pool.shutdown(cancel_futures=True)
        if shared:  # the workers' limit is also what new threads start with
            torch.set_num_threads(threads)


def one_ahead[T, R](work: Callable[[T], R], items: Sequence[T]) -> Generator[R]:
    """As `map`, with the next item under way on a thread: for reading and decoding."""
    if len(items) < 2:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(work, items[0])
        for item in items[1:]:
            ready, ahead = ahead.result(), reader.submit(work, item)
            yield ready
        yield ahead.result()


def _limit_to(threads: int) -> None:
    torch.get_num_threads()  # sets this thread up, which would otherwise undo the limit later
    torch.set_num_threads(threads)
