"""Training the networks that learn from pixels."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from napari_fcdd.models.baselines.nets import Learner, UNet
from napari_fcdd.models.device import device
from napari_fcdd.progress import Listener, track
from napari_fcdd.recipe import Recipe
from napari_fcdd.training.epochs import Epochs, Outputs, Task
from napari_fcdd.training.items import Item
from napari_fcdd.training.survey import Survey

_BATCH = 16
_LEAST_STEPS = 8  # per epoch, so that a few images are still learnt


def pixels_of(survey: Survey, item: Item) -> Tensor:
    """The (3, H, W) input."""
    stored = survey.cache.get(item.key, lambda: {"pixels": torch.from_numpy(item.prepare().read())})
    return stored["pixels"].expand(-1, -1, 3).permute(2, 0, 1).to(device())


def fit_learner(
    network: Learner, survey: Survey, task: Task, recipe: Recipe, listener: Listener
) -> bool:
    """Return whether it was stopped by hand."""
    items = track(survey.items, "Reading the images", listener)
    images = torch.stack([pixels_of(survey, item).half() for item in items])
    masks = torch.zeros(len(images), 0, 1, 1, dtype=torch.bool)
    if isinstance(network, UNet):
        masks = torch.stack(
            [_known(item) for item in track(survey.items, "Reading the masks", listener)]
        )
        task.limit_to(masks[:, 1].any(dim=(1, 2)))

    def losses(indices: Tensor, training: bool) -> Tensor:
        pixels, known = images[indices].float(), masks[indices].to(device()).float()
        if training and recipe.augment:
            axes = [axis for axis in (2, 3) if torch.rand(()) < 0.5]
            gains = 0.85 + 0.3 * torch.rand(len(indices), 1, 1, 1, device=pixels.device)
            pixels, known = pixels.flip(axes) * gains, known.flip(axes)
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        return network.losses(pixels, task.truth[indices].to(device()), known)

    steps = max(_LEAST_STEPS, math.ceil(len(task.training) / _BATCH))
    return descend(network, losses, task, recipe, listener, _BATCH, steps)


def descend(
    network: nn.Module,
    losses: Outputs,
    task: Task,
    recipe: Recipe,
    listener: Listener,
    batch: int,
    steps: int,
) -> bool:
    """Leave `network` at its best epoch, and return whether it was stopped by hand."""
    assert recipe.epochs and recipe.learning_rate
    epochs, stopped = Epochs(task, recipe.epochs, listener), False
    optimiser = torch.optim.AdamW(network.parameters(), recipe.learning_rate, fused=True)

    def in_mode(indices: Tensor, training: bool) -> Tensor:
        network.train(training)
        return losses(indices, training)

    try:
        epochs.run(network, optimiser, in_mode, lambda found, _: found, batch=batch, steps=steps)
    except KeyboardInterrupt:
        if epochs.best is None:
            raise
        stopped = True
    epochs.restore()
    network.eval().requires_grad_(False)
    return stopped


def _known(item: Item) -> Tensor:
    """(2, H, W): the input's defective pixels, and those of which anything is known."""
    size, truth = item.geometry.size, item.sample.truth(item.geometry.source)
    if truth is None:
        return torch.tensor([False, item.good]).view(2, 1, 1).expand(2, *size)
    defect, sound = (item.geometry.coverage(mask, size) for mask in (truth.defect, truth.sound))
    marked = (defect > 0) & (defect >= min(0.5, float(defect.max()) / 2))
    return torch.from_numpy(np.stack([marked, marked | (sound > 0.5)]))
