"""A frozen encoder that gives the features of any window of an image, tile by tile."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_fcdd.data.geometry import Grid, Window
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.models import tiling
from napari_fcdd.models.backbones import Backbone
from napari_fcdd.models.device import as_batch, device, fast_precision
from napari_fcdd.models.trunk import Trunk

CELL = 8  # the stride of the map
_LONGEST_HALO = 256
_BLENDED_HALO = 96
_BLEND = 8  # cells on each side of a join, over which inexact tiles fade into each other


class Encoder(nn.Module):
    """The named `stages` of a backbone, side by side on one grid.

    The backbone sees the image shrunk by `reduction`; `grid` and `reach` are in unshrunk pixels.
    Tiles start on a multiple of the deepest stride and carry a halo of the receptive field, so
    they equal one pass over the whole image. Where the field is global or very long, overlapping
    tiles are blended instead.
    """

    tile = 82  # cells: the first layer's output then fits the allocator's reusable memory

    def __init__(self, backbone: Backbone, stages: Sequence[str], reduction: int = 1) -> None:
        super().__init__()
        self.trunk = Trunk(backbone, stages, fold=True)
        self.reduction = reduction
        fields = {name: layer.field for name, layer in self.trunk.outputs.items()}
        self._reference = min(fields, key=lambda name: abs(math.log2(fields[name].stride / CELL)))
        own = fields[self._reference]
        self.channels = sum(layer.channels for layer in self.trunk.outputs.values())
        self.grid = self.unshrunk(own.grid)
        self.alignment = reduction * max(field.stride for field in fields.values())
        self.least = reduction * max(field.first + field.last + 1 for field in fields.values())
        # Moving a stage onto the reference grid widens what it sees.
        reach = max(
            field.size / 2 + (0 if field is own else max(field.stride, own.stride) + field.stride)
            for field in fields.values()
        )
        self.exact = reach <= _LONGEST_HALO and all(field.local for field in fields.values())
        self.reach = reduction * (
            reach if self.exact else max(_BLENDED_HALO, self.least / reduction)
        )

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
        return functional.avg_pool2d(pixels, self.reduction) if self.reduction > 1 else pixels

    def forward(self, pixels: Tensor) -> Tensor:
        """(N, 3, H, W), of a padded size, to (N, C, h, w)."""
        return self.merge(self.trunk(self.shrink(pixels)))

    def merge(self, stages: dict[str, Tensor]) -> Tensor:
        own = self.trunk.outputs[self._reference].field
        rows, columns = map(torch.arange, stages[self._reference].shape[2:])
        aligned, lost = [], self.trunk.outputs[self._reference].lost_cells
        for name, values in stages.items():
            field = self.trunk.outputs[name].field
            if field.stride < own.stride:
                values, field = functional.avg_pool2d(values, 3, 2, 1), field.after(3, 2, 1)
            if field.grid != own.grid or lost != self.trunk.outputs[name].lost_cells:
                at = (tiling.positions(cells, own.grid, field.grid) for cells in (rows, columns))
                values = tiling.resample(values, *at)
            aligned.append(values)
        return torch.cat(aligned, dim=1)

    def read(self, image: Prepared, rows: slice, columns: slice, *, channels: int = 3) -> Tensor:
        """Pixels of the padded image."""
        pixels = image.read((rows, columns))
        lacking = [
            max(0, span.stop - n) for span, n in zip((rows, columns), image.shape, strict=True)
        ]
        if any(lacking):
            pixels = np.pad(pixels, [(0, lacking[0]), (0, lacking[1]), (0, 0)], "symmetric")
        return as_batch(pixels, channels)

    @torch.no_grad()
    def features(
        self, image: Prepared, window: Window, tick: Callable[[], None] = lambda: None
    ) -> Tensor:
        """The (1, C, h, w) features of the cells in `window`. `tick` is called before each tile."""
        size = [span.stop - span.start for span in window]
        result = (torch.empty if self.exact else torch.zeros)(
            1, *size, self.channels, device=device()
        )
        plans = (
            self._plan(n, span) for n, span in zip(self.shape(image.shape), window, strict=True)
        )
        for (rows, row_weights), (columns, column_weights) in itertools.product(*plans):
            tick()
            seen = self.seen(rows, image.shape[0]), self.seen(columns, image.shape[1])
            pixels = self.read(image, *seen, channels=image.pixels.shape[2])
            with fast_precision():
                cells = self(pixels).permute(0, 2, 3, 1)
            kept = tiling.overlap(rows, window[0]), tiling.overlap(columns, window[1])
            origin = (slice(span.start // int(self.grid.stride), None) for span in seen)
            cells = cells[:, *map(tiling.within, kept, origin)]
            place = result[:, *map(tiling.within, kept, window)]
            if self.exact:
                place.copy_(cells)
            else:
                fade = row_weights[tiling.within(kept[0], rows), None]
                fade = fade * column_weights[tiling.within(kept[1], columns)]
                place += cells * fade[..., None].to(cells.device)
        return result.permute(0, 3, 1, 2)

    def needs(self, size: tuple[int, int], window: Window) -> Window:
        """The pixels that `features` reads for `window`."""
        rows, columns = (
            self.seen(slice(plan[0][0].start, plan[-1][0].stop), length)
            for length, plan in zip(size, map(self._plan, self.shape(size), window), strict=True)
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

    def _plan(self, count: int, wanted: slice) -> list[tuple[slice, Tensor]]:
        """The tiles along one axis that make up `wanted`, and their cells' weights."""
        if self.exact:
            # A shrunk image's halo is wide, and its block is small enough to take whole.
            longest = self.tile * (1 if device().type == "cpu" and self.reduction == 1 else 4)
            runs = tiling.spans(wanted.stop - wanted.start, longest)
            return [
                (slice(wanted.start + r.start, wanted.start + r.stop), torch.ones(0)) for r in runs
            ]
        # The tiles lie on one lattice per image, so that any two windows agree.
        plan = []
        for core in tiling.spans(count, self.tile):
            tile = slice(max(core.start - _BLEND, 0), min(core.stop + _BLEND, count))
            cells = torch.arange(tile.start, tile.stop) + 0.5
            rise = (cells - core.start + _BLEND) / (2 * _BLEND) if core.start else torch.ones(1)
            fall = (
                (core.stop + _BLEND - cells) / (2 * _BLEND) if core.stop < count else torch.ones(1)
            )
            if tile.start < wanted.stop and wanted.start < tile.stop:
                plan.append((tile, (rise.clamp(max=1) * fall.clamp(max=1)).expand(len(cells))))
        return plan
