"""Black and white: the values that become 0 and 1 in a network's input."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from napari_fcdd.data.images import Image
from napari_fcdd.errors import InputError

Levels = tuple[float, float]

BOUNDS = (-0.5, 1.5)  # of the input: a speck far beyond would light up the whole map
_SAMPLED_SIDE = 256
_NARROW = 1 / 4  # of the sensor's range
_FEWEST_STEPS = 32  # from black to white; fewer would make rounding look like texture


class Spread(NamedTuple):
    """An image's values: all but hot and dead pixels, and their bulk, without 1% at either end."""

    low: float
    high: float
    bulk_low: float
    bulk_high: float


def spread_of(image: Image) -> Spread:
    """Without the least and the greatest value, of which a burnt-in bar or a fill consists."""
    values = _sample(image)
    inner = values[(values.min() < values) & (values < values.max())]
    return _spread(inner if inner.size else values)


def value_range(image: Image) -> Levels:
    return _spread(_sample(image))[:2]


def _sample(image: Image) -> np.ndarray:
    every = slice(None, None, min(image.shape) // _SAMPLED_SIDE | 1)
    values = np.asarray(image.pixels[every, every])
    values = values[np.isfinite(values)]
    if not values.size:
        raise InputError(f"{image.name}: has hardly a pixel with a value")
    return values


def _spread(values: np.ndarray) -> Spread:
    return Spread(*np.quantile(values, [1e-4, 1 - 1e-4, 0.01, 0.99], method="nearest").tolist())


def choose_levels(
    images: Iterable[tuple[str, Spread]], *, relit: bool = False
) -> tuple[dict[str, Levels], bool]:
    """Each number type's levels, and whether the input is to saturate at `BOUNDS`.

    The levels are round numbers, so that adding a training image rarely moves them. A raised black
    magnifies a photo's drifting exposure, so only a model that trains on `relit` copies gets one.

    Examples
    --------
    >>> choose_levels([("uint8", Spread(8, 240, 20, 200))])
    ({'uint8': (0.0, 255.0)}, False)
    >>> choose_levels([("uint16", Spread(30_000, 31_500, 30_200, 31_000))])
    ({'uint16': (28672.0, 32768.0)}, True)
    """
    by_type = defaultdict(list)
    for kind, spread in images:
        by_type[kind].append(spread)
    levels, bounded = {}, True
    for kind, spreads in by_type.items():
        lows, highs, bulk_lows, bulk_highs = np.transpose(spreads)
        sensor = sensor_levels(kind, np.median(lows), np.median(highs))
        # A few glaring specks may lie beyond the levels, but no image's bulk.
        low = min(np.quantile(lows, 0.25), bulk_lows.min())
        high = max(np.quantile(highs, 0.75), bulk_highs.max())
        darkest = 0 if kind == "uint8" and not relit else low
        black, white = levels[kind] = _narrowed(kind, sensor, darkest, high)
        least, most = black + np.multiply(BOUNDS, white - black)
        bounded &= bool(least <= low and high <= most)
    return levels, bounded and levels != {"uint8": (0, 255)}  # nothing lies beyond those


def sensor_levels(kind: str, low: float, high: float) -> Levels:
    if kind == "uint8":
        return 0.0, 255.0
    if kind == "float32" and low >= 0 and 0.1 < high <= 1:
        return 0.0, 1.0
    reach = max(-low, high, 1e-30)
    if reach < 32:
        white = 2.0 ** np.ceil(np.log2(reach))
    else:  # sensors have 8, 10, 12, 14 or 16 bits
        white = 2.0 ** max(8, 2 * np.ceil(np.log2(reach + 1) / 2)) - 1
    # Noise around a subtracted black level dips a little below zero.
    return (-float(white) if low < -reach / 4 else 0.0), float(white)


def exposure_range(kind: str, levels: Levels) -> Levels:
    """The input for no light, about which a change of exposure turns, and for saturation.

    Only a photo's 0 is known to mean no light. Other data may sit on any offset.

    Examples
    --------
    >>> exposure_range("uint8", (127, 255))
    (-0.9921875, 1.0)
    """
    black, white = levels
    if kind != "uint8" or not black:
        return 0, 1
    return -black / (white - black), (255 - black) / (white - black)


def _narrowed(kind: str, sensor: Levels, low: float, high: float) -> Levels:
    """Close in on values that fill little of the sensor's range: the encoders barely see them."""
    black, white = sensor
    if not 0 < high - low < _NARROW * (white - black):
        return sensor
    # A photo's levels leave room for its exposure to drift.
    filled = min(high, _NARROW * white) if kind == "uint8" else high - low
    width = max(2 ** np.ceil(np.log2(2 * filled)), _FEWEST_STEPS * (kind != "float32"))
    if width > white - black:
        return sensor
    start = round((low + high - width) / 2 / (width / 4)) * width / 4
    start = np.clip(start, black, white - width)
    return float(start), float(start + width)
