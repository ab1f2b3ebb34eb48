"""A draft of a trunk's outputs, computed in 8-bit integers in half of the time or less."""

import operator
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from napari_fcdd.models.fast_convolution import WideConv2d
from napari_fcdd.models.integers import FULL, Bytes, Convolution, Form
from napari_fcdd.models.trunk import Trunk

_MID_GREY = 114  # pads the image; near every backbone's mean, so that little is left to correct
_LEAST_SPREAD = 2.5  # steps; the error is then a fifth of the spread
_MOST_ERROR = 0.07  # of the spread, on the test pattern; photos give up to twice as much

# By input channels. Kept apart from the layers, since packed weights cannot be copied or pickled.
_packed: WeakKeyDictionary[nn.Conv2d, dict[int, Convolution]] = WeakKeyDictionary()


class TooRough(Exception):
    """Eight bits cannot hold these features."""


def suits(trunk: Trunk) -> bool:
    """Whether its layers are known here, and its draft of a test pattern is close.

    Some networks have a few channels so loud that eight bits lose the others.
    """

    def known(node: fx.Node) -> bool:
        if node.op != "call_module":
            return node.op in ("placeholder", "output") or node.target is operator.add
        layer = trunk.graph.get_submodule(str(node.target))
        if isinstance(layer, nn.Conv2d):
            form = layer.groups, layer.dilation, layer.padding_mode
            return type(layer) in (nn.Conv2d, WideConv2d) and form == (1, (1, 1), "zeros")
        return type(layer) in (nn.Identity, nn.ReLU, nn.MaxPool2d)

    if not all(map(known, trunk.graph.graph.nodes)):
        return False
    noise = torch.rand(1, 128, 128, 3, generator=torch.Generator().manual_seed(0))
    pattern = functional.avg_pool2d(noise.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False)
    try:
        drafts = draft(trunk, pattern, ())
    except TooRough:
        return False
    errors = [
        (drafts[name] - true).square().mean().sqrt() / true.std(dim=(2, 3)).mean()
        for name, true in trunk(pattern).items()
    ]
    return all(error < _MOST_ERROR for error in errors)


def draft(trunk: Trunk, pixels: Tensor, halved: Collection[str]) -> dict[str, Tensor]:
    """As `trunk(pixels)`, with the outputs named in `halved` averaged down to half their size."""
    least, most = pixels.aminmax()
    if not 0 <= least <= most <= 1:
        raise TooRough
    outputs = {}
    for name, values in _Runner(trunk, pixels).run(pixels).items():
        if name in halved or not isinstance(values, Tensor):
            values = _in_bytes(values)
            if values.sample().std(dim=0, correction=0).median() < _LEAST_SPREAD:
                raise TooRough
            values = values.halved() if name in halved else values.floats()
        outputs[name] = values
    return outputs


@dataclass(frozen=True)
class _Pending:
    """A convolution that waits for its residual and its ReLU, to do all three in one pass."""

    convolution: Convolution
    values: Bytes
    plus: Bytes | Tensor | None = None

    def rectified(self) -> Bytes | Tensor:
        if isinstance(self.plus, Tensor):
            return self.convolution.floats(self.values, self.plus, "relu")
        return self.convolution.rectified(self.values, self.plus)


def _in_bytes(values: _Pending | Bytes | Tensor) -> Bytes:
    if isinstance(values, _Pending):  # without a ReLU, it may be negative
        raise TooRough
    return values if isinstance(values, Bytes) else Bytes.of(values)


class _Runner(fx.Interpreter):
    def __init__(self, trunk: Trunk, pixels: Tensor) -> None:
        super().__init__(trunk.graph)
        self._trunk, self._pixels, self.extra_traceback = trunk, pixels, False

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        layer, (values,) = self.fetch_attr(target), args
        if isinstance(layer, nn.Conv2d):
            first = values is self._pixels
            values = _paired_pixels(layer, values) if first else _in_bytes(values)
            packed, channels = _packed.setdefault(layer, {}), values.counts.shape[1]
            if channels not in packed:
                packed[channels] = (
                    _paired_layer(layer, self._trunk, grey=self._pixels.shape[1] == 1)
                    if first
                    else Convolution(layer.weight, layer.bias, Form(layer.stride, layer.padding))
                )
            return _Pending(packed[channels], values)
        if isinstance(layer, nn.MaxPool2d):
            return _in_bytes(values).pooled(layer)
        if isinstance(layer, nn.ReLU) and isinstance(values, _Pending):
            return values.rectified()
        return values

    def call_function(self, target: Any, args: Any, kwargs: Any) -> _Pending:
        """The sum of a residual block."""
        main, other = args
        if not isinstance(main, _Pending) or main.plus is not None:
            raise TooRough
        if isinstance(other, _Pending) and other.plus is None:
            return replace(main, plus=other.convolution.floats(other.values))
        return replace(main, plus=_in_bytes(other))


def _paired_pixels(layer: nn.Conv2d, pixels: Tensor) -> Bytes:
    """The first layer's input, padded, with the columns of each stride side by side as channels.

    The processor multiplies four channels at once. One more channel tells the image from its
    padding, which stands for the mean colour.
    """
    count, channels, height, width = pixels.shape
    (top, left), size, stride = map(int, layer.padding), layer.kernel_size[1], layer.stride[1]
    pairs = (width + 2 * left - size) // stride + -(-size // stride)
    shape = count, height + 2 * top, pairs * stride, channels + 1
    counts = torch.full(shape, _MID_GREY, dtype=torch.uint8)
    image = counts[:, top : top + height, left : left + width].permute(0, 3, 1, 2)
    image[:, :-1], image[:, -1] = (pixels[..., : image.shape[3]] * FULL).round_(), FULL
    return Bytes(counts.view(*shape[:2], pairs, -1).permute(0, 3, 1, 2), 1 / FULL)


def _paired_layer(layer: nn.Conv2d, trunk: Trunk, *, grey: bool) -> Convolution:
    """The first layer for `_paired_pixels`, with the normalisation folded in."""
    weight, (down, across) = layer.weight / trunk.std, layer.stride
    offset = (weight * (_MID_GREY - FULL * trunk.mean)).sum(dim=1, keepdim=True)
    weight = weight.sum(dim=1, keepdim=True) if grey else weight
    weight = torch.cat([weight, offset / (FULL - _MID_GREY)], dim=1)
    bias = (0 if layer.bias is None else layer.bias) - weight.sum(dim=(1, 2, 3)) * _MID_GREY / FULL
    weight = functional.pad(weight, (0, -weight.shape[3] % across)).unflatten(3, (-1, across))
    weight = weight.permute(0, 4, 1, 2, 3).flatten(1, 2)
    return Convolution(weight, bias, Form((down, 1), (0, 0)))
