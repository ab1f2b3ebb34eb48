"""Making the layers that show results."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Layer, Vectors
from napari.utils import Colormap
from skimage.measure import approximate_polygon, find_contours

from napari_fcdd.data.colours import HEAT, OUTLINE_COLOUR, SIGNED
from napari_fcdd.data.explanation import Explanation
from napari_fcdd.data.geometry import Geometry, Grid
from napari_fcdd.data.regions import Region
from napari_fcdd.gui.source import Source

_LONGEST_MAP = 4096  # a map is smooth, so a huge one loses nothing when shown at every nth pixel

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


def input_panel(source: Source, pixels: np.ndarray, geometry: Geometry) -> Panel:
    """A network's (h, w, C) input, stretched over the part of the source that it came from."""
    first = replace(geometry, grid=Grid()).centre(0, 0)
    colour = pixels.shape[2] == 3
    layer = ImageLayer(
        source.lifted(pixels.clip(0, 1) if colour else pixels[..., 0]),
        name=f"{geometry.size[1]}×{geometry.size[0]} model input",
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
    zoom = (-(-max(geometry.source) // _LONGEST_MAP),) * 2
    layer = ImageLayer(
        name=name,
        rgb=False,
        blending="translucent_no_depth",
        interpolation2d="linear",
        **_content(source, cells, geometry, limits, zoom[0]),
        **source.placement(zoom),
    )
    layer.colorbar.position = "bottom_right"
    return Panel(layer, zoom)


def explanation_panel(source: Source, found: Explanation) -> Panel:
    panel = map_panel(source, found.cells, found.geometry, found.limits, found.title)
    panel.layer.metadata |= {"model": found.model, "method": found.method, "target": found.target}
    panel.layer.colorbar.visible = True
    return panel


def redraw(
    panel: Panel, source: Source, cells: np.ndarray, geometry: Geometry, limits: Pair
) -> None:
    content = _content(source, cells, geometry, limits, int(panel.zoom[0]))
    panel.layer.metadata |= content.pop("metadata")
    for name, value in content.items():
        setattr(panel.layer, name, value)


def _content(
    source: Source, cells: np.ndarray, geometry: Geometry, limits: Pair, step: int
) -> dict[str, Any]:
    stops, title = (SIGNED, "fcdd signed") if limits[0] < 0 else (HEAT, "fcdd heat")
    every = slice(None, None, step)
    return {
        "data": source.lifted(geometry.render(cells, (every, every))),
        "colormap": Colormap(list(stops.values()), controls=list(stops), name=title),
        "contrast_limits": limits,
        "metadata": {"source pixels per cell": geometry.cell_size},
    }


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


def outlines(source: Source, regions: list[Region]) -> np.ndarray:
    """The regions' borders, as (n, 2, D) starts and directions of line segments."""
    segments = [np.empty((0, 2, 2))]
    for region in regions:
        for border in find_contours(np.pad(region.mask, 1), 0.5):
            points = approximate_polygon(border, 0.6) - 1 + region.box[:2]
            segments.append(np.stack([points[:-1], np.diff(points, axis=0)], axis=1))
    return np.pad(np.concatenate(segments), [(0, 0), (0, 0), (len(source.index), 0)])
