"""A frozen encoder that gives the features of any window of an image, tile by tile."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_fcdd.data import lazy
from napari_fcdd.data.geometry import Grid, Window
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.models import drafting, tiling
from napari_fcdd.models.backbones import Backbone
from napari_fcdd.models.cores import side_by_side
from napari_fcdd.models.device import as_batch, device, fast_precision, uses_bf16, uses_int8
from napari_fcdd.models.trunk import Trunk

CELL = 8  # the stride of the map
_LONGEST_HALO = 256
_BAND = 512  # rows

_Run = tuple[slice, Tensor]  # a tile's cells along one axis, and their weights


class Encoder(nn.Module):
    """The named `stages` of a backbone, side by side on one grid.

    The backbone sees the image shrunk by `reduction`; `grid` and `reach` are in unshrunk pixels.
    Tiles start on a multiple of the deepest stride and carry a halo of the receptive field, so
    they equal one pass over the whole image. Where the field is global or very long, overlapping
    tiles are blended instead.
    """

    tile = 82  # cells: the first layer's output then fits the allocator's reusable memory
    blend = 8  # cells on each side of a join, over which inexact tiles fade into each other
    blended_halo = 96  # pixels

    def __init__(
        self,
        backbone: Backbone,
        stages: Sequence[str],
        reduction: int = 1,
        *,
        integers: bool = True,
    ) -> None:
        super().__init__()
        self.trunk = Trunk(backbone, stages, fold=True)
        self.reduction, self._integers = reduction, integers
        fields = {name: layer.field for name, layer in self.trunk.outputs.items()}
        self._reference = min(fields, key=lambda name: abs(math.log2(fields[name].stride / CELL)))
        own = fields[self._reference]
        self._finer = [name for name, field in fields.items() if field.stride < own.stride]
        self.channels = sum(layer.channels for layer in self.trunk.outputs.values())
        self.grid = self.unshrunk(own.grid)
        self.alignment = reduction * max(field.stride for field in fields.values())
        self.least = reduction * max(field.first + field.last + 1 for field in fields.values())
        # Moving a stage onto the reference grid widens what it sees.
        reach = max(
            field.size / 2 + field.stride * (field is not own) + own.stride * (name in self._finer)
            for name, field in fields.items()
        )
        self.exact = reach <= _LONGEST_HALO and all(field.local for field in fields.values())
        self.reach = reduction * (
            reach if self.exact else max(self.blended_halo, self.least / reduction)
        )

    @cached_property
    def fits_bytes(self) -> bool:
        return self._integers and drafting.suits(self.trunk)

    def draft_type(self) -> str | None:
        """The fastest number type for a draft, if any is faster than float32."""
        if uses_int8() and self.fits_bytes:
            return "int8"
        return "bf16" if uses_bf16() else None

    def unshrunk(self, grid: Grid) -> Grid:
        """Where a grid of the backbone's lies in the image."""
        return Grid(grid.stride * self.reduction, (grid.offset + 0.5) * self.reduction - 0.5)

    def shape(self, size: tuple[int, int]) -> tuple[int, int]:
        """The number of cells in an image of `size`."""
        stride, lost = int(self.grid.stride), self.trunk.outputs[self._reference].lost_cells
        rows, columns = (min(self.padded(n) // stride - lost, -(-n // stride)) for n in size)
        return rows, columns

    def padded(self, length: int) -> int:
        """Images are mirrored out to whole strides, so no pixel is dropped and no tile shifts."""
        return math.ceil(max(length, self.least) / self.alignment) * self.alignment

    def shrink(self, pixels: Tensor) -> Tensor:
        if self.reduction == 1:
            return pixels
        # Rows first, which are summed whole; pooling both ways at once is four times as slow.
        rows = pixels.unflatten(2, (-1, self.reduction)).mean(dim=3)
        return functional.avg_pool2d(rows, (1, self.reduction))

    def forward(self, pixels: Tensor) -> Tensor:
        """(N, 3, H, W), of a padded size, to (N, C, h, w)."""
        return self.merge(self.trunk(self.shrink(pixels)))

    def merge(self, stages: dict[str, Tensor]) -> Tensor:
        return torch.cat(self._aligned(self._halved(stages)), dim=1)

    def _stages(self, pixels: Tensor, draft: bool) -> dict[str, Tensor]:
        if draft and self.draft_type() == "int8":
            with suppress(drafting.TooRough):
                return drafting.draft(self.trunk, pixels, self._finer)
        with fast_precision(draft):
            return self._halved(self.trunk(pixels))

    def _halved(self, stages: dict[str, Tensor]) -> dict[str, Tensor]:
        return stages | {name: functional.avg_pool2d(stages[name], 3, 2, 1) for name in self._finer}

    def _aligned(self, stages: dict[str, Tensor]) -> list[Tensor]:
        own = self.trunk.outputs[self._reference]
        rows, columns = map(torch.arange, stages[self._reference].shape[2:])
        aligned = []
        for name, values in stages.items():
            layer = self.trunk.outputs[name]
            grid = (layer.field.after(3, 2, 1) if name in self._finer else layer.field).grid
            if grid != own.field.grid or layer.lost_cells != own.lost_cells:
                at = (tiling.positions(cells, own.field.grid, grid) for cells in (rows, columns))
                values = tiling.resample(values, *at)
            aligned.append(values)
        return aligned

    def read(self, image: Prepared, rows: slice, columns: slice, *, channels: int = 3) -> Tensor:
        """Pixels of the padded image."""
        part = image.part((rows, columns))
        lacking = [
            max(0, span.stop - n) for span, n in zip((rows, columns), image.shape, strict=True)
        ]
        if any(lacking):
            margins = [(0, lacking[0]), (0, lacking[1]), (0, 0)]
            part = replace(part, pixels=np.pad(part.pixels, margins, "symmetric"))
        return as_batch(part.floats(), channels)

    def _shrunk(self, image: Prepared, rows: slice, columns: slice) -> Tensor:
        """In bands, so that a large image is never in floats at its full size."""
        read = partial(self.read, image, columns=columns, channels=image.pixels.shape[2])
        step, height = self.alignment, rows.stop - rows.start
        if self.reduction == 1 or height <= max(_BAND, self.least):
            return self.shrink(read(rows))
        bands = tiling.spans(height // step, max(4, _BAND // step))
        bands = [tiling.outside(slice(step * b.start, step * b.stop), rows) for b in bands]
        shrunk = [self.shrink(read(band)).permute(0, 2, 3, 1) for band in bands]
        return torch.cat(shrunk, dim=1).permute(0, 3, 1, 2)

    def features(
        self,
        image: Prepared,
        window: Window,
        tick: Callable[[], None] = lambda: None,
        *,
        draft: bool = False,
    ) -> Tensor:
        """The (1, C, h, w) features of the cells in `window`. `tick` is called between tiles."""
        result = _blank(1, *(span.stop - span.start for span in window), self.channels)
        plans = map(partial(self._plan, draft=draft), self.shape(image.shape), window, strict=True)
        tiles = list(itertools.product(*plans))
        encode = partial(self._encode, image, window, result, draft)
        tick()
        # Blended tiles overlap, so they take turns.
        with closing(side_by_side(encode, tiles, lambda _: self.exact and len(tiles) > 3)) as done:
            for _ in done:
                tick()
        if lazy.is_huge(image.shape):
            lazy.release_freed()
        return result.permute(0, 3, 1, 2)

    @torch.no_grad()
    def _encode(
        self, image: Prepared, window: Window, result: Tensor, draft: bool, tile: tuple[_Run, ...]
    ) -> None:
        """Write a tile's part of `window` into the (1, h, w, C) `result`."""
        (rows, row_weights), (columns, column_weights) = tile
        seen = self.seen(rows, image.shape[0]), self.seen(columns, image.shape[1])
        stages = self._aligned(self._stages(self._shrunk(image, *seen), draft))
        kept = tiling.overlap(rows, window[0]), tiling.overlap(columns, window[1])
        origin = [slice(span.start // int(self.grid.stride), None) for span in seen]
        places = result[:, *map(tiling.within, kept, window, strict=True)]
        for stage in stages:
            place, places = places[..., : stage.shape[1]], places[..., stage.shape[1] :]
            cells = stage.permute(0, 2, 3, 1)[:, *map(tiling.within, kept, origin, strict=True)]
            if self.exact:
                place.copy_(cells)
            else:
                fade = row_weights[tiling.within(kept[0], rows), None]
                fade = fade * column_weights[tiling.within(kept[1], columns)]
                place += cells * fade[..., None].to(cells.device)

    def needs(self, size: tuple[int, int], window: Window) -> Window:
        """The pixels that `features` reads for `window`."""
        plans = map(self._plan, self.shape(size), window, strict=True)
        rows, columns = (
            self.seen(slice(plan[0][0].start, plan[-1][0].stop), length)
            for length, plan in zip(size, plans, strict=True)
        )
        return rows, columns

    def seen(self, cells: slice, length: int) -> slice:
        """The aligned run of pixels that `cells` depend on."""
        first, last = (
            self.grid.offset + i * self.grid.stride for i in (cells.start, cells.stop - 1)
        )
        start = math.floor((first - self.reach + 0.5) / self.alignment) * self.alignment
        stop = math.ceil((last + self.reach + 0.5) / self.alignment) * self.alignment
        return slice(max(start, 0), min(stop, self.padded(length)))

    def _plan(self, count: int, wanted: slice, draft: bool = False) -> list[_Run]:
        """The tiles along one axis that make up `wanted`."""
        if self.exact:
            # A shrunk image's halo is wide, and its block is small enough to take whole.
            # A draft's numbers take a quarter of the room.
            longest = self.tile * (1 if device().type == "cpu" and self.reduction == 1 else 4)
            runs = tiling.spans(wanted.stop - wanted.start, 2 * longest if draft else longest)
            return [
                (slice(wanted.start + r.start, wanted.start + r.stop), torch.ones(0)) for r in runs
            ]
        # The tiles lie on one lattice per image, so that any two windows agree.
        plan, blend = [], self.blend
        for core in tiling.spans(count, self.tile):
            tile = slice(max(core.start - blend, 0), min(core.stop + blend, count))
            cells = torch.arange(tile.start, tile.stop) + 0.5
            rise = (cells - core.start + blend) / (2 * blend) if core.start else torch.ones(1)
            fall = (core.stop + blend - cells) / (2 * blend) if core.stop < count else torch.ones(1)
            if tile.start < wanted.stop and wanted.start < tile.stop:
                plan.append((tile, (rise.clamp(max=1) * fall.clamp(max=1)).expand(len(cells))))
        return plan


def _blank(*shape: int) -> Tensor:
    """NumPy asks for huge pages, which are several times as quick to touch for the first time."""
    if device().type == "cpu":
        return torch.from_numpy(np.zeros(shape, np.float32))
    return torch.zeros(shape, device=device())
