"""A CNN that sorts whole images into classes, or predicts one value."""

import torch
from torch import Tensor, nn

from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.errors import UsageError
from napari_fcdd.header import ClassifierLayout
from napari_fcdd.models.backbones import Backbone
from napari_fcdd.models.device import as_batch, fast_precision
from napari_fcdd.models.heads import Standardise
from napari_fcdd.models.network import Network, Reading
from napari_fcdd.models.trunk import Trunk
from napari_fcdd.progress import Listener, silent


def plan_classifier(backbone: Backbone, outputs: int, *, own_head: bool) -> ClassifierLayout:
    """With `own_head` only the last layer is new; else the three deepest stages are pooled."""
    stages = tuple(backbone.stages().values())
    pooled = () if own_head else stages[-3:]
    return ClassifierLayout(backbone=backbone.name, stages=stages, pooled=pooled, outputs=outputs)


class Classifier(Network):
    """A trunk, pooled to one vector, and a linear layer.

    Pooling each stage's maximum beside its mean keeps a small defect from being averaged away.
    `good` is the good class's index, if there is one.
    """

    def __init__(self, layout: ClassifierLayout, backbone: Backbone, good: int | None) -> None:
        super().__init__()
        self.layout, self.good = layout, good
        if layout.pooled:
            self.used_outputs = layout.pooled
            self.trunk = Trunk(backbone, layout.stages, fold=False)
            width = 2 * sum(self.trunk.outputs[stage].channels for stage in layout.pooled)
        else:
            name = backbone.last_layer
            replaced = backbone.net.get_submodule(name)
            if not isinstance(replaced, nn.Linear):
                raise UsageError(f"Backbone '{backbone.name}' does not end in a linear layer.")
            backbone.net.set_submodule(name, nn.Identity())
            self.used_outputs, width = (name,), replaced.in_features
            self.trunk = Trunk(backbone, [*layout.stages, name], fold=False)
            backbone.net.set_submodule(name, replaced)
        self.scale, self.last = Standardise(width), nn.Linear(width, layout.outputs)
        # VGG's last stage is a bare pooling; its last convolutions make the finer map.
        last, before = (self.trunk.outputs[stage].field for stage in layout.stages[:-3:-1])
        bare = last.size - before.size <= 2 * before.stride
        self.map_stage = layout.stages[-2 if bare else -1]
        self.grid = self.trunk.outputs[self.map_stage].field.grid

    def vector(self, outputs: dict[str, Tensor]) -> Tensor:
        """The trunk's outputs as (N, D) features for the last layer."""
        if not self.layout.pooled:
            return outputs[self.used_outputs[0]].float()
        maps = [outputs[stage].float() for stage in self.layout.pooled]
        return torch.cat(
            [pooled for m in maps for pooled in (m.mean((2, 3)), m.amax((2, 3)))], dim=1
        )

    def finish(self, outputs: dict[str, Tensor]) -> Tensor:
        return self.last(self.scale(self.vector(outputs)))

    def features(self, pixels: Tensor) -> Tensor:
        with fast_precision():
            return self.vector(self.trunk(pixels))

    def forward(self, pixels: Tensor) -> Tensor:
        """(N, 3, H, W) to (N, classes) logits, or (N, 1) values."""
        return self.last(self.scale(self.features(pixels)))

    def read(self, image: Prepared, listener: Listener = silent) -> Reading:
        """The map is Grad-CAM of the likeliest defect class."""
        node = self.trunk.nodes[self.map_stage]
        with torch.enable_grad():
            outputs, taps = self.trunk.tapped(as_batch(image.read()), [node])
            logits = self.finish(outputs)[0]
            evidence = class_evidence(logits, self.good, likeliest_defect(logits, self.good))
            (gradient,) = torch.autograd.grad(evidence, taps[node])
        activations = taps[node].detach().float()
        cells = (gradient.float().mean((2, 3), keepdim=True) * activations).sum(dim=1)[0].relu()
        return Reading(
            logits.detach().cpu().double().numpy(),
            cells.cpu().numpy(),
            activations.mean((0, 2, 3)).cpu().numpy(),
        )


def likeliest_defect(logits: Tensor, good: int | None) -> int:
    """The class to explain: never the good one, even where that wins."""
    return max(
        (i for i in range(len(logits)) if i != good), key=lambda i: float(logits[i].detach())
    )


def class_evidence(logits: Tensor, good: int | None, target: int) -> Tensor:
    """What the explainers explain: a class's logit, less the good class's."""
    return logits[..., target] - (0 if good in (None, target) else logits[..., good])
