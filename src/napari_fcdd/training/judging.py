"""Judging a project's images again and again, from the features that training caches."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from napari_fcdd.data.files import digest
from napari_fcdd.data.geometry import Window
from napari_fcdd.data.result import Result
from napari_fcdd.data.samples import Sample
from napari_fcdd.errors import InputError, describe
from napari_fcdd.inspection.model import Model
from napari_fcdd.models.fcdd import Block, Fcdd
from napari_fcdd.progress import Listener, silent
from napari_fcdd.project.scores import Score
from napari_fcdd.training.cache import Cache, checksum
from napari_fcdd.training.features import FeatureStore
from napari_fcdd.training.items import Examiner

_SPARED = 3600  # seconds: looking at images must not push the training's features out


class Judge:
    def __init__(self, model: Model) -> None:
        self._model, self._cache = model, Cache(spare=_SPARED)
        self._examiner = Examiner(self._cache)
        self._seen = set(model.header.fingerprints)
        network = model.network
        self._store = FeatureStore(network, self._cache) if isinstance(network, Fcdd) else None

    def result(self, path: Path, listener: Listener = silent) -> Result:
        """As `Model.predict`, to within half precision. A file that cannot be read is an error."""
        try:
            return self._result(path, listener)
        except (InputError, MemoryError) as error:
            return Result.failed(describe(error))

    def score(self, path: Path, listener: Listener = silent) -> Score:
        """A training image gets the score of a head that never saw it, where there is one."""
        try:
            fingerprint = self._examiner.facts(path).fingerprint
        except (InputError, MemoryError) as error:
            return Score(problem="error", reason=describe(error))
        if held_out := self._model.header.held_out.get(fingerprint):
            return Score(value=held_out.score, spot=held_out.spot, trained_on=True, held_out=True)
        result = self.result(path, listener)
        if result.embedding is not None:
            self._remember(path, lambda: result)
        return Score(
            value=None if result.problem == "error" else result.score,
            problem=result.problem,
            reason=result.reason,
            strangeness=result.strangeness,
            trained_on=fingerprint in self._seen,
        )

    def embedding(self, path: Path, listener: Listener = silent) -> NDArray[np.float32]:
        return self._remember(path, lambda: self._result(path, listener))

    def _remember(self, path: Path, judged: Callable[[], Result]) -> NDArray[np.float32]:
        def compute() -> dict[str, torch.Tensor]:
            result = judged()
            if result.embedding is None:
                raise InputError(result.reason or "This kind of model has no features to show.")
            return {"embedding": torch.from_numpy(result.embedding)}

        key = "embedding", self._identity, digest(path)
        return self._cache.get(key, compute)["embedding"].numpy().copy()

    @functools.cached_property
    def _identity(self) -> object:
        model = self._model
        weights = self._store.identity if self._store else checksum(model.network.state_dict())
        return weights, repr(model.preprocessing)

    def _result(self, path: Path, listener: Listener) -> Result:
        model, store = self._model, self._store
        if store is None:
            return model.predict(path, progress=listener)
        facts = self._examiner.facts(path)
        item = self._examiner.item(Sample(path, ""), False, model.preprocessing, facts)

        network, size = store.network, item.geometry.size
        draft = network.drafts(size)

        def block(window: Window, tick: Callable[[], None]) -> Block:
            features = store.placed(store.block(item, window, tick, draft=draft), size, window)
            return network.block_of(features, window, item.prepare() if draft else None)

        reading = network.read_blocks(size, network.blocks(size), block, listener)
        return model.conclude(
            str(path), reading, item.geometry, item.look, facts.number_type, facts.pixel_size
        )
