"""Running a batch."""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from napari_fcdd.batch.inputs import Watcher, name_inputs
from napari_fcdd.batch.results import Extras, Results
from napari_fcdd.data import journal
from napari_fcdd.data.files import PathLike
from napari_fcdd.data.images import Image
from napari_fcdd.data.result import Result
from napari_fcdd.errors import InputError, UsageError
from napari_fcdd.evaluation.batch_report import write_batch_report
from napari_fcdd.inspection.model import Model, check_pixel_size
from napari_fcdd.inspection.reading import is_small_image, judge, read_ahead
from napari_fcdd.models.cores import on_this_thread, side_by_side
from napari_fcdd.progress import Listener, Progress, silent

Judged = Iterator[tuple[Image | Result, Result]]

_REPORT_EVERY = 10  # seconds, while watching


def predict_files(
    model: Model,
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    maps: bool = False,
    overlays: bool = False,
    pixel_size: float | None = None,
    watch: bool = False,
    scheduler: str | None = None,
    progress: Listener = silent,
    on_error: Callable[[str], None] = lambda reason: None,
) -> Counter[str]:
    """Write ``results.csv``, ``regions.csv`` and ``report.html``; return the verdicts' counts.

    An image that cannot be read gets an ``error`` row, and the rest go on. A run that was cut
    short goes on where it ended, if the model and the images are the same.

    Parameters
    ----------
    maps, overlays
        Also write ``maps/<image>.tif``, or ``overlays/<image>.jpg``.
    pixel_size
        In µm; it overrides the files' own.
    watch
        Go on with new files in the folder, until a KeyboardInterrupt.
    scheduler
        The address of a Dask scheduler, whose workers then do the work.
    """
    output = Path(output)
    check_pixel_size(pixel_size)
    if maps and not model.header.has_map:
        raise UsageError(f"A {model.header.title} model has no map; explain it by occlusion.")
    paths = [Path(p) for p in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    watcher = Watcher(paths, output) if watch else None
    named = name_inputs(paths, output)
    if not (named or watch):
        raise InputError(f"{', '.join(map(str, paths))}: no images found")
    content = model.to_bytes()
    run = hashlib.sha256(content + repr(pixel_size).encode()).hexdigest()[:20]

    with ExitStack() as stack:
        judge_all: Callable[..., Judged] = partial(_judge_here, model)
        if scheduler:
            from napari_fcdd.batch.cluster import Cluster

            judge_all = stack.enter_context(Cluster(scheduler, model, content)).judge_all
        extras = Extras(maps, overlays, model.header.display_range)
        results = stack.enter_context(Results(output, run, extras))
        results.resume(named, keep_absent=watch)
        batch = _Batch(results, partial(judge_all, pixel_size=pixel_size), progress, on_error)
        report = partial(write_batch_report, output, model.header)
        if watcher:
            with suppress(KeyboardInterrupt):
                batch.follow(watcher, report)
        else:
            batch.inspect(
                {name: path for name, path in named.items() if name not in results.stamps}
            )
        report()
    return results.verdicts


def _judge_here(
    model: Model, images: Iterable[Image | Result], listener: Listener, pixel_size: float | None
) -> Judged:
    listener = on_this_thread(listener)

    def judged(image: Image | Result) -> tuple[Image | Result, Result]:
        return image, judge(model, image, listener, pixel_size)

    return side_by_side(judged, images, is_small_image)


class _Batch:
    def __init__(
        self,
        results: Results,
        judge_all: Callable[[Iterable[Image | Result], Listener], Judged],
        listener: Listener,
        on_error: Callable[[str], None],
    ) -> None:
        self._results, self._judge_all = results, judge_all
        self._listener, self._on_error = listener, on_error

    def inspect(self, named: Mapping[str, Path], watcher: Watcher | None = None) -> None:
        """One image is decoded, and another written, while a third is judged."""
        results, done = self._results, len(self._results.stamps)
        total = done + len(named)
        stamps = {name: journal.stamp(path) for name, path in named.items()}

        def report(part: Progress | None = None) -> None:
            inner = part and part.total > 1
            step = part if part and inner else Progress("Inspecting", done, total)
            stage = f"Inspecting the parts of image {done + 1} of {total}" if inner else step.stage
            self._listener(Progress(stage, step.done, step.total, stoppable=bool(watcher)))

        report()
        judged = self._judge_all(read_ahead(list(named.values())), report)
        writing: Future[None] | None = None
        with ThreadPoolExecutor(1) as writer:
            for (name, path), (image, result) in zip(named.items(), judged, strict=True):
                done += 1
                if result.problem == "error":
                    if watcher and watcher.postpone(name):
                        continue
                    self._on_error(result.reason)
                if writing:
                    writing.result()
                source = image if isinstance(image, Image) else None
                writing = writer.submit(results.add, name, path, stamps[name], source, result)
                report()
            if writing:
                writing.result()

    def follow(self, watcher: Watcher, report: Callable[[], None]) -> None:
        reported, stale = time.monotonic(), True
        for _ in watcher.ticks(self._listener):
            if arrivals := watcher.arrivals(self._results.stamps):
                self.inspect(arrivals, watcher)
                stale = True
            if stale and time.monotonic() > reported + _REPORT_EVERY:
                report()
                reported, stale = time.monotonic(), False
