"""Spreading a batch, or one huge image's blocks, over a Dask cluster.

The workers need no access to the files: pixels travel with each task, so a task that a dying
worker drops is simply run again.
"""

import tempfile
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_fcdd.data.geometry import Window
from napari_fcdd.data.images import Image
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.data.result import Result
from napari_fcdd.errors import InputError, UsageError, describe
from napari_fcdd.inspection.model import Model, load
from napari_fcdd.inspection.reading import judge
from napari_fcdd.models.fcdd import Block, Fcdd
from napari_fcdd.models.network import Reading
from napari_fcdd.progress import Listener, Progress, silent

try:
    import distributed
except ImportError as error:
    raise UsageError('--scheduler needs Dask\'s: pip install "napari-fcdd[cluster]"') from error

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.3


class _ModelOnWorker(distributed.WorkerPlugin):
    """The scheduler sends this once to each worker, also to those that join later."""

    def __init__(self, content: bytes) -> None:
        self.name, self._content = f"napari-fcdd-{uuid.uuid4().hex}", content
        self._model: Model | None = None

    @property
    def model(self) -> Model:
        if self._model is None:
            with tempfile.TemporaryDirectory() as folder:
                (file := Path(folder, "model.fcdd")).write_bytes(self._content)
                self._model = load(file)
        return self._model


def _model(name: str) -> Model:
    plugin: Any = distributed.get_worker().plugins[name]
    return plugin.model


def _judge(name: str, image: Image, pixel_size: float | None) -> Result:
    return judge(_model(name), image, silent, pixel_size)


def _read_block(name: str, part: Prepared, window: Window) -> Block:
    network = _model(name).network
    assert isinstance(network, Fcdd)
    return network.read_block(part, window)


class Cluster:
    def __init__(self, address: str, model: Model, content: bytes) -> None:
        self._address, self._model, self._plugin = address, model, _ModelOnWorker(content)
        self._fetcher = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        try:
            self._client = distributed.Client(
                self._address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{self._address}: no Dask scheduler answers there") from error
        try:
            self._client.register_plugin(self._plugin)
        except Exception as error:
            self._client.close()
            raise InputError(
                f"{self._address}: its workers cannot take the model ({error})"
            ) from error
        return self

    def __exit__(self, *_: object) -> None:
        self._fetcher.shutdown(wait=False)
        with self._client, suppress(Exception):  # the scheduler may be what has failed
            self._client.unregister_worker_plugin(self._plugin.name)

    def judge_all(
        self, images: Iterable[Image | Result], listener: Listener, pixel_size: float | None
    ) -> Iterator[tuple[Image | Result, Result]]:
        network = self._model.network

        def start(image: Image | Result) -> Callable[[], tuple[Image | Result, Result]]:
            if isinstance(image, Result):
                return lambda: (image, image)
            whole = self._model.header.size or not isinstance(network, Fcdd)
            if not whole and len(network.blocks(image.shape)) > 1:  # type: ignore[operator]
                read = partial(self._read_in_blocks, listener=listener)
                return lambda: (image, judge(self._model, image, listener, pixel_size, read))
            task = self._submit(_judge, replace(image, pixels=np.asarray(image.pixels)), pixel_size)

            def finish() -> tuple[Image, Result]:
                try:
                    return image, self._await(task, listener, image.name)
                except InputError as error:
                    return image, Result.failed(describe(error))

            return finish

        return self._in_order(map(start, images))

    def _read_in_blocks(self, image: Prepared, listener: Listener) -> Reading:
        network = self._model.network
        assert isinstance(network, Fcdd)
        tasks = (
            self._submit(_read_block, image.part(network.needs(image.shape, window)), window)
            for window in network.blocks(image.shape)
        )
        blocks = self._in_order(partial(self._await, task, listener, "a block") for task in tasks)
        return network.assemble(image.shape, blocks, listener)

    def _in_order(self, started: Iterable[Callable[[], Any]]) -> Iterator[Any]:
        """Keep a few more tasks under way than there are threads, so that memory stays flat."""
        waiting: deque[Callable[[], Any]] = deque()
        for finish in started:
            waiting.append(finish)
            if len(waiting) > 2 * sum(self._client.nthreads().values()) + 1:
                yield waiting.popleft()()
        yield from (waiting.popleft()() for _ in range(len(waiting)))

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(function, self._plugin.name, *arguments, pure=False)

    def _await(self, task: Any, listener: Listener, name: str) -> Any:
        # A timeout on the task itself would cut off the transfer of its result, again and again.
        arrival = self._fetcher.submit(task.result)
        while True:
            try:
                return arrival.result(timeout=_POLL_SECONDS)
            except TimeoutError:
                listener(Progress("Waiting for the cluster"))
            except distributed.KilledWorker as error:
                raise InputError(f"{name}: every worker that took it died") from error
            except distributed.CancelledError as error:
                raise ConnectionError(0, "The scheduler has gone", self._address) from error
