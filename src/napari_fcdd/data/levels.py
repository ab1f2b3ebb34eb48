"""Black and white: the values that become 0 and 1 in a network's input."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from napari_fcdd.data.images import Image
from napari_fcdd.errors import InputError

Levels = tuple[float, float]

_SAMPLED_SIDE = 256
_STRAYS = 1e-4  # the share of hot pixels, and of dead ones, that `value_range` overlooks
_NARROW = 1 / 4  # of the sensor's range
_FEWEST_STEPS = 32  # from black to white; fewer would make rounding look like texture


def value_range(image: Image) -> Levels:
    """The darkest and the brightest value, stray pixels aside."""
    every = slice(None, None, min(image.shape) // _SAMPLED_SIDE | 1)
    values = np.asarray(image.pixels[every, every])
    values = values[np.isfinite(values)]
    if not values.size:
        raise InputError(f"{image.name}: has hardly a pixel with a value")
    low, high = np.quantile(values, [_STRAYS, 1 - _STRAYS], method="nearest")
    return float(low), float(high)


def choose_levels(ranges: Iterable[tuple[str, float, float]]) -> dict[str, Levels]:
    """Pick each number type's levels from the training images' (number type, low, high).

    They are round numbers, so that adding an image rarely moves them.

    Examples
    --------
    >>> choose_levels([("uint16", 80, 3900), ("float32", 0.1, 0.8)])
    {'uint16': (0.0, 4095.0), 'float32': (0.0, 1.0)}
    >>> choose_levels([("uint16", 30_000, 31_500), ("uint8", 2, 25)])
    {'uint16': (28672.0, 32768.0), 'uint8': (0.0, 64.0)}
    """
    by_type = defaultdict(list)
    for kind, *ends in ranges:
        by_type[kind].append(ends)
    levels = {}
    for kind, spans in by_type.items():
        sensor = _of_sensor(kind, *np.median(spans, axis=0))
        # Quartiles allow for a level that drifts from image to image.
        levels[kind] = _narrowed(kind, sensor, *np.quantile(spans, [0.25, 0.75], axis=0).diagonal())
    return levels


def _of_sensor(kind: str, low: float, high: float) -> Levels:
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


def _narrowed(kind: str, sensor: Levels, low: float, high: float) -> Levels:
    """Close in on values that fill little of the sensor's range: the encoders barely see them."""
    black, white = sensor
    if kind == "uint8":  # a photo's exposure drifts, which a raised black would magnify
        low = black
    if not 0 < high - low < _NARROW * (white - black):
        return sensor
    width = max(2 ** np.ceil(np.log2(2 * (high - low))), _FEWEST_STEPS * (kind != "float32"))
    if width > white - black:
        return sensor
    start = np.round((low + high - width) / 2 / (width / 4)) * width / 4
    start = np.clip(start, black, white - width)
    return float(start), float(start + width)
