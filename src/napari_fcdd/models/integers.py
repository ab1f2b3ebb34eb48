"""Convolutions in 8-bit integers, by oneDNN. The ranges come from the values as they pass."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.utils import _pair

FULL = 255
_FINEST_STEP = 2.0**-20


@dataclass(frozen=True)
class Bytes:
    """Channels-last (N, C, H, W) `counts` that stand for `counts * step`."""

    counts: Tensor
    step: float

    @classmethod
    def of(cls, rectified: Tensor) -> Bytes:
        step = float(rectified.amax()) / FULL or 1
        return cls((rectified / step).round_().to(torch.uint8), step)

    def floats(self) -> Tensor:
        return self.counts.float().mul_(self.step)

    def halved(self) -> Tensor:
        """As `avg_pool2d(self.floats(), 3, 2, 1)`."""
        return _averaging(self.counts.shape[1]).floats(self)

    def pooled(self, layer: nn.MaxPool2d) -> Bytes:
        form = map(_pair, (layer.kernel_size, layer.stride, layer.padding, layer.dilation))
        counts = torch.ops.quantized.max_pool2d(self.counts, *form, layer.ceil_mode)
        return replace(self, counts=counts)

    def sample(self) -> Tensor:
        """(n, C) counts from all over, away from the borders."""
        rows, columns = (slice(n // 16, n - n // 16, n // 16 | 1) for n in self.counts.shape[2:])
        return self.counts.permute(0, 2, 3, 1)[:, rows, columns].float().flatten(0, 2)


class Form(NamedTuple):
    stride: Any
    padding: Any
    dilation: Any = (1, 1)
    groups: int = 1


class Convolution:
    def __init__(self, weight: Tensor, bias: Tensor | None, form: Form) -> None:
        steps = _widest_pairs(weight).clamp(min=1e-12) / 126
        # Rounding the running sum keeps each kernel's answer to an even brightness.
        totals = (weight / steps).flatten(2).cumsum(2).round()
        counts = totals.diff(prepend=0 * totals[..., :1]).reshape(weight.shape)
        self._lost = (weight - counts * steps).sum(dim=(2, 3))
        counts, steps = counts.to(torch.int8).contiguous(), steps.flatten()
        packed = torch.ops.onednn.qconv_prepack(counts, steps, 1, 0, *form)
        self._weight = packed, steps, torch.zeros(len(steps), dtype=torch.long)
        self._bias = torch.zeros(len(steps)) if bias is None else bias.detach()
        self._form, self._last_step = form, 2.0**-6

    def floats(self, values: Bytes, plus: Tensor | None = None, then: str = "none") -> Tensor:
        """`plus` is written over."""
        return self._run(values, None if plus is None else Bytes(plus, 1), then, None)

    def rectified(self, values: Bytes, plus: Bytes | None) -> Bytes:
        """In the finest power of two that clips nothing. Where the search starts is only a hint."""
        step, fitting, clips = self._last_step, None, False
        while True:
            term = plus and replace(plus, counts=plus.counts.clone())
            result = Bytes(self._run(values, term, "relu", step), step)
            top = int(result.counts.amax())
            fitting, clips = (fitting, True) if top == FULL else (result, clips)
            if fitting and (clips or top > FULL // 2 or step <= _FINEST_STEP):
                self._last_step = fitting.step
                return fitting
            step *= 2 if clips else 0.5

    def _run(self, values: Bytes, plus: Bytes | None, then: str, step: float | None) -> Tensor:
        bias = self._bias
        if self._form.groups == 1:  # make up for the weights' rounding, on the mean input
            bias = bias + self._lost @ values.sample().mean(dim=0) * values.step
        given = values.counts, values.step, 0, *self._weight
        wanted = bias, *self._form, step or 1.0, 0, None if step else torch.float32
        if plus is None:
            return torch.ops.onednn.qconv_pointwise(*given, *wanted, then, [], "")
        return torch.ops.onednn.qconv2d_pointwise.binary(
            *given, plus.counts, *wanted, plus.step, 0, "sum", 1.0, then, [], ""
        )


def _widest_pairs(weight: Tensor) -> Tensor:
    """Each filter's largest sum of like-signed weights over two neighbouring input channels.

    A processor without VNNI adds such pairs of products in 16 bits, which hold 255 × 128.
    """
    pairs = functional.pad(weight, (0, 0, 0, 0, 0, weight.shape[1] % 2)).unflatten(1, (-1, 2))
    sums = torch.maximum(pairs.relu().sum(dim=2), (-pairs).relu().sum(dim=2))
    return sums.amax(dim=(1, 2, 3), keepdim=True)


@cache
def _averaging(channels: int) -> Convolution:
    form = Form((2, 2), (1, 1), groups=channels)
    return Convolution(torch.full((channels, 1, 3, 3), 1 / 9), None, form)
