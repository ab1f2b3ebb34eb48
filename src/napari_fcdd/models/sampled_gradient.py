"""A linear layer whose weights' gradient is estimated from the rows that matter."""

from typing import Any

import torch
from torch import Tensor

_ROWS = 1024  # the chances add up to this before they are capped at 1; about 400 are then kept


class SampledGradient(torch.autograd.Function):
    """`rows @ weight + bias`, where `rows` need no gradient.

    Most cells are soon judged right and teach next to nothing. Each row is kept with a chance that
    grows with its gradient, and divided by that chance, so the estimate has no bias.
    """

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(rows)
        return torch.addmm(bias, rows, weight)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor, Tensor]:
        (rows,), (gradient,) = context.saved_tensors, gradients
        sizes = gradient.norm(dim=1).float()
        chances = (_ROWS * sizes / sizes.sum()).clamp_(max=1)
        kept = (torch.rand_like(chances) < chances).nonzero()[:, 0]
        scaled = (gradient.index_select(0, kept) / chances[kept, None]).to(gradient.dtype)
        return None, rows.index_select(0, kept).to(scaled.dtype).T @ scaled, gradient.sum(dim=0)
