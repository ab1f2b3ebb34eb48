"""Transfer learning: a new last layer on cached features, then, if asked, the whole network."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_fcdd.header import Calibration, HeldOut
from napari_fcdd.inspection.model import class_score
from napari_fcdd.models.classifier import Classifier
from napari_fcdd.models.device import as_batch, device, fast_precision, uses_bf16
from napari_fcdd.progress import Listener, Progress, track
from napari_fcdd.recipe import Recipe
from napari_fcdd.training.cache import Tensors, checksum
from napari_fcdd.training.items import Item
from napari_fcdd.training.survey import Outcome, Survey

_VALIDATION_SHARE = 0.2
_PATIENCE = 4
_MIRRORS = ((), (3,), (2,), (2, 3))
_LAST_LAYER_BATCH, _LAST_LAYER_STEPS = 64, 100  # steps per epoch
_FINE_BATCH, _FINE_RATE = 16, 0.1  # of the last layer's learning rate


def fit_cnn(network: Classifier, survey: Survey, recipe: Recipe, listener: Listener) -> Outcome:
    """Interrupting the training (Ctrl-C, or Stop in the dock) keeps the best epoch so far."""
    items = survey.items
    views = len(_MIRRORS) if recipe.augment else 1
    identity = checksum(dict(network.trunk.state_dict())), network.layout.pooled, uses_bf16(), views
    encoded = [
        survey.cache.get((identity, item.key), functools.partial(_encode, network, item, views))
        for item in track(items, "Computing features", listener)
    ]
    vectors = torch.stack([entry["vectors"] for entry in encoded]).to(device())
    embeddings = np.stack([entry["embedding"].numpy() for entry in encoded])
    task = _Task(survey)
    network.scale.fit(vectors[task.training].flatten(0, 1))
    vectors = network.scale(vectors)

    fitter = _Fitter(network, task, recipe, listener)
    stopped = False
    try:
        # Where mirroring changes the truth, as with left and right parts, validation drops it.
        trials = {n: fitter.last_layer(vectors[:, :n]) for n in sorted({1, views}, reverse=True)}
        if recipe.fine_tune:
            fitter.whole_network(survey, augment=min(trials, key=trials.__getitem__) > 1)
    except KeyboardInterrupt:
        if fitter.best is None:
            raise
        stopped = True
    assert fitter.best
    network.load_state_dict(fitter.best.weights, strict=False)
    network.eval().requires_grad_(False)
    task.restore_units(network.last)
    if fitter.best.whole:
        remaining = track(items, "Describing the images", listener)
        embeddings = np.stack([_encode(network, item, 1)["embedding"] for item in remaining])

    checked = [items[index] for index in task.validation]
    scores = []
    if network.good is not None:
        scores = [class_score(row, network.good) for row in fitter.best.outputs.double().numpy()]
    some = checked[:: max(1, len(checked) // 24)]
    peaks = [float(np.max(network.read(item.prepare()).cells)) for item in some]  # type: ignore[arg-type]
    held_out = {i.fingerprint: HeldOut(score=s) for i, s in zip(checked, scores, strict=False)}
    return Outcome(
        _by_class(scores, checked, task),
        _by_class(peaks, some, task),
        embeddings,
        stopped,
        held_out if task.held_out else {},
    )


def _by_class(values: list[float], items: list[Item], task: "_Task") -> Calibration:
    return Calibration(
        good=tuple(value for value, item in zip(values, items, strict=False) if item.good),
        defective=tuple(value for value, item in zip(values, items, strict=False) if not item.good),
        held_out=task.held_out,
    )


def _vary(pixels: Tensor, view: int, gain: float) -> Tensor:
    return (pixels.flip(_MIRRORS[view]) * gain).clamp(max=max(1, float(pixels.max())))


@torch.no_grad()
def _encode(network: Classifier, item: Item, views: int) -> Tensors:
    pixels = as_batch(item.prepare().read())
    gains = [1, *np.random.default_rng(int(item.fingerprint, 16)).uniform(0.8, 1.2, 3)]
    batch = torch.cat([_vary(pixels, view, gains[view]) for view in range(views)])
    with fast_precision():
        outputs = network.trunk(batch.contiguous(memory_format=torch.channels_last))
    embedding = outputs[network.map_stage][0].float().mean(dim=(1, 2))
    return {"vectors": network.vector(outputs).cpu(), "embedding": embedding.cpu()}


class _Task:
    """The truth to learn, split into training and validation images, with classes balanced."""

    def __init__(self, survey: Survey) -> None:
        samples = [item.sample for item in survey.items]
        self._regression = not survey.classes
        if self._regression:
            values = torch.tensor([sample.target for sample in samples], dtype=torch.float64)
            self._mean, self._spread = float(values.mean()), float(values.std(correction=0)) or 1
            self._truth = ((values - self._mean) / self._spread).float()
            groups = torch.zeros(len(samples), dtype=torch.long)
        else:
            self._truth = groups = torch.tensor([survey.classes.index(s.label) for s in samples])
        self._weights = 1 / torch.bincount(groups)[groups]
        held = torch.zeros(len(samples), dtype=torch.bool)
        single = torch.zeros(len(samples), dtype=torch.bool)
        for group in groups.unique():
            members = (groups == group).nonzero()[:, 0]
            count = max(1, round(_VALIDATION_SHARE * len(members)))
            held[members[torch.randperm(len(members))[:count]]] = True
            single[members] = len(members) == 1  # a class's only image must serve both sides
        self.held_out = not single.any()
        self.training, self.validation = (~held | single).nonzero()[:, 0], held.nonzero()[:, 0]

    def draw(self, count: int) -> Tensor:
        return self.training[
            torch.multinomial(self._weights[self.training], count, replacement=True)
        ]

    def losses(self, outputs: Tensor, indices: Tensor) -> Tensor:
        truth = self._truth[indices].to(outputs.device)
        if self._regression:
            return functional.mse_loss(outputs[:, 0], truth, reduction="none")
        return functional.cross_entropy(outputs, truth, reduction="none")

    def validation_loss(self, outputs: Tensor) -> float:
        weights = self._weights[self.validation]
        return float(self.losses(outputs, self.validation) @ weights / weights.sum())

    def restore_units(self, last: nn.Linear) -> None:
        """Make a regression's last layer give the measured units."""
        if self._regression:
            last.weight.mul_(self._spread)
            last.bias.mul_(self._spread).add_(self._mean)


@dataclass(frozen=True)
class _Checkpoint:
    loss: float
    weights: Tensors
    outputs: Tensor  # on the validation images
    whole: bool


class _Fitter:
    """Runs epochs until validation stops improving, and keeps the `best` over all its runs."""

    def __init__(
        self, network: Classifier, task: _Task, recipe: Recipe, listener: Listener
    ) -> None:
        self._network, self._task, self._recipe, self._listener = network, task, recipe, listener
        self.best: _Checkpoint | None = None

    def last_layer(self, vectors: Tensor) -> float:
        """Fit on (images, views, D) features; return the best validation loss."""
        last = self._network.last
        for parameter in last.parameters():
            nn.init.zeros_(parameter)

        def outputs(indices: Tensor, training: bool) -> Tensor:
            views = torch.randint(vectors.shape[1] if training else 1, indices.shape)
            return last(functional.dropout(vectors[indices, views], 0.5, training))

        return self._run(outputs, _LAST_LAYER_BATCH, _LAST_LAYER_STEPS, whole=False)

    def whole_network(self, survey: Survey, *, augment: bool) -> None:
        """Batch norm keeps its pretrained statistics, which small batches would only blur."""
        assert self.best
        self._network.load_state_dict(self.best.weights, strict=False)

        def pixels(item: Item, varied: bool) -> Tensor:
            stored = survey.cache.get(
                item.key, lambda: {"pixels": torch.from_numpy(item.prepare().read())}
            )
            batch = as_batch(stored["pixels"].numpy())
            view, gain = int(torch.randint(len(_MIRRORS), ())), 0.8 + 0.4 * float(torch.rand(()))
            return _vary(batch, view, gain) if varied else batch

        def outputs(indices: Tensor, training: bool) -> Tensor:
            batch = torch.cat(
                [pixels(survey.items[index], training and augment) for index in indices]
            )
            return self._network(batch.contiguous(memory_format=torch.channels_last))

        self._run(outputs, _FINE_BATCH, -(-len(self._task.training) // _FINE_BATCH), whole=True)

    def _run(
        self, outputs: Callable[[Tensor, bool], Tensor], batch: int, steps: int, whole: bool
    ) -> float:
        task, recipe = self._task, self._recipe
        assert recipe.epochs and recipe.learning_rate
        trained = (self._network if whole else self._network.last).requires_grad_()
        rate = recipe.learning_rate * (_FINE_RATE if whole else 1)
        optimiser: torch.optim.Optimizer
        if recipe.preset == "paper":
            optimiser = torch.optim.SGD(trained.parameters(), rate, momentum=0.9, weight_decay=1e-4)
        else:
            optimiser = torch.optim.AdamW(
                trained.parameters(), rate * (0.3 if whole else 1), fused=True
            )
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, recipe.epochs * steps)
        stage = "Fine-tuning" if whole else "Training"
        history: list[float] = []
        for epoch in range(recipe.epochs):
            for step in range(epoch * steps, (epoch + 1) * steps):
                indices = task.draw(batch)
                loss = task.losses(outputs(indices, True), indices).mean()
                optimiser.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(trained.parameters(), 10)
                optimiser.step()
                schedule.step()
                if whole or step % 20 == 0:
                    done = Progress(stage, step + 1, recipe.epochs * steps, loss.item())
                    self._listener(replace(done, stoppable=self.best is not None))
            with torch.no_grad():
                checked = torch.cat(
                    [outputs(part, False).cpu() for part in task.validation.split(batch)]
                )
            history.append(task.validation_loss(checked))
            if self.best is None or history[-1] < self.best.loss:
                weights = copy.deepcopy(trained.state_dict(prefix="" if whole else "last."))
                self.best = _Checkpoint(history[-1], weights, checked, whole)
            if epoch - int(np.argmin(history)) >= _PATIENCE:
                break
        return min(history)
