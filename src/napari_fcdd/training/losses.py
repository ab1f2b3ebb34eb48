"""The FCDD loss, on pseudo-Huber values A."""

import torch
from torch import Tensor
from torch.nn import functional

_MARGIN = 2  # log odds


def defect_loss(anomaly: Tensor) -> Tensor:
    """−log(1 − exp(−A)), which pushes A up. A good image's or cell's loss is A itself."""
    return -torch.log(-torch.expm1(-anomaly - 1e-12))


def order_loss(hot: Tensor, cold: Tensor) -> Tensor:
    """Asks only that a defect be likelier at `hot` than at `cold`, however likely it is at both."""
    return functional.softplus(_log_odds(cold) - _log_odds(hot) + _MARGIN)


def _log_odds(anomaly: Tensor) -> Tensor:
    return anomaly - defect_loss(anomaly)


def map_loss(maps: Tensor, defect: Tensor, sound: Tensor) -> Tensor:
    """The paper's loss for each of (N, h, w) maps, given the cells' defective and sound shares.

    An image label is the case where one of the two is 1 everywhere.
    """
    pushed = defect_loss((defect * maps).mean(dim=(1, 2)))
    return (sound * maps).mean(dim=(1, 2)) + pushed * (defect.amax(dim=(1, 2)) > 0)
