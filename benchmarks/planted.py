"""Cases that no set holds, made by drawing. The default trains on good images alone.

usage: planted.py [colour] [nicks] [small]
"""

import itertools
import sys

import numpy as np
import PIL.Image
from common import sides
from scipy import ndimage
from skimage import color, draw
from trials import compare, from_good

from napari_fcdd.data.images import read_image


def pictures(folder, count=None):
    return [read_image(path).pixels for path in sorted(folder.iterdir())[:count]]


def in_bytes(values):
    return values.round().clip(0, 255).astype(np.uint8)


def colour():
    """Bottles with a spot of another hue, 15 units of CIELAB away and exactly as light."""
    rng, (train, _, test, _) = np.random.default_rng(0), sides("bottle")

    def spotted(pixels, radii):
        lab, radius = color.rgb2lab(pixels), rng.uniform(*radii)
        glass = ndimage.binary_erosion((lab[..., 0] > 15) & (lab[..., 0] < 90), iterations=4)
        spot = np.zeros(glass.shape)
        spot[draw.disk(rng.choice(np.argwhere(glass)), radius, shape=spot.shape)] = 15
        hue = rng.uniform(0, 2 * np.pi)
        lab += ndimage.gaussian_filter(spot, radius / 4)[..., None] * (0, np.cos(hue), np.sin(hue))
        return in_bytes(255 * color.lab2rgb(lab))

    models = from_good(pictures(train / "good", 50), "training.synthetic._DISCOLOURED_SHARE", 0)
    good = pictures(test / "good")
    spots = {
        f"bottle, spots of {2 * r[0]} to {2 * r[1]} px": [spotted(p, r) for p in 3 * good]
        for r in ((4, 8), (20, 50))
    }
    compare("discoloured synthetic defects", models, good, spots)


def board(rng, fault=None):
    """One layout of pads and 10 px tracks, drawn at twice the size, a little turned and moved."""
    layout, copper = np.random.default_rng(7), np.zeros((1280, 1280), np.uint8)
    sites = np.array(list(itertools.product(range(128, 1200, 128), repeat=2)))
    pads = sites[layout.random(len(sites)) < 0.7]
    tracks = [(site, along) for site in sites for along in np.eye(2, dtype=int)]
    tracks = [t for t in tracks if layout.random() < 0.45 and t[0] @ t[1] < sites.max()]
    for site, along in tracks:
        copper[*draw.rectangle(site - 10, site + 9 + 128 * along)] = 255
    for pad in np.delete(pads, rng.integers(len(pads)), 0) if fault == "pad missing" else pads:
        copper[draw.disk(pad, 32)], copper[draw.disk(pad, 12)] = 255, 0
    if fault in ("bite", "spur"):
        site, along = tracks[rng.integers(len(tracks))]
        edge = site + rng.integers(48, 80) * along + rng.choice([-10, 10]) * along[::-1]
        copper[draw.disk(edge, 8)] = 255 * (fault == "spur")
    placed = PIL.Image.fromarray(copper).rotate(
        rng.normal(0, 1), PIL.Image.BILINEAR, translate=tuple(rng.normal(0, 8, 2))
    )
    cover = ndimage.gaussian_filter(np.array(placed.reduce(2)) / 255, 0.7)
    grain = ndimage.gaussian_filter(rng.normal(110, 60, cover.shape), 2)
    return in_bytes(rng.normal((60 + cover * grain) * rng.uniform(0.9, 1.1), 3))


def nicks():
    """Drawn circuit boards. A bite or a spur is 8 px wide and 4 deep."""
    rng = np.random.default_rng(0)
    models = from_good([board(rng) for _ in range(50)], "training.synthetic._LEAST_EDGE", np.inf)
    good = [board(rng) for _ in range(50)]
    faults = {
        f"board, {fault}": [board(rng, fault) for _ in range(40)]
        for fault in ("bite", "spur", "pad missing")
    }
    compare("synthetic nicks", models, good, faults)


def small():
    """Castings of 512 px, each somewhere on a plain field of 2590×1942."""
    rng, (train, _, test, _) = np.random.default_rng(0), sides("casting")

    def on_fields(folder, count):
        for pixels in pictures(folder, count):
            part = pixels[..., 0].astype(float)
            ground = np.median([part[:20, :20], part[-20:, -20:]])
            fade = np.minimum(np.arange(512), np.arange(512)[::-1]).clip(max=12) / 12
            room = np.subtract((1942, 2590), 512)
            margins = np.transpose([before := rng.integers(room), room - before])
            field = ground + np.pad(np.outer(fade, fade) * (part - ground), margins)
            yield in_bytes(rng.normal(field, 1.5))

    models = from_good(on_fields(train / "ok_front", 40), "training.practice._CANDIDATES", 1)
    good, bad = (list(on_fields(test / name, 60)) for name in ("ok_front", "def_front"))
    compare("crops that seek the part", models, good, {"small castings": bad})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (colour, nicks, small)}
    for name in sys.argv[1:] or parts:
        parts[name]()
