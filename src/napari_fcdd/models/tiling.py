"""Cutting a grid of cells into tiles, and moving values between grids."""

import itertools
import math

import torch
from torch import Tensor

from napari_fcdd.data.geometry import Grid, Window

_BAND = 8  # rows


def spans(count: int, longest: int) -> list[slice]:
    """Cut `count` cells into as few near-equal runs as `longest` allows.

    Examples
    --------
    >>> spans(10, 4)
    [slice(0, 3, None), slice(3, 6, None), slice(6, 10, None)]
    """
    parts = math.ceil(count / longest)
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]


def windows(shape: tuple[int, int], longest: int) -> list[Window]:
    return list(itertools.product(spans(shape[0], longest), spans(shape[1], longest)))


def whole(shape: tuple[int, ...]) -> Window:
    return slice(0, shape[-2]), slice(0, shape[-1])


def overlap(a: slice, b: slice) -> slice:
    start = max(a.start, b.start)
    return slice(start, max(start, min(a.stop, b.stop)))


def widened(window: Window, more: int, shape: tuple[int, ...]) -> Window:
    rows, columns = (
        slice(max(span.start - more, 0), min(span.stop + more, count))
        for span, count in zip(window, shape, strict=True)
    )
    return rows, columns


def within(span: slice, outer: slice) -> slice:
    """`span`, counted from the start of `outer`."""
    return slice(span.start - outer.start, span.stop - outer.start)


def outside(span: slice, outer: slice) -> slice:
    """Undoes `within`."""
    return slice(span.start + outer.start, span.stop + outer.start)


def shifted(grid: Grid, span: slice) -> Grid:
    """The grid whose first cell is the first of `span`."""
    return Grid(grid.stride, grid.offset + span.start * grid.stride)


def positions[Cells: (Tensor, float)](cells: Cells, grid: Grid, onto: Grid) -> Cells:
    """Where `cells` of `grid` lie on the grid `onto`."""
    return (cells * grid.stride + (grid.offset - onto.offset)) / onto.stride


def covering(span: slice, grid: Grid, onto: Grid, count: int) -> slice:
    """The cells among `count` of `onto` that are needed to interpolate `span` of `grid`."""
    ends = (positions(cell, grid, onto) for cell in (span.start, span.stop - 1))
    first, last = (min(max(at, 0), count - 1) for at in ends)
    return slice(int(first), min(int(last) + 2, count))


def resample(values: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Interpolate (N, C, H, W) linearly at fractional rows and columns, holding the edges."""
    values = values.permute(0, 2, 3, 1)
    for axis, at in ((2, columns), (1, rows)):
        below, above, share = neighbours(at.to(values.device), values.shape[axis])
        share = share.view(-1, *[1] * (3 - axis)).to(values.dtype)
        values = torch.lerp(
            values.index_select(axis, below), values.index_select(axis, above), share
        )
    return values.permute(0, 3, 1, 2)


def neighbours(at: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The cells on either side of each position, and the second one's weight."""
    last = torch.scalar_tensor(count - 1, device=at.device)
    at = at.clamp(min=0).minimum(last)
    below = at.long()
    return below, (below + 1).minimum(last.long()), at - below


def sample(values: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """As `resample`, for n scattered points of (C, H, W); gives (n, C)."""
    values = values.permute(1, 2, 0)
    top, bottom, down = neighbours(rows.to(values.device), values.shape[0])
    left, right, across = neighbours(columns.to(values.device), values.shape[1])
    upper, lower = (values[y, left].lerp(values[y, right], across[:, None]) for y in (top, bottom))
    return upper.lerp(lower, down[:, None])


def banded(weights: Tensor, values: Tensor) -> Tensor:
    """`weights @ values`, skipping the zeros on either side of the diagonal band of `weights`."""
    if torch.compiler.is_compiling() or len(weights) <= 2 * _BAND:
        return weights @ values
    parts = []
    for rows in weights.split(_BAND):
        used = rows.any(dim=0).nonzero()[:, 0].tolist() or [0]
        span = slice(used[0], used[-1] + 1)
        parts.append(rows[:, span] @ values[..., span, :])
    return torch.cat(parts, dim=-2)


def interpolation(at: Tensor, count: int) -> tuple[slice, Tensor]:
    """The run of cells that ascending positions lie on, and the matrix that interpolates it."""
    at = at.clamp(0, count - 1)
    near = slice(int(at[0]), min(int(at[-1]) + 2, count))
    cells = torch.arange(near.start, near.stop, device=at.device)
    return near, (1 - (at[:, None] - cells).abs()).clamp(min=0)
