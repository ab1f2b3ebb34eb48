"""The connected areas of a map that pass the threshold, measured in source pixels."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import scipy
from numpy.typing import NDArray

from napari_fcdd.data.geometry import Geometry, Window

_TOUCHING = np.ones((3, 3), bool)
_MOST_RENDERED = 30_000_000  # pixels; a larger region is outlined on every nth of them
_OUTLINE = 0.5  # of the level: a faint defect is outlined whole, not only at its hottest pixels
_SKIRT, _CREST = 0.5, 5  # below this share of the hottest within so many cells is no defect
_BROAD = 3  # cells: the narrowest area that counts as broad
_BROAD_GAIN = 3  # for its outline, such an area counts as this many times as hot


@dataclass(frozen=True)
class Region:
    """One defect. `box` is top, left, bottom, right, with the last two just outside it.

    `area` and `length` (the longest chord) are in pixels; `area_um2` and `length_um` are known
    where the pixel size is. `mask` marks the region inside its box.
    """

    box: tuple[int, int, int, int]
    area: int
    length: float
    peak: float
    area_um2: float | None
    length_um: float | None
    mask: NDArray[np.bool_] = field(repr=False, compare=False)


def find_regions(
    cells: NDArray[np.float32],
    geometry: Geometry,
    level: float,
    pixel_size: tuple[float, float] | None = None,
    *,
    broad: bool = False,
) -> list[Region]:
    """Outline everything around a cell above `level`, hottest first.

    With `broad`, outlines reach further where a wide area is warm, which suits a sharp map.
    Only the surroundings of such cells are upsampled, so the cost does not grow with the image.
    """
    reach = 1 + int(3 * geometry.grid.spread / geometry.grid.stride)
    raised = _raised(cells) if broad else cells
    warm = scipy.ndimage.maximum_filter(raised > _OUTLINE * level, 2 * reach + 1)
    groups, _ = scipy.ndimage.label(warm, _TOUCHING)
    extents = scipy.ndimage.find_objects(groups)
    regions, own = [], np.zeros_like(cells)

    def rendered(
        values: NDArray[np.float32], extent: Window, window: Window
    ) -> NDArray[np.float32]:
        own[extent] = values
        pixels = geometry.render(own, window)
        own[extent] = 0
        return pixels

    for group in np.unique(groups[cells > level]):
        extent = extents[group - 1]
        window = _source_window(extent, cells.shape, geometry)
        step = math.ceil(math.sqrt(math.prod(s.stop - s.start for s in window) / _MOST_RENDERED))
        rows, columns = (slice(span.start, span.stop, step) for span in window)
        inside, area = groups[extent] == group, (extent, (rows, columns))
        values = cells[extent] * inside
        heat = rendered(values, *area)
        warmth = rendered(raised[extent] * inside, *area) if broad else heat
        crest = rendered(scipy.ndimage.maximum_filter(values, _CREST), *area)
        for mask, box, peak in _outlines(level, heat, warmth, crest):
            top, left = rows.start + box[0].start * step, columns.start + box[1].start * step
            mask = mask.repeat(step, 0).repeat(step, 1)[: rows.stop - top, : columns.stop - left]
            regions.append(_measure(mask, peak, (top, left), pixel_size))
    return sorted(regions, key=lambda region: -region.peak)


def _raised(cells: NDArray[np.float32]) -> NDArray[np.float32]:
    """A thin defect's skirt falls off too fast to be raised."""
    return np.maximum(cells, _BROAD_GAIN * scipy.ndimage.grey_opening(cells, _BROAD))


def _outlines(
    level: float, heat: NDArray[np.float32], warmth: NDArray[np.float32], crest: NDArray[np.float32]
) -> Iterator[tuple[NDArray[np.bool_], Window, float]]:
    """Each warm area that is hot somewhere, without the skirt that a strong defect spreads."""
    # Upsampling can blunt a peak, which must not make its region vanish.
    hot = min(level, float(heat.max()) * 0.999)
    labels, _ = scipy.ndimage.label(warmth > _OUTLINE * hot, _TOUCHING)
    boxes = scipy.ndimage.find_objects(labels)
    for label in np.unique(labels[heat > hot]):
        box = boxes[label - 1]
        warm = labels[box] == label
        peak = float(heat[box][warm].max())
        core = warm & (warmth[box] >= _SKIRT * np.minimum(crest[box], peak))
        mask = warm & scipy.ndimage.binary_fill_holes(core)
        (tight,) = scipy.ndimage.find_objects(mask.view(np.uint8))
        rows, columns = (
            slice(a.start + b.start, a.start + b.stop) for a, b in zip(box, tight, strict=True)
        )
        yield mask[tight], (rows, columns), peak


def size_distribution(lengths: Iterable[float]) -> dict[tuple[float, float], int]:
    """How many lengths lie in each of a run of bins that double in size.

    Examples
    --------
    >>> size_distribution([3, 9, 15])
    {(2.0, 4.0): 1, (4.0, 8.0): 0, (8.0, 16.0): 2}
    """
    counts = Counter(math.floor(math.log2(length)) for length in lengths)
    powers = range(min(counts), max(counts) + 1) if counts else ()
    return {(2.0**power, 2.0 ** (power + 1)): counts[power] for power in powers}


def _source_window(extent: Window, shape: tuple[int, ...], geometry: Geometry) -> Window:
    first = geometry.centre(extent[0].start, extent[1].start)
    last = geometry.centre(extent[0].stop - 1, extent[1].stop - 1)
    rows, columns = (
        slice(
            max(0, int(first[axis])) if extent[axis].start else 0,
            min(int(last[axis]) + 2, geometry.source[axis])
            if extent[axis].stop < shape[axis]
            else geometry.source[axis],
        )
        for axis in (0, 1)
    )
    return rows, columns


def _measure(
    mask: NDArray[np.bool_],
    peak: float,
    corner: tuple[int, int],
    pixel_size: tuple[float, float] | None,
) -> Region:
    height, width = mask.shape
    ends = mask.argmax(axis=1), width - mask[:, ::-1].argmax(axis=1)
    corners = np.array([(np.arange(height) + edge, end) for edge in (0, 1) for end in ends])
    corners = corners[..., mask.any(axis=1)].transpose(0, 2, 1).reshape(-1, 2)
    hull = corners[scipy.spatial.ConvexHull(corners).vertices]
    area = int(mask.sum())
    return Region(
        box=(*corner, corner[0] + height, corner[1] + width),
        area=area,
        length=float(scipy.spatial.distance.pdist(hull).max()),
        peak=peak,
        area_um2=area * pixel_size[0] * pixel_size[1] if pixel_size else None,
        length_um=float(scipy.spatial.distance.pdist(hull * pixel_size).max())
        if pixel_size
        else None,
        mask=mask,
    )
