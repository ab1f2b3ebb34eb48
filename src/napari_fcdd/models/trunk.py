"""A backbone cut down to the outputs that a model needs."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import timm
import torch
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from napari_fcdd.errors import UsageError
from napari_fcdd.models.backbones import Backbone
from napari_fcdd.models.fast_convolution import accelerate, convolve_grey
from napari_fcdd.models.fields import Field, trace_fields

_PROBE_HEIGHT, _PROBE_WIDTH = 320, 256  # unequal, to tell maps from tensors with permuted axes
_PLAIN = ("Conv2d", "Conv2dSame")  # others standardise their weights, which would undo a fold


@dataclass(frozen=True)
class Layer:
    field: Field
    channels: int
    lost_cells: int  # at the borders, to convolutions without padding


class Trunk(nn.Module):
    """Maps (N, 3, H, W) values from 0 to 1 to the named modules' outputs.

    `layers` describes every node of the graph that gives a map, and `outputs` the outputs that do.
    `nodes` names each output's node.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, outputs: Sequence[str], *, fold: bool) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(backbone.mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(backbone.std).view(1, 3, 1, 1))
        try:
            traced = timm.models.create_feature_extractor(backbone.net, list(outputs)).eval()
        except Exception as error:
            raise UsageError(
                f"Backbone '{backbone.name}' cannot be taken apart: {error}"
            ) from error
        self.graph = copy.deepcopy(fx.GraphModule(traced, traced.graph))
        if fold:
            _fold_batch_norm(self.graph)
        accelerate(self.graph)
        self.eval().requires_grad_(False)

        shapes: dict[str, torch.Size] = {}

        def probe(image: Tensor) -> dict[str, Tensor]:
            values: dict[str, Tensor] = {}
            self.visit(image, values.setdefault)
            shapes.update({name: value.shape for name, value in values.items()})
            return values

        fields = trace_fields(probe, torch.zeros(1, 3, _PROBE_HEIGHT, _PROBE_WIDTH))
        self.layers = {
            name: Layer(field, shapes[name][1], _PROBE_HEIGHT // field.stride - shapes[name][2])
            for name, field in fields.items()
            if shapes[name][2] - shapes[name][3] == (_PROBE_HEIGHT - _PROBE_WIDTH) // field.stride
        }
        ends: Any = self.graph.graph.output_node().args[0]
        self.nodes: dict[str, str] = {name: node.name for name, node in ends.items()}
        self.outputs = {
            name: self.layers[node] for name, node in self.nodes.items() if node in self.layers
        }

    def repeat_edges(self) -> None:
        """Pad with the nearest value. Zeros would tell each cell how far away the border is."""
        for layer in self.graph.modules():
            if isinstance(layer, nn.Conv2d) and layer.padding != (0, 0):
                layer.padding_mode = "replicate"

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean).div_(self.std)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Grey `pixels` may come as one channel, which is faster."""
        grey, device = pixels.shape[1] == 1, pixels.device.type
        first, *others = next(iter(self.graph.graph.nodes)).users
        stem = None if others else _layer(self.graph, first)
        if type(stem) is nn.Conv2d and (grey or torch.is_autocast_enabled(device)):
            # Bfloat16's rounding of the first filters is most of its error.
            with torch.autocast(device, enabled=False):
                if grey:
                    start = convolve_grey(stem, pixels, self.mean, self.std)
                else:
                    start = stem(self.normalise(pixels))
            return fx.Interpreter(self.graph).run(pixels, initial_env={first: start})
        if grey:
            pixels = pixels.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
        return self.graph(self.normalise(pixels))

    def visit(self, pixels: Tensor, see: Callable[[str, Tensor], Tensor]) -> dict[str, Tensor]:
        """As `forward`, passing each layer's output through `see` on the way."""
        return _Visitor(self.graph, see).run(self.normalise(pixels))

    def tapped(
        self, pixels: Tensor, layers: Collection[str]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The outputs and the values of `layers`, with gradients from the first of them on."""
        taps: dict[str, Tensor] = {}

        def tap(name: str, value: Tensor) -> Tensor:
            if name not in layers:
                return value
            taps[name] = value if value.requires_grad else value.detach().requires_grad_()
            return taps[name].clone()  # an in-place activation may follow

        return self.visit(pixels, tap), taps


class _Visitor(fx.Interpreter):
    def __init__(self, graph: fx.GraphModule, see: Callable[[str, Tensor], Tensor]) -> None:
        super().__init__(graph)
        self._see, self.extra_traceback = see, False

    def run_node(self, node: fx.Node) -> Any:
        value = super().run_node(node)
        return self._see(node.name, value) if isinstance(value, Tensor) else value


def _layer(module: fx.GraphModule, node: Any) -> nn.Module | None:
    return module.get_submodule(node.target) if node.op == "call_module" else None


def _fold_batch_norm(module: fx.GraphModule) -> None:
    """Merge each batch norm into the convolution before it."""
    for node in module.graph.nodes:
        norm = _layer(module, node)
        if isinstance(norm, nn.BatchNorm2d) and len(node.args[0].users) == 1:
            convolution = _layer(module, node.args[0])
            if isinstance(convolution, nn.Conv2d) and type(convolution).__name__ in _PLAIN:
                module.add_submodule(node.args[0].target, fuse_conv_bn_eval(convolution, norm))
                # Timm's norms carry their activation.
                module.add_submodule(node.target, getattr(norm, "act", nn.Identity()))
