"""Between polygons and pixels. Points are (row, column), with pixel centres on whole numbers."""

import warnings
from typing import Any

import numpy as np
import skimage
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as coco

from napari_fcdd.data.geometry import Window

Mask = NDArray[np.bool_]


def fill(points: ArrayLike, shape: tuple[int, int]) -> tuple[Window, Mask]:
    """The pixels of an image of `shape` whose centres lie in a polygon, within their window."""
    corners = np.asarray(points, float) + 0.5
    start = np.clip(np.floor(corners.min(axis=0)), 0, shape).astype(int)
    stop = np.clip(np.ceil(corners.max(axis=0)), 0, shape).astype(int)
    window = slice(start[0], stop[0]), slice(start[1], stop[1])
    height, width = (stop - start).tolist()
    if not (height and width) or len(corners) < 3:
        return window, np.zeros((height, width), bool)
    outline = (corners - start)[:, ::-1].ravel().tolist()
    return window, decode_runs(coco.frPyObjects([outline], height, width)[0])


def decode_runs(runs: dict[str, Any]) -> Mask:
    """Decode COCO's run lengths, packed or as a list."""
    if isinstance(runs["counts"], list):
        runs = coco.frPyObjects(runs, *runs["size"])
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of its own code
        return coco.decode(runs).view(bool)


def encode_runs(mask: Mask) -> dict[str, Any]:
    runs = coco.encode(np.asfortranarray(mask.view(np.uint8)))
    return {"size": runs["size"], "counts": runs["counts"].decode()}


def trace(mask: Mask) -> list[NDArray[np.float64]]:
    """The closed borders of `mask`, longest first: outlines, and the rims of holes."""
    borders = skimage.measure.find_contours(np.pad(mask, 1), 0.5, fully_connected="high")
    return [_corners(border) - 1 for border in sorted(borders, key=len)[::-1]]


def _corners(border: NDArray[np.float64]) -> NDArray[np.float64]:
    """Without the points that lie on a straight run."""
    turns = np.diff(border, n=2, axis=0).any(axis=1)
    return border[np.pad(turns, 1, constant_values=True)]


def box_corners(top: float, left: float, bottom: float, right: float) -> NDArray[np.float64]:
    return np.array([(top, left), (top, right), (bottom, right), (bottom, left)], float)
