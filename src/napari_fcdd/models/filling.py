"""Filling in a map's broad defects, of which single cells give only patchy evidence."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

_FLOOR = 1e-8  # keeps the logarithm finite
_NARROWEST = 5  # cells; a thinner defect is not widened
_GAIN = 10  # a broad warm area is likelier to be a defect than one cell that is as warm


def filled(cells: Tensor) -> Tensor:
    """Raise (h, w) `cells` where a broad area is warm. Those that are 0 were left out, and stay so.

    No cell reaches the hottest near it, so the peak and the score are as they were.
    """
    level = _mean(cells.clamp(min=_FLOOR).log(), 3)
    level = _over(torch.maximum, _over(torch.minimum, level, _NARROWEST), _NARROWEST)
    broad, hottest = _GAIN * _mean(level, 7).exp(), _over(torch.maximum, cells, 13)
    return torch.maximum(cells, hottest * (broad / (broad + hottest))) * (cells > 0)


def _mean(values: Tensor, side: int) -> Tensor:
    return _over(torch.add, values, side) / side**2


def _over(combine: Callable[[Tensor, Tensor], Tensor], values: Tensor, side: int) -> Tensor:
    """Combine the square around each cell. Torch's pooling is far slower on a single channel."""
    padded = functional.pad(values[None, None], [side // 2] * 4, mode="replicate")[0, 0]
    for axis, count in enumerate(values.shape):
        padded = reduce(combine, (padded.narrow(axis, shift, count) for shift in range(side)))
    return padded
