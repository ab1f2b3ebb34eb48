"""Synthetic defects: specks, hairlines, streaks, stains and nicks, pasted on good images."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import draw

from napari_fcdd.data.geometry import Window
from napari_fcdd.data.levels import Levels

Floats = NDArray[np.float32]

VERSION = 7  # part of the cache's key: raise it when the defects change

_PIXELS_PER_DEFECT = 120**2
_VISIBLE = 0.035  # a smaller change, as a share of white, is not called a defect
_LEAST_EDGE = 0.15  # a smaller step is taken for texture, which gets no nicks
_NICK_PLACES = 2048
_DISCOLOURED_SHARE = 0.3  # of a colour image's defects
_LUMA = (0.299, 0.587, 0.114)


def add_defects(
    pixels: Floats, rng: np.random.Generator, scale: int = 1
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return a damaged copy of `pixels` (H, W, C; 0 to 1) and the damage's mask (H, W).

    The defects are `scale` times as large and as soft as usual.
    """
    height, width = pixels.shape[:2]
    count = int(np.clip(height * width // (_PIXELS_PER_DEFECT * scale**2), 2, 18))
    damaged, mask = _nicked(pixels, 2 * count // 3, rng, scale)
    side = min(height, width) // max(1, scale // 2)  # enlarged ones may outgrow the image
    for _ in range(count):
        shape = _SHAPES[rng.integers(len(_SHAPES))](side, rng)
        shape = (ndimage.zoom(shape, scale, order=1) if scale > 1 else shape)[:height, :width]
        window = _random_window(mask.shape, shape.shape, rng)
        before = damaged[window]
        change = shape[..., None] * (_filling(before, pixels, rng) - before)
        core = shape > shape.max() / 2
        if core.any() and np.abs(change[core]).max(axis=-1).mean() > _VISIBLE:
            damaged[window] = np.clip(before + change, 0, 1)
            mask[window] |= core
    return damaged, mask


def relit(pixels: Floats, exposure: Levels, reach: float, rng: np.random.Generator) -> Floats:
    """Under other light: the gain varies by up to exp(`reach`), and the contrast by half that."""
    gain, contrast = np.exp(rng.uniform(-1, 1, 2) * (reach, reach / 2)).astype(np.float32)
    dark, saturated = exposure
    light = pixels - np.float32(dark)
    mean = np.abs(light).mean() + np.float32(1e-3)
    lit = gain * mean * np.sign(light) * (np.abs(light) / mean) ** contrast + np.float32(dark)
    return np.minimum(lit, max(saturated, float(pixels.max())))


def _nicked(
    pixels: Floats, count: int, rng: np.random.Generator, scale: int
) -> tuple[Floats, NDArray[np.bool_]]:
    """Chips and burrs: one side of an edge bulges into the other, so only the outline is wrong."""
    damaged, size = pixels.copy(), np.array(pixels.shape[:2])
    mask = np.zeros(size, bool)
    for centre, material in zip(*_edges(pixels, count, rng, scale), strict=True):
        shape = _blob(scale * _log_uniform(3, 14, rng), scale * rng.uniform(0.5, 1.5), rng)
        corner = centre - len(shape) // 2
        start, stop = np.clip([corner, corner + len(shape)], 0, size)
        window = tuple(map(slice, start, stop, strict=True))
        shape = shape[*map(slice, start - corner, stop - corner, strict=True)]
        change = shape[..., None] * (material - damaged[window])
        core = ndimage.gaussian_filter(np.abs(change).max(axis=-1), scale) > _LEAST_EDGE / 2
        if core.sum() > 12 * scale**2:
            damaged[window] += change
            mask[window] |= core
    return damaged, mask


def _edges(
    pixels: Floats, count: int, rng: np.random.Generator, scale: int
) -> tuple[NDArray[np.intp], Floats]:
    """Up to `count` places, drawn by the step across them, and the material on one side."""
    smooth = ndimage.uniform_filter(pixels, 5 * scale, axes=(0, 1))
    last = np.subtract(pixels.shape[:2], 1)
    places = rng.integers(last + 1, size=(_NICK_PLACES, 2))
    angles = rng.uniform(0, 2 * np.pi, _NICK_PLACES)
    across = (4 * scale * np.stack([np.sin(angles), np.cos(angles)], axis=1)).round().astype(int)
    near, far = (smooth[*np.clip(places + side, 0, last).T] for side in (across, -across))
    step = np.abs(near - far, dtype=float).max(axis=1) + 1e-6
    chosen = rng.choice(_NICK_PLACES, count, p=step**2 / np.sum(step**2))
    chosen = chosen[step[chosen] > _LEAST_EDGE]
    return places[chosen], near[chosen]


def _random_window(
    outer: tuple[int, ...], inner: tuple[int, ...], rng: np.random.Generator
) -> Window:
    top, left = (int(rng.integers(outer[axis] - inner[axis] + 1)) for axis in (0, 1))
    return slice(top, top + inner[0]), slice(left, left + inner[1])


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(max(low, high)))))


def _blob(radius: float, blur: float, rng: np.random.Generator) -> Floats:
    half = int(1.5 * radius + 2 * blur) + 1
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    outline = radius * rng.uniform(0.6, 1.4, 12) * np.exp(1j * angles)
    outline = (outline.real + 1j * outline.imag * rng.uniform(0.4, 1)) * np.exp(7j * rng.random())
    canvas = np.zeros((2 * half + 1, 2 * half + 1), np.float32)
    canvas[draw.polygon(half + outline.real, half + outline.imag, canvas.shape)] = 1
    return ndimage.gaussian_filter(canvas, blur)


def _speck(side: int, rng: np.random.Generator) -> Floats:
    return _blob(_log_uniform(2.5, 9, rng), rng.uniform(0.5, 2), rng)


def _stain(side: int, rng: np.random.Generator) -> Floats:
    radius = _log_uniform(8, side / 7, rng)
    return _blob(radius, _log_uniform(0.7, radius / 4, rng), rng)


def _hairline(side: int, rng: np.random.Generator) -> Floats:
    length = int(_log_uniform(16, side / 2.5, rng))
    heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, rng.uniform(0, 0.12), length))
    path = np.cumsum([np.sin(heading), np.cos(heading)], axis=1)
    rows, columns = (path - path.min(axis=1, keepdims=True) + 6).astype(int)
    canvas = np.zeros((rows.max() + 7, columns.max() + 7), np.float32)
    canvas[rows, columns] = 1
    line = ndimage.gaussian_filter(canvas, _log_uniform(0.5, 2.2, rng))
    return np.minimum(line / np.median(line[rows, columns]), 1)


def _streak(side: int, rng: np.random.Generator) -> Floats:
    """At any angle: along rows and columns only, they would teach that a sound seam is a defect."""
    length, width = int(_log_uniform(max(side / 8, 4), side, rng)), _log_uniform(1, 6, rng)
    across = np.exp(-0.5 * (np.arange(-int(3 * width), int(3 * width) + 1) / width) ** 4)
    along = np.minimum(np.minimum(np.arange(length), np.arange(length)[::-1]) / 6, 1)
    return ndimage.rotate(np.outer(across, along).astype(np.float32), rng.uniform(0, 180), order=1)


_SHAPES = (_speck, _speck, _hairline, _stain, _streak)


def _filling(patch: Floats, image: Floats, rng: np.random.Generator) -> Floats:
    """What a defect shows in place of `patch`."""
    if patch.shape[-1] == len(_LUMA) and rng.random() < _DISCOLOURED_SHARE:
        hue = rng.normal(size=3)
        hue -= hue @ _LUMA  # rust or a heat tint need be no darker than the metal
        return np.clip(patch + hue / np.abs(hue).max() * _log_uniform(0.05, 0.3, rng), 0, 1)
    if rng.random() < 0.2:  # material from elsewhere, turned so that even a regular weave differs
        donor = image[_random_window(image.shape, patch.shape, rng)]
        return ndimage.rotate(donor, rng.uniform(20, 160), reshape=False, order=1, mode="mirror")
    tint = rng.uniform(0.3, 1.7, patch.shape[-1]) if rng.random() < 0.3 else 1
    shift = rng.choice([-1, 1]) * _log_uniform(0.06, 0.5, rng) * tint
    texture = (patch - patch.mean(axis=(0, 1))) * rng.uniform(0.2, 1.2)
    return np.clip(patch.mean(axis=(0, 1)) + texture + shift, 0, 1).astype(np.float32)
