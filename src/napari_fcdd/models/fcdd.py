"""The fully convolutional data description: frozen encoders and a small head."""

import copy
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from napari_fcdd.data.geometry import Grid, Window
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.errors import UsageError
from napari_fcdd.header import FcddLayout
from napari_fcdd.models import tiling, transformer
from napari_fcdd.models.backbones import Backbone
from napari_fcdd.models.confirming import confirmed
from napari_fcdd.models.cores import is_small, one_ahead
from napari_fcdd.models.device import device, fast_precision
from napari_fcdd.models.encoder import CELL, Encoder
from napari_fcdd.models.heads import CellHead, Features, PaperHead
from napari_fcdd.models.network import Network, Reading
from napari_fcdd.progress import Listener, Progress, silent

_REDUCTION = 4
_SURROUND = 5
_TRANSFORMED_SIDE = 640  # pixels
_PATCH_SIDE = 512  # pixels; in a narrower image, the border shapes every cell's context


class Block(NamedTuple):
    """A part of an image's map."""

    window: Window
    cells: np.ndarray
    embedding: np.ndarray


def plan_fcdd(backbone: Backbone, *, paper: bool) -> FcddLayout:
    """Choose the stages."""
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
    return FcddLayout(
        backbone=backbone.name,
        detail=detail,
        context=context,
        reduction=_REDUCTION,
        surround=_SURROUND,
        shortened=stages[CELL // 2] if backbone.name.startswith("resnet18") else None,
        filled=True,
    )


def for_patches(layout: FcddLayout, sizes: Iterable[tuple[int, int]]) -> FcddLayout:
    """What is learnt from small images must hold inside a large one too."""
    return layout.model_copy(update={"repeats_edges": min(map(min, sizes)) < _PATCH_SIDE})


def zoomed(layout: FcddLayout, zoom: int) -> FcddLayout:
    """A tiny image has nothing to spare, so its context is shrunk only back to its own size."""
    return layout.model_copy(update={"reduction": zoom if zoom > 1 else _REDUCTION})


def with_transformer(layout: FcddLayout, sizes: Iterable[tuple[int, int]]) -> FcddLayout:
    """The accurate preset. The smaller the training images, the less its context is shrunk."""
    side = math.sqrt(statistics.median(map(math.prod, sizes)))
    reduction = min(math.ceil(side / _TRANSFORMED_SIDE), _REDUCTION)
    return layout.model_copy(
        update={
            "transformer": (transformer.DINO, transformer.DEPTH),
            "context": (transformer.STAGE,),
            "reduction": reduction,
            "surround": layout.surround if reduction > 1 else 0,
        }
    )


def _shortened(backbone: Backbone, stage: str | None) -> Backbone:
    """A residual block only refines its input. Without this one, a quarter of the time is saved."""
    if stage is None:
        return backbone
    net = copy.deepcopy(backbone.net)
    net.set_submodule(stage, nn.Sequential(*list(net.get_submodule(stage).children())[:-1]))
    return replace(backbone, net=net)


class Fcdd(Network):
    """Images are worked through in blocks of at most `block` cells a side, to bound the memory."""

    block = 504

    def __init__(self, layout: FcddLayout, backbone: Backbone, vit: Backbone | None = None) -> None:
        """`vit` is the transformer that the layout names, with its weights."""
        super().__init__()
        self.detail = Encoder(_shortened(backbone, layout.shortened), layout.detail)
        self.context: Encoder | None = None
        if layout.transformer:
            vit = vit or transformer.build(*layout.transformer)
            self.context = transformer.TransformerEncoder(vit, layout.context, layout.reduction)
        elif layout.context:
            # The rounding of integers would count as novelty.
            self.context = Encoder(backbone, layout.context, layout.reduction, integers=False)
            if layout.repeats_edges:
                self.context.trunk.repeat_edges()
        self.surround, self.repeats_edges = layout.surround, layout.repeats_edges
        self.head: CellHead | PaperHead
        if self.context:
            means = self.detail.channels if layout.surround else 0
            self.head = CellHead(self.detail.channels, self.context.channels + means)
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

    def inspected(self, image: Prepared) -> np.ndarray:
        """Which cells of the image's map lie in its area to inspect."""
        geometry, shape = replace(image.geometry, grid=self.grid), self.detail.shape(image.shape)
        return image.area.cells(geometry, shape) if image.area else np.ones(shape, bool)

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

    def needs(self, size: tuple[int, int], window: Window) -> Window:
        """The pixels that the cells of `window` depend on."""
        needed = [self.detail.needs(size, self._widened(size, window))]
        if self.context:
            needed.append(self.context.needs(size, self.context_window(size, window)))
        rows, columns = (
            slice(min(span.start for span in spans), max(span.stop for span in spans))
            for spans in zip(*needed, strict=True)
        )
        return rows, columns

    def drafts(self, size: tuple[int, int]) -> bool:
        """Whether to judge from a draft. On a small image, confirming it would eat the gain."""
        local = bool(self.context) and self.detail.exact and device().type == "cpu"
        return local and not is_small(size) and bool(self.detail.draft_type())

    def features(
        self,
        image: Prepared,
        window: Window,
        tick: Callable[[], None] = lambda: None,
        *,
        draft: bool = False,
        context: Tensor | None = None,
    ) -> Features:
        """`context` is the context encoder's output for `window`, if that is already known."""
        size, wide = image.shape, self._widened(image.shape, window)
        image = image.part(self.needs(size, window)).plainest()
        detail = self.detail.features(image, wide, tick, draft=draft)
        if self.context:
            around = self.context_window(size, window)
            if context is None:  # a large image's draft is confirmed with this same context
                context = self.context.features(image, around, tick, draft=draft and is_small(size))
            context = self.with_means(context, around, detail, wide, self.detail.shape(size))
        rows, columns = map(tiling.within, window, wide, strict=True)
        return self.place(size, window, detail[..., rows, columns], context)

    def with_means(
        self, context: Tensor, around: Window, detail: Tensor, window: Window, shape: Sequence[int]
    ) -> Tensor:
        """Add to the context cells `around` the mean of the `detail` cells near each.

        `detail` covers `window` of a map of `shape`. The means describe the fine texture over a
        wider field, which the shrunk image has lost.
        """
        if not (self.context and self.surround):
            return context
        weights = []
        for cells, span, count in zip(around, window, shape, strict=True):
            at = tiling.positions(
                torch.arange(cells.start, cells.stop), self.context.grid, self.grid
            )
            tent = (self.surround - (at[:, None] - torch.arange(count)).abs()).clamp(min=0)
            weights.append((tent / tent.sum(dim=1, keepdim=True))[:, span].to(detail.device))
        values = detail[0].permute(1, 2, 0)
        down = tiling.banded(weights[0], values.flatten(1)).unflatten(1, values.shape[1:])
        means = tiling.banded(weights[1], down)[None]
        return torch.cat([context.permute(0, 2, 3, 1), means], -1).permute(0, 3, 1, 2)

    def _widened(self, size: tuple[int, int], window: Window) -> Window:
        """`window`, with the cells that its context's means take in."""
        if not (self.context and self.surround):
            return window
        more = self.surround + math.ceil(self.context.grid.stride / self.grid.stride)
        return tiling.widened(window, more, self.detail.shape(size))

    def read(
        self, image: Prepared, listener: Listener = silent, first: tuple[float, float] | None = None
    ) -> Reading:
        """The blocks nearest to the input's pixel `first` come first."""
        size, windows = image.shape, self.blocks(image.shape)
        if first:
            cell = np.divide(first, self.grid.stride)
            windows.sort(key=lambda w: math.dist(cell, [(s.start + s.stop) / 2 for s in w]))
        with closing(one_ahead(lambda w: image.part(self.needs(size, w)), windows)) as parts:
            return self.read_blocks(
                size, windows, lambda w, tick: self.read_block(next(parts), w, tick), listener
            )

    def read_blocks(
        self,
        size: tuple[int, int],
        windows: list[Window],
        read_block: Callable[[Window, Callable[[], None]], Block],
        listener: Listener = silent,
    ) -> Reading:
        total = len(windows) if len(windows) > 1 else 0
        blocks = (
            read_block(window, partial(listener, Progress("Inspecting", n, total)))
            for n, window in enumerate(windows)
        )
        return self.assemble(size, blocks, listener)

    def read_block(
        self, image: Prepared, window: Window, tick: Callable[[], None] = lambda: None
    ) -> Block:
        """`image` holds what `window` `needs`."""
        draft = self.drafts(image.shape)
        features = self.features(image, window, tick, draft=draft)
        return self.block_of(features, window, image if draft else None)

    @torch.no_grad()
    def block_of(self, features: Features, window: Window, drafted: Prepared | None) -> Block:
        """Run the head. A draft comes with the image that it was `drafted` from."""
        with fast_precision(bool(drafted)):
            cells = self.head(features)[0].cpu().numpy()
        if drafted:
            counted = self.inspected(drafted)[window]
            cells = confirmed(cells, counted, partial(self._exactly, drafted, features, window))
        return Block(window, cells, embed(features))

    def _exactly(self, image: Prepared, draft: Features, block: Window, part: Window) -> np.ndarray:
        """The cells in a `part` of a `block`. The draft's context encoder was exact."""
        assert self.context
        rows, columns = map(tiling.outside, part, block, strict=True)
        around = (self.context_window(image.shape, w) for w in ((rows, columns), block))
        inside = map(tiling.within, *around, strict=True)
        context = draft.context[:, : self.context.channels, *inside]
        features = self.features(image, (rows, columns), context=context.float())
        return self.head(features)[0].cpu().numpy()

    def assemble(
        self, size: tuple[int, int], blocks: Iterable[Block], listener: Listener
    ) -> Reading:
        """Of several blocks, each is also reported as a partial result."""
        cells, embeddings = np.empty(self.detail.shape(size), np.float32), []
        total = len(self.blocks(size))
        for done, block in enumerate(blocks, 1):
            cells[block.window] = block.cells
            embeddings.append(block.embedding)
            if total > 1:
                listener(Progress("Inspecting", done, total, partial=block))
        score = np.array([float(self.pool(torch.from_numpy(cells)[None]))])
        return Reading(score, cells, np.mean(embeddings, axis=0))


def embed(features: Features) -> np.ndarray:
    """Describe a block by the mean of its deepest features."""
    deepest = features.context if math.prod(features.context.shape) else features.detail
    return deepest.float().mean(dim=(0, 2, 3)).cpu().numpy()
