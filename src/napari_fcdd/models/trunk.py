"""A backbone cut down to the outputs that a model needs."""

import copy
from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from napari_fcdd.errors import UsageError
from napari_fcdd.models.backbones import Backbone
from napari_fcdd.models.fields import Field, trace_fields
from napari_fcdd.models.winograd import accelerate

PROBE_SIDE = 256
_PLAIN = ("Conv2d", "Conv2dSame")  # others standardise their weights, which would undo a fold


class Trunk(nn.Module):
    """Maps (N, 3, H, W) values from 0 to 1 to the named modules' outputs.

    `fields` and `channels` describe each output that is a map.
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
            outputs = self(image)
            shapes.update({name: output.shape for name, output in outputs.items()})
            return outputs

        self.fields: dict[str, Field] = trace_fields(
            probe, torch.zeros(1, 3, PROBE_SIDE, PROBE_SIDE)
        )
        self.channels = {name: shapes[name][1] for name in self.fields}
        # Convolutions without padding lose cells at the border.
        self.lost_cells = {
            name: PROBE_SIDE // field.stride - shapes[name][2]
            for name, field in self.fields.items()
        }

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean).div_(self.std)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        return self.graph(self.normalise(pixels))

    def tapped(self, pixels: Tensor, first: str) -> dict[str, Tensor]:
        """As `forward`, recording gradients from the output `first` on, though all is frozen."""
        start = self.graph.graph.output_node().args[0][first]  # type: ignore[index, call-overload]

        class Tapping(fx.Interpreter):
            def run_node(self, node: fx.Node) -> Any:
                value = super().run_node(node)
                # The copy lets an in-place activation follow.
                return value.detach().requires_grad_().clone() if node is start else value

        return Tapping(self.graph).run(self.normalise(pixels))


def _fold_batch_norm(module: fx.GraphModule) -> None:
    """Merge each batch norm into the convolution before it."""

    def layer(node: Any) -> nn.Module | None:
        return module.get_submodule(node.target) if node.op == "call_module" else None

    for node in module.graph.nodes:
        norm = layer(node)
        if isinstance(norm, nn.BatchNorm2d) and len(node.args[0].users) == 1:
            convolution = layer(node.args[0])
            if isinstance(convolution, nn.Conv2d) and type(convolution).__name__ in _PLAIN:
                module.add_submodule(node.args[0].target, fuse_conv_bn_eval(convolution, norm))
                # Timm's norms carry their activation.
                module.add_submodule(node.target, getattr(norm, "act", nn.Identity()))
