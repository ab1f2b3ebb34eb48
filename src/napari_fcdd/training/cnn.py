"""Transfer learning: a new last layer on cached features, then, if asked, the whole network."""

import copy
import functools

import numpy as np
import torch
from torch import Tensor, nn

from napari_fcdd.header import Calibration, HeldOut
from napari_fcdd.inspection.model import class_score
from napari_fcdd.models.classifier import Classifier
from napari_fcdd.models.device import as_batch, device, fast_precision, uses_bf16
from napari_fcdd.progress import Listener, track
from napari_fcdd.recipe import Recipe
from napari_fcdd.training.cache import Tensors, checksum
from napari_fcdd.training.epochs import Epochs, Outputs, Task
from napari_fcdd.training.items import Item
from napari_fcdd.training.survey import Outcome, Survey

_PATIENCE = 4
_MIRRORS = ((), (3,), (2,), (2, 3))
_LAST_LAYER_BATCH, _LAST_LAYER_STEPS = 64, 100  # steps per epoch
_DROPOUTS = 1024  # patterns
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
    task = Task(survey)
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
        if fitter.epochs.best is None:
            raise
        stopped = True
    network.load_state_dict(fitter.untuned, strict=False)  # fine-tuning may have done worse
    best = fitter.epochs.restore()
    network.eval().requires_grad_(False)
    task.restore_units(network.last)
    if best.trained is network:
        remaining = track(items, "Describing the images", listener)
        embeddings = np.stack([_encode(network, item, 1)["embedding"] for item in remaining])

    checked = [items[index] for index in task.validation]
    scores = []
    if network.good is not None:
        scores = [class_score(row, network.good) for row in best.outputs.double().numpy()]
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


def _by_class(values: list[float], items: list[Item], task: Task) -> Calibration:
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


class _Fitter:
    def __init__(self, network: Classifier, task: Task, recipe: Recipe, listener: Listener) -> None:
        assert recipe.epochs
        self._network, self._task, self._recipe = network, task, recipe
        self.epochs = Epochs(task, recipe.epochs, listener, _PATIENCE)
        self.untuned: Tensors = {}

    def last_layer(self, vectors: Tensor) -> float:
        """Fit on (images, views, D) features; return the best validation loss."""
        last, rows = self._network.last, vectors.flatten(0, 1)
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        # Dropout of a half. Drawing it anew would take longer than all the rest of a step.
        kept = 2 * torch.randint(2, (_DROPOUTS, vectors.shape[2]), device=vectors.device).float()

        def outputs(indices: Tensor, training: bool) -> Tensor:
            views = torch.randint(vectors.shape[1] if training else 1, indices.shape)
            at = (indices * vectors.shape[1] + views).to(device())
            seen = rows.index_select(0, at)
            if training:
                seen *= kept.index_select(0, torch.randint(_DROPOUTS, indices.shape).to(device()))
            return last(seen)

        return self._run(outputs, _LAST_LAYER_BATCH, _LAST_LAYER_STEPS, whole=False)

    def whole_network(self, survey: Survey, *, augment: bool) -> None:
        """Batch norm keeps its pretrained statistics, which small batches would only blur."""
        self.epochs.restore()
        self.untuned = copy.deepcopy(self._network.state_dict())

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

    def _run(self, outputs: Outputs, batch: int, steps: int, whole: bool) -> float:
        recipe, trained = self._recipe, self._network if whole else self._network.last
        assert recipe.learning_rate
        rate = recipe.learning_rate * (_FINE_RATE if whole else 1)
        optimiser: torch.optim.Optimizer
        if recipe.preset == "paper":
            optimiser = torch.optim.SGD(trained.parameters(), rate, momentum=0.9, weight_decay=1e-4)
        else:
            optimiser = torch.optim.AdamW(
                trained.parameters(), rate * (0.3 if whole else 1), fused=True
            )
        stage = "Fine-tuning" if whole else "Training"
        return self.epochs.run(
            trained, optimiser, outputs, self._task.losses, batch=batch, steps=steps, stage=stage
        )
