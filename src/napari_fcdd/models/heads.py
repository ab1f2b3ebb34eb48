"""The trainable end of an FCDD: from features to the anomaly map A."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_fcdd.models import tiling
from napari_fcdd.models.device import fast_precision
from napari_fcdd.models.fast_convolution import accelerate, project
from napari_fcdd.models.novelty import Novelty
from napari_fcdd.models.sampled_gradient import SampledGradient

MEMBERS = 4
EVERY = slice(None)
_ABSENT = torch.empty(0)
_HIDDEN = 64
_CONTEXT_WEIGHT = 0.75
_NOVELTY_WEIGHT = 0.25
_BAND = 16384  # cells at a time, so that the hidden layer stays in the processor's cache


def pseudo_huber(phi: Tensor) -> Tensor:
    """sqrt(φ² + 1) − 1, in a form that does not cancel near zero."""
    squared = phi.square()
    return squared / ((squared + 1).sqrt() + 1)


@dataclass(frozen=True)
class Features:
    """(N, C, h, w) `detail` cells, which lie at `rows` and `columns` of the coarser `context`."""

    detail: Tensor
    context: Tensor = _ABSENT
    rows: Tensor = _ABSENT
    columns: Tensor = _ABSENT


class Standardise(nn.Module):
    """Centres and scales the last axis."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def fit(self, rows: Tensor) -> None:
        spread = rows.std(dim=0, correction=0)
        self.mean.copy_(rows.mean(dim=0))
        # A channel that is nearly silent here may fire elsewhere, and must not explode.
        self.scale.copy_(1 / (spread + 0.1 * spread.mean() + 0.01 * self.mean.abs().mean() + 1e-6))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) * self.scale


class CellHead(nn.Module):
    """`MEMBERS` small nets of 1×1 convolutions, averaged.

    Each member trains with one fold of the images left out, so that every training image also
    gets a score from a head that has not seen it.
    """

    def __init__(self, detail: int, context: int) -> None:
        super().__init__()
        self.detail_scale, self.context_scale = Standardise(detail), Standardise(context)
        self.novelty = Novelty(context)
        self.context_inputs = slice(detail, detail + context)
        inputs = detail + context + 1
        self.weight = nn.Parameter(torch.randn(inputs, MEMBERS, _HIDDEN) * 0.5 / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(MEMBERS, _HIDDEN))
        self.out_weight = nn.Parameter(torch.randn(MEMBERS, _HIDDEN) * 0.02)
        self.out_bias = nn.Parameter(torch.full((MEMBERS,), -3.0))

    def novelty_of(self, context: Tensor, fold: int | None = None) -> Tensor:
        """(N, C, h, w) context features to (N, h, w, 1)."""
        return self.novelty(self.context_scale(context.permute(0, 2, 3, 1)), fold)

    def describe(self, context: Tensor, novelty: Tensor) -> Tensor:
        """(N, C, h, w) context features, standardised, with their novelty as one more channel."""
        cells = _CONTEXT_WEIGHT * self.context_scale(context.permute(0, 2, 3, 1))
        return torch.cat([cells, novelty], dim=-1).permute(0, 3, 1, 2)

    def on_cells(self, cells: Tensor) -> Tensor:
        """Each member's A, (n, MEMBERS), for rows of standardised detail and described context."""
        hidden = SampledGradient.apply(cells, self.weight.flatten(1), self.bias.flatten())
        apart = torch.block_diag(*self.out_weight).T
        return _anomaly(
            (hidden.relu_() @ apart).float() + self.out_bias + _NOVELTY_WEIGHT * cells[:, -1:]
        )

    def forward(self, features: Features) -> Tensor:
        """The (1, h, w) map of one image."""
        context = self.describe(features.context, self.novelty_of(features.context))
        return self.on_described(features, context)

    def on_described(
        self, features: Features, context: Tensor, member: int | None = None
    ) -> Tensor:
        """As `on_cells` over a grid, but the context is projected before it is upsampled."""
        chosen = EVERY if member is None else slice(member, member + 1)
        weight, bias = self.detail_term(chosen)
        terms = self.context_term(context, chosen) + functional.pad(bias, (0, 1))
        height, width = features.detail.shape[2:]
        bands = []
        for band in tiling.spans(height, max(1, _BAND // width)):
            detail = features.detail[0, :, band].permute(1, 2, 0).float()
            hidden = project(detail, weight)
            bands.append(self.combine(hidden, terms, features.rows[band], features.columns, chosen))
        return torch.cat(bands)[None]

    def in_one_pass(self, features: Features) -> Tensor:
        """As `forward`, with no step that depends on the size; gives (h, w)."""
        weight, bias = self.detail_term()
        terms = self.context_term(
            self.describe(features.context, self.novelty_of(features.context))
        )
        terms = tiling.resample(terms.permute(2, 0, 1)[None], features.rows, features.columns)
        terms = terms[0].permute(1, 2, 0)
        hidden = features.detail[0].permute(1, 2, 0) @ weight + bias + terms[..., :-1]
        return self._together(hidden, terms[..., -1], EVERY)

    def detail_term(self, chosen: slice = EVERY) -> tuple[Tensor, Tensor]:
        """The weight and bias that take raw detail features to the hidden layer."""
        scale = self.detail_scale
        weight = self.weight[: len(scale.mean), chosen].flatten(1) * scale.scale[:, None]
        return weight, self.bias[chosen].flatten() - scale.mean @ weight

    def context_term(self, context: Tensor, chosen: slice = EVERY) -> Tensor:
        """(1, C, h, w) described context to (h, w, hidden + 1): its term, then the novelty."""
        cells = context[0].permute(1, 2, 0)
        weight = self.weight[self.context_inputs.start :, chosen].flatten(1)
        return torch.cat([project(cells, weight), cells[..., -1:]], dim=-1)

    def combine(
        self, detail: Tensor, terms: Tensor, rows: Tensor, columns: Tensor, chosen: slice = EVERY
    ) -> Tensor:
        """The map of an (h, w, hidden) `detail` term at `rows` and `columns` of `terms`.

        `detail` is written over.
        """
        near_rows, down = tiling.interpolation(rows.to(terms.device), len(terms))
        near_columns, across = tiling.interpolation(columns.to(terms.device), terms.shape[1])
        near = terms[near_rows, near_columns]
        spread = (across @ near[..., :-1]).flatten(1).float()
        with fast_precision(False):  # such thin products are slower in bfloat16
            hidden = detail.float().flatten(1).addmm_(down, spread)
            novelty = (down @ near[..., -1].float() @ across.T).flatten()
            cells = self._together(hidden.view(len(novelty), -1), novelty, chosen)
        return cells.view(len(rows), -1)

    def _together(self, hidden: Tensor, novelty: Tensor, chosen: slice) -> Tensor:
        """The A of the chosen members' mean logit."""
        weight = self.out_weight[chosen]
        logits = (hidden.relu_() @ (weight.flatten() / len(weight))).float()
        return _anomaly(logits + self.out_bias[chosen].mean() + _NOVELTY_WEIGHT * novelty)


def _anomaly(logits: Tensor) -> Tensor:
    # Softplus makes φ = 0 a whole half-line, which a small head reaches far more easily.
    return pseudo_huber(functional.softplus(logits))


class PaperHead(nn.Module):
    """Convolution, batch norm and ReLU twice, then one more convolution."""

    def __init__(self, channels: int, width: int = 512) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs in (channels, width):
            convolution = nn.Conv2d(inputs, width, 3, padding=1, bias=False)
            self.layers.extend([convolution, nn.BatchNorm2d(width), nn.ReLU()])
        self.layers.append(nn.Conv2d(width, 1, 1))
        accelerate(self)

    def forward(self, features: Features) -> Tensor:
        """The (N, h, w) map."""
        return pseudo_huber(self.layers(features.detail.float())[:, 0].float())
