"""Small networks that learn from pixels. `losses` gives one loss per image."""

import itertools
from abc import abstractmethod
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_fcdd.data.geometry import Grid
from napari_fcdd.models.baselines.base import Baseline, Pass

_SPARSITY = 0.1  # how active a sparse autoencoder's units should be on average


class Learner(Baseline):
    @abstractmethod
    def losses(self, pixels: Tensor, classes: Tensor, masks: Tensor) -> Tensor:
        """`masks` is (N, 2, H, W): where there is a defect, and where anything is known."""


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 2 + stride, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Sorter(Learner):
    body: nn.Module
    last: nn.Module

    def run(self, pixels: Tensor) -> Pass:
        features = self.body(pixels - 0.5)
        if features.ndim == 4:
            features = torch.cat([features.mean(dim=(2, 3)), features.amax(dim=(2, 3))], dim=1)
        return Pass(self.last(features), features)

    def losses(self, pixels: Tensor, classes: Tensor, masks: Tensor) -> Tensor:
        return functional.cross_entropy(self(pixels), classes, reduction="none")


class ShallowCnn(_Sorter):
    """Each of `depth` blocks halves the image and, up to eightfold, doubles the `width`."""

    def __init__(self, depth: int, width: int, classes: int) -> None:
        super().__init__()
        widths = [3, *(width * min(2**n, 8) for n in range(depth))]
        self.body = nn.Sequential(
            *(
                _block(*pair).append(nn.MaxPool2d(2, ceil_mode=True))
                for pair in itertools.pairwise(widths)
            )
        )
        self.last = nn.Linear(2 * widths[-1], classes)


class Mlp(_Sorter):
    def __init__(self, size: int, depth: int, width: int, classes: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Flatten())
        for inputs in [3 * size**2, *[width] * (depth - 1)]:
            self.body.extend([nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU()])
        self.last = nn.Sequential(nn.Dropout(0.3), nn.Linear(width, classes))


class Autoencoder(Learner):
    """The map is the reconstruction's error, blurred, in units of a good image's `usual` one."""

    grid = Grid(2, 0.5)
    usual: Tensor

    def __init__(self, loss: Literal["plain", "variational", "sparse"], code: int = 16) -> None:
        super().__init__()
        self._loss, widths = loss, (3, 16, 32, 64, 64)
        self.encoder = nn.Sequential(*(_block(*pair, 2) for pair in itertools.pairwise(widths)))
        self.encoder.append(nn.Conv2d(widths[-1], code * (1 + (loss == "variational")), 1))
        self.decoder = _block(code, widths[-1])
        for inputs, outputs in itertools.pairwise(widths[::-1]):
            self.decoder.append(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1))
            self.decoder.extend(
                [nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)] if outputs > 3 else []
            )
        self.register_buffer("usual", torch.ones(()))

    def run(self, pixels: Tensor) -> Pass:
        code, _ = self._encode(pixels)
        picture = self._decode(code, pixels)
        error = functional.avg_pool2d((picture - pixels).square().mean(dim=1), 2)
        cells = functional.avg_pool2d(error, 3, 1, 1, count_include_pad=False) / self.usual
        return Pass(cells.amax(dim=(1, 2))[:, None], code.flatten(1), cells, picture)

    def losses(self, pixels: Tensor, classes: Tensor, masks: Tensor) -> Tensor:
        code, penalty = self._encode(pixels)
        return 100 * (self._decode(code, pixels) - pixels).square().mean(dim=(1, 2, 3)) + penalty

    def _encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        code = self.encoder(pixels - 0.5)
        if self._loss == "variational":
            mean, log_variance = code.chunk(2, dim=1)
            divergence = (mean.square() + log_variance.exp() - 1 - log_variance).mean(dim=(1, 2, 3))
            noise = torch.randn_like(mean) * (log_variance / 2).exp() if self.training else 0
            return mean + noise, 0.01 * divergence
        if self._loss == "sparse":
            activity = code.sigmoid().mean(dim=(0, 2, 3))
            wanted = torch.full_like(activity, _SPARSITY)
            return code.sigmoid(), 0.5 * functional.binary_cross_entropy(activity, wanted)
        return code, code.new_zeros(())

    def _decode(self, code: Tensor, like: Tensor) -> Tensor:
        return functional.interpolate(self.decoder(code), like.shape[2:], mode="bilinear") + 0.5


class SparseCode(nn.Module):
    """A sparse autoencoder as a descriptor."""

    def __init__(self) -> None:
        super().__init__()
        self.autoencoder = Autoencoder("sparse", code=32)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.autoencoder.run(pixels).embedding


class UNet(Learner):
    """The map is −log P(sound), an FCDD's scale, and the score is its peak."""

    grid = Grid(2, 0.5)

    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        widths = [3, *(width * min(2**n, 8) for n in range(depth))]
        self.down = nn.ModuleList(
            _block(a, b, 2).extend(_block(b, b)) for a, b in itertools.pairwise(widths)
        )
        rising = list(itertools.pairwise(widths[:0:-1]))
        self.narrow = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in rising)
        self.up = nn.ModuleList(_block(2 * b, b) for _, b in rising)
        self.last = nn.Conv2d(width, 1, 1)
        self.last.bias = nn.Parameter(torch.full((1,), -3.0))

    def run(self, pixels: Tensor) -> Pass:
        logits, deepest = self._logits(pixels)
        cells = functional.softplus(logits)
        return Pass(cells.amax(dim=(1, 2))[:, None], deepest.mean(dim=(2, 3)), cells)

    def losses(self, pixels: Tensor, classes: Tensor, masks: Tensor) -> Tensor:
        """Cross entropy, with the Dice loss so that small defects count as much as large ones."""
        logits, _ = self._logits(pixels)
        defect, known = functional.adaptive_max_pool2d(masks, logits.shape[1:]).unbind(dim=1)
        entropy = functional.binary_cross_entropy_with_logits(
            logits, defect, known, reduction="none"
        )
        chances = logits.sigmoid() * known
        dice = 2 * (chances * defect).sum((1, 2)) / ((chances + defect).sum((1, 2)) + 1e-3)
        return entropy.mean(dim=(1, 2)) + (1 - dice) * defect.amax(dim=(1, 2))

    def _logits(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        levels = [pixels - 0.5]
        for block in self.down:
            levels.append(block(levels[-1]))
        values = levels[-1]
        for narrow, block, skip in zip(self.narrow, self.up, levels[-2:0:-1], strict=True):
            wide = functional.interpolate(narrow(values), skip.shape[2:])
            values = block(torch.cat([wide, skip], dim=1))
        return self.last(values)[:, 0], levels[-1]
