"""Running a trunk on a change: only the part of each layer that the change reaches is recomputed.

The result is exact. At a layer that is not known to be local, the patches are laid into whole maps
and the rest runs plainly.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from timm import layers as timm_layers
from torch import Tensor, fx, nn
from torch.nn import functional

from napari_fcdd.models.fast_convolution import WideConv2d
from napari_fcdd.models.trunk import Trunk

_POINTWISE_LAYERS = (
    *(nn.Identity, nn.Dropout, nn.BatchNorm2d),
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.SiLU, nn.GELU, nn.Hardswish),
    timm_layers.BatchNormAct2d,
)
_POINTWISE_CALLS = (operator.add, torch.add, functional.relu, torch.relu)

Corners = NDArray[np.int64]  # (N, 2) tops and lefts
Size = tuple[int, int]


@dataclass(frozen=True)
class Patch:
    """N versions of the (1, C, H, W) map `clean`, each differing in one (C, h, w) rectangle."""

    values: Tensor
    corners: Corners
    clean: Tensor

    @property
    def size(self) -> Size:
        return self.values.shape[2], self.values.shape[3]

    def cut(self, corners: Corners, size: Size, outside: float = 0) -> Tensor:
        """The (N, C, *size) rectangles at `corners` of the N versions."""
        if size == self.size and (corners == self.corners).all():
            return self.values
        result = self.values.new_full((len(corners), *size, self.values.shape[1]), outside)
        result = result.permute(0, 3, 1, 2)
        for target, corner, values, own in zip(
            result, corners, self.values, self.corners, strict=True
        ):
            paste(target, self.clean[0], -corner)
            paste(target, values, own - corner)
        return result

    def cut_repeating(self, corners: Corners, size: Size) -> Tensor:
        """As `cut`, with the map's nearest value beyond its edges."""
        result = self.cut(corners, size)
        beyond = np.stack([-corners, corners + size - self.clean.shape[2:]], axis=2).clip(0)
        for target, margins in zip(result, beyond.tolist(), strict=True):
            for values, (before, after) in zip((target, target.mT), margins, strict=True):
                last = values.shape[1] - after - 1
                values[:, :before] = values[:, before, None]
                values[:, last + 1 :] = values[:, last, None]
        return result

    def whole(self) -> Tensor:
        return self.cut(np.zeros_like(self.corners), (self.clean.shape[2], self.clean.shape[3]))

    def change(self) -> Tensor:
        """The rectangles, less what the clean map has there."""
        height, width = self.size
        clean = [self.clean[0, :, y : y + height, x : x + width] for y, x in self.corners.tolist()]
        return self.values - torch.stack(clean)


_PADDINGS: dict[str, Callable[[Patch, Corners, Size], Tensor]] = {
    "zeros": Patch.cut,
    "replicate": Patch.cut_repeating,
}


def paste(target: Tensor, source: Tensor, corner: NDArray[np.int64]) -> None:
    """Copy what fits of (C, h, w) `source` into `target`, with its first cell at `corner`."""
    y, x = corner.tolist()
    top, left = max(y, 0), max(x, 0)
    bottom, right = (
        min(y + source.shape[1], target.shape[1]),
        min(x + source.shape[2], target.shape[2]),
    )
    if top < bottom and left < right:
        target[:, top:bottom, left:right] = source[:, top - y : bottom - y, left - x : right - x]


def enclose(starts: Corners, stops: Corners, limit: Any) -> tuple[Corners, Size]:
    """Rectangles of one size, inside `limit`, that cover what is inside of the given ones."""
    limit = np.array(limit)
    starts, stops = starts.clip(0, limit), stops.clip(0, limit)
    size = np.maximum((stops - starts).max(axis=0), 1)
    return np.minimum(starts, limit - size), (int(size[0]), int(size[1]))


class PatchRunner(fx.Interpreter):
    """Records one clean pass over `pixels`; `outputs` are that pass's."""

    def __init__(self, trunk: Trunk, pixels: Tensor) -> None:
        super().__init__(trunk.graph)
        self.extra_traceback = False
        self._trunk = trunk
        self._clean: dict[str, Tensor] = {}

        def record(name: str, value: Tensor) -> Tensor:
            self._clean[name] = value
            return value.clone() if name in overwritten else value

        overwritten = {
            source.name
            for node in trunk.graph.graph.nodes
            if node.kwargs.get("inplace") or getattr(self._layer(node), "inplace", False)
            for source in node.all_input_nodes
        }
        self.outputs = trunk.visit(pixels, record)
        self._input = next(iter(self._clean.values()))

    def __call__(self, pixels: Tensor, corners: Corners) -> dict[str, Patch | Tensor]:
        """The outputs, where (N, 3, h, w) `pixels` replace the input's at `corners`."""
        return self.run(Patch(self._trunk.normalise(pixels), corners, self._input))

    def _layer(self, node: fx.Node) -> Any:
        return self.fetch_attr(str(node.target)) if node.op == "call_module" else None

    def run_node(self, node: fx.Node) -> Any:
        arguments = self.fetch_args_kwargs_from_env(node)
        inputs = [self.env[source] for source in node.all_input_nodes]
        if node.op in ("placeholder", "output") or not any(isinstance(x, Patch) for x in inputs):
            return super().run_node(node)

        def call(take: Callable[[Patch], Tensor]) -> Any:
            args, kwargs = fx.node.map_aggregate(
                arguments, lambda x: take(x) if isinstance(x, Patch) else x
            )
            return getattr(self, node.op)(node.target, args, kwargs)

        layer = self._layer(node)
        if sliding := _sliding(layer):
            return sliding.apply(inputs[0], self._clean[node.name])
        joins_channels = node.target is torch.cat and (*node.args, node.kwargs.get("dim"))[1] == 1
        pointwise = (
            type(layer) in _POINTWISE_LAYERS or node.target in _POINTWISE_CALLS or joins_channels
        )
        if not (pointwise and all(isinstance(x, Patch) for x in inputs)):
            return call(Patch.whole)
        clean = self._clean[node.name]
        starts = np.min([patch.corners for patch in inputs], axis=0)
        stops = np.max([patch.corners + patch.size for patch in inputs], axis=0)
        corners, size = enclose(starts, stops, clean.shape[2:])
        return Patch(call(lambda patch: patch.cut(corners, size)), corners, clean)


@dataclass(frozen=True)
class _Sliding:
    """A convolution or pooling, with `unpadded` as its function of an already padded input."""

    kernel: NDArray[np.int64]
    stride: NDArray[np.int64]
    padding: NDArray[np.int64]
    cut: Callable[[Patch, Corners, Size], Tensor]
    unpadded: Callable[[Tensor], Tensor]

    def apply(self, patch: Patch, clean: Tensor) -> Patch:
        starts = -((self.kernel - 1 - self.padding - patch.corners) // self.stride)
        stops = (patch.corners + patch.size - 1 + self.padding) // self.stride + 1
        corners, size = enclose(starts, stops, clean.shape[2:])
        height, width = ((np.array(size) - 1) * self.stride + self.kernel).tolist()
        seen = self.cut(patch, corners * self.stride - self.padding, (height, width))
        return Patch(self.unpadded(seen), corners, clean)


def _sliding(layer: Any) -> _Sliding | None:
    kind, dilation = type(layer), 1
    cut = _PADDINGS.get(getattr(layer, "padding_mode", "zeros"))
    unpadded: Callable[[Tensor], Tensor]
    if cut is None:
        return None
    if kind is WideConv2d:
        unpadded = partial(layer.padded_by, padding=0)
    elif kind is nn.Conv2d and not isinstance(layer.padding, str):
        dilation = layer.dilation
        settings = ("weight", "bias", "stride", "dilation", "groups")
        unpadded = partial(functional.conv2d, **{name: getattr(layer, name) for name in settings})
    elif kind is nn.MaxPool2d and layer.dilation == 1:
        cut = partial(Patch.cut, outside=-np.inf)
        unpadded = nn.MaxPool2d(layer.kernel_size, layer.stride)
    elif kind is nn.AvgPool2d and layer.count_include_pad and not layer.ceil_mode:
        unpadded = nn.AvgPool2d(layer.kernel_size, layer.stride)
    else:
        return None
    kernel, stride, padding = (
        np.broadcast_to(n, 2) for n in (layer.kernel_size, layer.stride, layer.padding)
    )
    return _Sliding((kernel - 1) * dilation + 1, stride, padding, cut, unpadded)
