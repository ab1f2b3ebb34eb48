"""What shows in a window while it is occluded."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from napari_fcdd.data.geometry import Window
from napari_fcdd.methods import Fill

Pixels = NDArray[np.float32]
Cover = Callable[[Window], Pixels]

_SEARCH = 1.5  # windows to each side


def cover_for(pixels: Pixels, fill: Fill, side: int, *, fade: bool = True) -> Cover:
    """The image's mean colour, a blur of it, or the best-matching material nearby."""
    if fill == "blur":
        return ndimage.uniform_filter(pixels, (side | 1, side | 1, 1)).__getitem__
    mean = pixels.mean(axis=(0, 1), dtype=float).astype(np.float32)
    flat = np.broadcast_to(mean, pixels.shape)
    if fill == "mean":
        return flat.__getitem__
    grey = (pixels - mean).mean(axis=2)

    def matching(window: Window) -> Pixels:
        donor = _most_similar(grey, window, side)
        patch, own = pixels[donor] if donor else flat[window], pixels[window]
        return own + _fade(window, grey.shape, side / 8) * (patch - own) if fade else patch

    return matching


def _most_similar(grey: Pixels, window: Window, side: int) -> Window | None:
    """The place nearby, not overlapping `window`, whose pixels differ least from it."""
    reach = int(_SEARCH * side)
    top, left = (max(0, span.start - reach) for span in window)
    near = grey[top : window[0].stop + reach, left : window[1].stop + reach]
    patch = grey[window]
    (height, width), size = patch.shape, [fft.next_fast_len(n, real=True) for n in near.shape]
    spectrum = fft.rfft2(near**2, size) * fft.rfft2(np.ones_like(patch), size).conj()
    spectrum -= 2 * fft.rfft2(near, size) * fft.rfft2(patch, size).conj()
    difference = fft.irfft2(spectrum, size)[: len(near) - height + 1, : near.shape[1] - width + 1]
    y, x = window[0].start - top, window[1].start - left
    difference[max(0, y - height + 1) : y + height, max(0, x - width + 1) : x + width] = np.inf
    y, x = divmod(int(difference.argmin()), difference.shape[1])
    if np.isinf(difference[y, x]):
        return None
    return slice(top + y, top + y + height), slice(left + x, left + x + width)


def _fade(window: Window, shape: tuple[int, ...], width: float) -> Pixels:
    """Rises from 0 to 1 inwards from the window's sides, so that they leave no seam."""
    ramps = []
    for span, length in zip(window, shape, strict=True):
        at = np.arange(span.start, span.stop) + 0.5
        inward = np.minimum(
            at - span.start if span.start else np.inf,
            span.stop - at if span.stop < length else np.inf,
        )
        ramps.append(np.broadcast_to(np.minimum(inward / width, 1), at.shape))
    return np.outer(*ramps)[..., None].astype(np.float32)
