"""Making the layers that show results."""

import textwrap
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Layer, Shapes, Vectors
from napari.utils import Colormap

from napari_fcdd.data import polygons
from napari_fcdd.data.colours import HEAT, OUTLINE_COLOUR, SIGNED
from napari_fcdd.data.explanation import Explanation
from napari_fcdd.data.geometry import Geometry, Grid
from napari_fcdd.data.regions import Region
from napari_fcdd.data.result import Result
from napari_fcdd.gui.viewer.source import Source

_LONGEST_RENDERED = 4096  # pixels
_COARSEST = 512  # cells
_CELL = "source pixels per cell"
_NAME_WIDTH = 30  # letters that fit across a cell of the grid
LEAST_DEFECT = "least value of a defect"  # in a Labels layer's metadata, if it is not 1

Pair = tuple[float, float]


@dataclass(frozen=True)
class Panel:
    """A layer made with the source's placement for `zoom` and `first`."""

    layer: ImageLayer
    zoom: Pair = (1, 1)
    first: Pair = (0, 0)


def show_name(layer: Layer, shown: bool = True) -> None:
    """Write the layer's name on the canvas."""
    layer.name_overlay.update(
        {"visible": shown, "font_size": 9, "color": "white", "box_color": "#000000b0"}
    )


def input_panel(
    source: Source, pixels: np.ndarray, geometry: Geometry, name: str = "model input"
) -> Panel:
    """A network's (h, w, C) input, stretched over the part of the source that it came from."""
    first = replace(geometry, grid=Grid()).centre(0, 0)
    colour = pixels.shape[2] == 3
    layer = ImageLayer(
        source.lifted(pixels.clip(0, 1) if colour else pixels[..., 0]),
        name=f"{geometry.size[1]}×{geometry.size[0]} {name}",
        rgb=colour,
        contrast_limits=(0, 1),
        blending="translucent_no_depth",
        **source.placement(geometry.scale, first),
    )
    return Panel(layer, geometry.scale, first)


def map_panel(
    source: Source, cells: np.ndarray, geometry: Geometry, limits: Pair, name: str
) -> Panel:
    """A see-through map. Limits around zero mean a signed one."""
    step = _step(geometry.source)
    data = source.lifted(_rendered(cells, geometry))
    return _see_through(source, data, geometry, limits, name, (step, step))


def is_large(geometry: Geometry) -> bool:
    return _step(geometry.source) > 1


def cell_panel(
    source: Source, cells: np.ndarray, geometry: Geometry, limits: Pair, name: str
) -> Panel:
    """As `map_panel`, for a large image: the cells are upsampled only as they are drawn."""
    data = cell_levels(source, cells)
    return _see_through(
        source, data, geometry, limits, name, geometry.cell_size, geometry.centre(0, 0)
    )


def cell_levels(source: Source, cells: np.ndarray) -> Any:
    """The coarser levels keep the maxima, so that a speck shows from afar."""
    levels = [cells]
    while max(levels[-1].shape) > _COARSEST and min(levels[-1].shape) > 1:
        even = np.pad(levels[-1], [(0, n % 2) for n in levels[-1].shape], "edge")
        rows = np.maximum(even[::2], even[1::2])
        levels.append(np.maximum(rows[:, ::2], rows[:, 1::2]))
    return [source.lifted(level) for level in levels] if levels[1:] else source.lifted(cells)


def stack_panel(results: dict[Source, Result], limits: Pair) -> Panel:
    """Every plane's map, each rendered when it is looked at."""
    import dask.array

    first = next(iter(results))
    by_index = {source.index: result for source, result in results.items()}
    leading, step = tuple(first.layer.level_shapes[0][: len(first.index)]), _step(first.shape)
    shape = tuple(-(-n // step) for n in first.shape)

    def plane(block_id: tuple[int, ...]) -> np.ndarray:
        # The channels of one colour image share its map.
        result = by_index.get(block_id[:-2]) or by_index[(*block_id[:-3], 0)]
        if result.cells is None or result.geometry is None:
            return first.lifted(np.zeros(shape, np.float32))
        return first.lifted(_rendered(result.cells, result.geometry))

    chunks = *((1,) * n for n in leading), *((n,) for n in shape)
    data = dask.array.map_blocks(
        plane, chunks=chunks, meta=np.empty((0,) * len(chunks), np.float32)
    )
    return _see_through(first, data, None, limits, "heat maps", (step, step))


def _see_through(
    source: Source,
    data: Any,
    geometry: Geometry | None,
    limits: Pair,
    name: str,
    zoom: Pair,
    first: Pair = (0, 0),
) -> Panel:
    layer = ImageLayer(
        data,
        name=name,
        rgb=False,
        blending="translucent_no_depth",
        interpolation2d="linear",
        colormap=_colours(limits[0] < 0),
        contrast_limits=limits,
        metadata={_CELL: geometry and geometry.cell_size},
        **source.placement(zoom, first),
    )
    layer.colorbar.position = "bottom_right"
    return Panel(layer, zoom, first)


def name_of(found: Explanation) -> str:
    return textwrap.fill(found.title, _NAME_WIDTH, break_on_hyphens=False)


def explanation_panel(source: Source, found: Explanation) -> Panel:
    panel = map_panel(source, found.cells, found.geometry, found.limits, name_of(found))
    panel.layer.metadata |= {"model": found.model, "method": found.method, "target": found.target}
    panel.layer.colorbar.visible = True
    return panel


def redraw(
    panel: Panel, source: Source, cells: np.ndarray, geometry: Geometry, limits: Pair
) -> None:
    """Put another map into a `map_panel`."""
    refill(panel, source.lifted(_rendered(cells, geometry)), limits)
    panel.layer.metadata[_CELL] = geometry.cell_size


def refill(panel: Panel, data: Any, limits: Pair) -> None:
    layer = panel.layer
    layer.data = data
    if (layer.contrast_limits[0] < 0) != (limits[0] < 0):
        layer.colormap = _colours(limits[0] < 0)
    if tuple(layer.contrast_limits) != tuple(limits):
        layer.contrast_limits = limits


def _step(shape: tuple[int, int]) -> int:
    return -(-max(shape) // _LONGEST_RENDERED)


def _rendered(cells: np.ndarray, geometry: Geometry) -> np.ndarray:
    every = slice(None, None, _step(geometry.source))
    return geometry.render(cells, (every, every))


def _colours(signed: bool) -> Colormap:
    stops, title = (SIGNED, "fcdd signed") if signed else (HEAT, "fcdd heat")
    return Colormap(list(stops.values()), controls=list(stops), name=title)


def drawing_layer(source: Source, name: str, colour: str, face: str = "transparent") -> Shapes:
    return Shapes(
        ndim=source.layer.ndim,
        name=name,
        face_color=face,
        edge_color=colour,
        edge_width=max(source.shape) / 400,
        **source.placement(),
    )


def drawn_polygons(layer: Shapes) -> list[np.ndarray]:
    """The (row, column) outlines of the shapes that enclose something."""
    turn = np.linspace(0, 2 * np.pi, 96, endpoint=False)[:, None]
    found = []
    for kind, points in zip(layer.shape_type, (shape[:, -2:] for shape in layer.data), strict=True):
        if kind == "ellipse":  # given by the corners of its box
            one, other = (points[1] - points[0]) / 2, (points[3] - points[0]) / 2
            points = points.mean(axis=0) + np.cos(turn) * one + np.sin(turn) * other
        if kind not in ("line", "path") and len(points) > 2:
            found.append(points.astype(float))
    return found


def outline_layer(source: Source) -> Vectors:
    return Vectors(
        ndim=source.layer.ndim,
        name="defect outlines",
        edge_color=OUTLINE_COLOUR,
        vector_style="line",
        opacity=1,
        blending="translucent_no_depth",
        **source.placement(),
    )


def outlines(source: Source, regions: list[Region], *, in_stack: bool = False) -> np.ndarray:
    """The regions' borders, as (n, 2, D) starts and directions of line segments."""
    segments = [np.empty((0, 2, 2))]
    for region in regions:
        step = _step((4 * region.mask.shape[0], 4 * region.mask.shape[1]))
        for border in polygons.trace(region.mask[::step, ::step]):
            points = border * step + region.box[:2]
            segments.append(np.stack([points[:-1], np.diff(points, axis=0)], axis=1))
    lifted = np.pad(np.concatenate(segments), [(0, 0), (0, 0), (len(source.index), 0)])
    if in_stack:
        lifted[:, 0, :-2] = source.index
    return lifted
