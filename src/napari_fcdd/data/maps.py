"""Writing a result as pictures: the map itself, and the map laid over its image."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import tifffile
from numpy.typing import NDArray

from napari_fcdd.data import lazy, polygons
from napari_fcdd.data.colours import HEAT, OUTLINE_COLOUR
from napari_fcdd.data.files import replacing
from napari_fcdd.data.geometry import Geometry
from napari_fcdd.data.images import Image, as_bytes
from napari_fcdd.data.result import Result

_TILE = 512
_LONGEST_OVERLAY = 4096
_HEAT_TABLE = np.column_stack(
    [
        255 * np.interp(np.linspace(0, 1, 256), list(HEAT), part)
        for part in zip(*HEAT.values(), strict=True)
    ]
).astype(np.uint8)


def save_map(path: Path, cells: NDArray[np.float32], geometry: Geometry) -> None:
    """Float32, of the source's size. A huge one is written a row of tiles at a time."""
    height, width = geometry.source

    def tiles() -> Iterator[bytes]:  # which are written twice as fast as arrays
        for top in range(0, height, _TILE):
            band = geometry.render(cells, (slice(top, top + _TILE), slice(None)))
            for left in range(0, width, _TILE):
                tile = band[:, left : left + _TILE]
                yield np.pad(tile, [(0, _TILE - n) for n in tile.shape]).tobytes()

    with replacing(path, durable=False) as scratch:
        if lazy.is_huge(geometry.source):
            layout = {"shape": (height, width), "dtype": np.float32, "tile": (_TILE, _TILE)}
            tifffile.imwrite(scratch, tiles(), bigtiff=True, **layout)  # type: ignore[arg-type]
        else:
            tifffile.imwrite(scratch, geometry.render(cells))


def save_overlay(path: Path, image: Image, result: Result, limits: tuple[float, float]) -> None:
    """A JPEG for people to look at."""
    step = -(-max(image.shape) // _LONGEST_OVERLAY)
    every = (slice(None, None, step),) * 2
    picture = PIL.Image.fromarray(as_bytes(image.pixels[every]))
    if result.cells is not None and result.geometry:
        heat = (result.geometry.render(result.cells, every) - limits[0]) / (limits[1] - limits[0])
        colours = PIL.Image.fromarray(_HEAT_TABLE[(255 * heat.clip(0, 1)).astype(np.uint8)])
        picture.paste(colours, mask=colours)
    pen = PIL.ImageDraw.Draw(picture)
    for region in result.regions:
        for border in polygons.trace(region.mask):
            points = (border + region.box[:2])[:, ::-1] / step
            pen.line(points.ravel().tolist(), OUTLINE_COLOUR, width=1 + max(picture.size) // 1500)
    with replacing(path, durable=False) as scratch:
        picture.save(scratch, quality=90)
