"""The fully convolutional data description: frozen encoders and a small head."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from napari_fcdd.data.geometry import Grid, Window
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.errors import UsageError
from napari_fcdd.header import FcddLayout
from napari_fcdd.models import tiling
from napari_fcdd.models.backbones import Backbone
from napari_fcdd.models.encoder import CELL, Encoder
from napari_fcdd.models.heads import CellHead, Features, PaperHead
from napari_fcdd.models.network import Network, Reading
from napari_fcdd.progress import Listener, Progress, silent

_CONTEXT_SIDE = 640  # the context encoder sees a typical image at no more than about this size


def plan_fcdd(backbone: Backbone, *, paper: bool, typical_side: float) -> FcddLayout:
    """Choose the stages, and how far the context is shrunk."""
    stages = backbone.stages()
    if CELL not in stages:
        raise UsageError(f"Backbone '{backbone.name}' has no stage of stride {CELL} for the map.")
    if paper:
        return FcddLayout(backbone=backbone.name, detail=(stages[CELL],), head="paper")
    context = tuple(stages[stride] for stride in (CELL, 2 * CELL) if stride in stages)
    # At full resolution the stage's first block finds as much as all of it, in less time.
    if type(backbone.net.get_submodule(stages[CELL])) is nn.Sequential:
        stages[CELL] += ".0"
    detail = tuple(stages[stride] for stride in (CELL // 2, CELL) if stride in stages)
    reduction = 2 if typical_side <= _CONTEXT_SIDE else 4
    return FcddLayout(backbone=backbone.name, detail=detail, context=context, reduction=reduction)


class Fcdd(Network):
    """Images are worked through in blocks of at most `block` cells a side, to bound the memory."""

    block = 380

    def __init__(self, layout: FcddLayout, backbone: Backbone) -> None:
        super().__init__()
        self.detail = Encoder(backbone, layout.detail)
        self.context = (
            Encoder(backbone, layout.context, layout.reduction) if layout.context else None
        )
        self.head: CellHead | PaperHead
        if self.context:
            self.head = CellHead(self.detail.channels, self.context.channels)
            self.grid = self.detail.grid
        else:
            self.head = PaperHead(self.detail.channels)
            self.field = (
                self.detail.trunk.outputs[layout.detail[0]].field.after(3, 1, 1).after(3, 1, 1)
            )
            self.grid = Grid(
                CELL, self.field.grid.offset, spread=min(self.field.size / 12, 2 * CELL)
            )

    def pool(self, cells: Tensor) -> Tensor:
        """(N, h, w) maps to N scores: the hottest cell, or the paper's mean."""
        return cells.amax(dim=(1, 2)) if self.context else cells.mean(dim=(1, 2))

    def evidence(self, cells: Tensor) -> Tensor:
        """What the explainers explain: the map's total, so that every defect counts, not one."""
        return cells.sum(dim=(1, 2)) if self.context else self.pool(cells)

    def blocks(self, size: tuple[int, int]) -> list[Window]:
        return tiling.windows(self.detail.shape(size), self.block)

    def context_window(self, size: tuple[int, int], window: Window) -> Window:
        """The context cells that `window` lies on."""
        assert self.context
        rows, columns = (
            tiling.covering(span, self.detail.grid, self.context.grid, count)
            for span, count in zip(window, self.context.shape(size), strict=True)
        )
        return rows, columns

    def place(
        self, size: tuple[int, int], window: Window, detail: Tensor, context: Tensor | None = None
    ) -> Features:
        """Join the two encoders' features of `window`."""
        if not self.context or context is None:
            return Features(detail)
        rows, columns = (
            tiling.positions(
                torch.arange(span.start, span.stop),
                self.detail.grid,
                tiling.shifted(self.context.grid, around),
            )
            for span, around in zip(window, self.context_window(size, window), strict=True)
        )
        return Features(detail, context, rows, columns)

    def features(
        self, image: Prepared, window: Window, tick: Callable[[], None] = lambda: None
    ) -> Features:
        context = None
        if self.context:
            context = self.context.features(image, self.context_window(image.shape, window), tick)
        return self.place(image.shape, window, self.detail.features(image, window, tick), context)

    @torch.no_grad()
    def read(self, image: Prepared, listener: Listener = silent) -> Reading:
        cells = torch.empty(1, *self.detail.shape(image.shape))
        blocks = self.blocks(image.shape)
        embeddings = []
        for done, window in enumerate(blocks):
            step = Progress("Inspecting", done, len(blocks) if len(blocks) > 1 else 0)
            features = self.features(image, window, partial(listener, step))
            cells[:, *window] = self.head(features).cpu()
            embeddings.append(embed(features))
        score = np.array([float(self.pool(cells))])
        return Reading(score, cells[0].numpy(), np.mean(embeddings, axis=0))


def embed(features: Features) -> np.ndarray:
    """Describe a block by the mean of its deepest features."""
    deepest = features.context if math.prod(features.context.shape) else features.detail
    return deepest.float().mean(dim=(0, 2, 3)).cpu().numpy()
