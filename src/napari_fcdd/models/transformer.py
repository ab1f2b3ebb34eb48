"""The first blocks of a vision transformer, as a backbone that gives one map."""

from collections import OrderedDict
from typing import Any

import timm
import torch
from torch import Tensor, nn

from napari_fcdd.models.backbones import Backbone, downloading, from_hub, from_timm
from napari_fcdd.models.encoder import Encoder
from napari_fcdd.progress import Listener

DINO = "vit_small_patch14_reg4_dinov2.lvd142m"
DEPTH = 9  # of 12 blocks; the last ones describe what an object is, more than its surface
STAGE = "blocks"


class TransformerEncoder(Encoder):
    """Attention costs the square of a tile's cells, and DINOv2 learnt on 37×37 of them."""

    tile, blend, blended_halo = 40, 2, 21


@timm.layers.register_notrace_module
class _Blocks(nn.Module):
    """(N, C, h, w) patches to as many cells, each of which has seen all the others."""

    def __init__(self, vit: Any, depth: int) -> None:
        super().__init__()
        self._learnt_on = vit.patch_embed.grid_size
        prefix = torch.cat([t for t in (vit.cls_token, vit.reg_token) if t is not None], dim=1)
        self.prefix, self.places = nn.Parameter(prefix.detach()), vit.pos_embed
        self.layers = nn.Sequential(*vit.blocks[:depth], vit.norm)

    def forward(self, patches: Tensor) -> Tensor:
        places = timm.layers.resample_abs_pos_embed(
            self.places, list(patches.shape[2:]), self._learnt_on, num_prefix_tokens=0
        )
        tokens = patches.flatten(2).mT + places
        tokens = self.layers(torch.cat([self.prefix.expand(len(tokens), -1, -1), tokens], dim=1))
        return tokens[:, self.prefix.shape[1] :].mT.reshape_as(patches)


def build(name: str, depth: int) -> Backbone:
    """The architecture alone, with untrained weights."""
    return _cut(name, from_timm(name, no_embed_class=True), depth)


def pretrained(name: str, depth: int, listener: Listener) -> Backbone:
    with downloading(name, "use the default preset"):
        vit = from_hub(name, listener)
    return _cut(name, vit, depth)


def _cut(name: str, vit: Any, depth: int) -> Backbone:
    parts = OrderedDict({"patches": vit.patch_embed.proj, STAGE: _Blocks(vit, depth)})
    return Backbone.configured(name, nn.Sequential(parts).eval(), vit.pretrained_cfg)
