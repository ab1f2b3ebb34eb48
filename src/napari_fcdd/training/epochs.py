"""The training loop of every model but the FCDD: epochs over images, keeping the best one."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_fcdd.progress import Listener, Progress
from napari_fcdd.training.cache import Tensors
from napari_fcdd.training.survey import Survey

_VALIDATION_SHARE = 0.2

Outputs = Callable[[Tensor, bool], Tensor]  # of the images' indices, and whether this is training


class Task:
    """The truth to learn, split into training and validation images, with classes balanced."""

    def __init__(self, survey: Survey) -> None:
        samples = [item.sample for item in survey.items]
        self._regression = not survey.classes
        if self._regression:
            values = torch.tensor([sample.target for sample in samples], dtype=torch.float64)
            self._mean, self._spread = float(values.mean()), float(values.std(correction=0)) or 1
            self.truth = ((values - self._mean) / self._spread).float()
            groups = torch.zeros(len(samples), dtype=torch.long)
        else:
            self.truth = groups = torch.tensor([survey.classes.index(s.label) for s in samples])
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

    def limit_to(self, usable: Tensor) -> None:
        """Learn from, and validate on, only these images. One of them serves both, if need be."""
        training, validation = (side[usable[side]] for side in (self.training, self.validation))
        self.held_out &= bool(len(training) and len(validation))
        self.training = training if len(training) else validation
        self.validation = validation if len(validation) else training

    def draw(self, count: int) -> Tensor:
        return self.training[
            torch.multinomial(self._weights[self.training], count, replacement=True)
        ]

    def losses(self, outputs: Tensor, indices: Tensor) -> Tensor:
        truth = self.truth[indices].to(outputs.device)
        if self._regression:
            return functional.mse_loss(outputs[:, 0], truth, reduction="none")
        return functional.cross_entropy(outputs, truth, reduction="none")

    def validation_loss(self, losses: Tensor) -> float:
        weights = self._weights[self.validation]
        return float(losses @ weights / weights.sum())

    def restore_units(self, last: nn.Linear) -> None:
        """Make a regression's last layer give the measured units."""
        if self._regression:
            last.weight.mul_(self._spread)
            last.bias.mul_(self._spread).add_(self._mean)


@dataclass(frozen=True)
class Checkpoint:
    loss: float
    trained: nn.Module
    weights: Tensors
    outputs: Tensor  # on the validation images


class Epochs:
    """Keeps the `best` epoch over all its runs. A run ends after `patience` epochs without gain."""

    def __init__(
        self, task: Task, epochs: int, listener: Listener, patience: int | None = None
    ) -> None:
        self._task, self._epochs, self._listener = task, epochs, listener
        self._patience = patience or epochs
        self.best: Checkpoint | None = None

    def run(
        self,
        trained: nn.Module,
        optimiser: torch.optim.Optimizer,
        outputs: Outputs,
        losses: Callable[[Tensor, Tensor], Tensor],
        *,
        batch: int,
        steps: int,
        stage: str = "Training",
    ) -> float:
        """Return this run's least validation loss."""
        task, total, history = self._task, self._epochs * steps, []
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, total)
        trained.requires_grad_()
        for epoch in range(self._epochs):
            for step in range(epoch * steps, (epoch + 1) * steps):
                indices = task.draw(batch)
                loss = losses(outputs(indices, True), indices).mean()
                optimiser.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(trained.parameters(), 10)
                optimiser.step()
                schedule.step()
                if not isinstance(trained, nn.Linear) or step % 20 == 0:
                    done = Progress(stage, step + 1, total, loss.item())
                    self._listener(replace(done, stoppable=self.best is not None))
            with torch.no_grad():
                checked = torch.cat(
                    [outputs(part, False).cpu() for part in task.validation.split(batch)]
                )
            history.append(task.validation_loss(losses(checked, task.validation)))
            if self.best is None or history[-1] < self.best.loss:
                self.best = Checkpoint(
                    history[-1], trained, copy.deepcopy(trained.state_dict()), checked
                )
            if epoch - int(np.argmin(history)) >= self._patience:
                break
        return min(history)

    def restore(self) -> Checkpoint:
        """Put the best weights back."""
        assert self.best
        self.best.trained.load_state_dict(self.best.weights)
        return self.best
