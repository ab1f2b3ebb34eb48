"""Noticing images that are unlike the training set, on which a low score means nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.header import Familiar

SAMPLED_SIDE = 512
_MOST_EXEMPLARS = 1024
_FAMILIAR_GAINS = (1 / 1.8, 1.6)
_LEAST_DISTANCE = 0.08  # cosine distance; changes of lighting and large defects stay below it


class Look(NamedTuple):
    """An image's exposure, on a scale where white is 1."""

    brightness: float
    contrast: float
    colour: float
    missing: float


def look_of(image: Prepared) -> Look:
    # An odd step does not lock on to a sensor's or a weave's pattern.
    rows, columns = (slice(None, None, n // SAMPLED_SIDE | 1) for n in image.shape)
    sampled = image.part((rows, columns))
    planes = np.moveaxis(sampled.plainest().floats(), 2, 0).copy()
    grey = planes.mean(axis=0)
    colour = np.abs(planes - grey).mean()
    return Look(float(grey.mean()), float(grey.std()), float(colour), sampled.missing)


def learn_familiar(
    looks: Sequence[Look], embeddings: NDArray[np.float32], dark: float = 0
) -> tuple[Familiar, NDArray[np.float32]]:
    """The limits, set well outside the training images, and the exemplars to compare with.

    `dark` is the brightness of no light.
    """
    least, most = Look(*np.min(looks, axis=0)), Look(*np.max(looks, axis=0))
    chosen = np.linspace(0, len(embeddings) - 1, min(len(embeddings), _MOST_EXEMPLARS)).astype(int)
    exemplars = _unit(embeddings[chosen])
    distances = 1 - exemplars @ exemplars.T
    nearest = np.sort(distances, axis=1)[:, :2].max(axis=1)  # the first is the image itself
    # Near copies make the nearest distances tiny, so the set's own breadth counts too.
    usual = max(2 * np.quantile(nearest, 0.99), np.quantile(distances, 0.9))
    # A wide fill lies below black, and can make the brightness negative.
    darkest = dark + min((least.brightness - dark) * gain for gain in _FAMILIAR_GAINS)
    brightest = dark + max((most.brightness - dark) * gain for gain in _FAMILIAR_GAINS)
    familiar = Familiar(
        brightness=(darkest - 0.01, brightest + 0.03),
        least_contrast=least.contrast / 3,
        coloured=most.colour > 1e-6,
        colour=(least.colour / 5 - 0.003, most.colour * 3 + 0.03),
        most_missing=most.missing * 1.5 + 0.02,
        farthest=max(float(usual), _LEAST_DISTANCE),
    )
    return familiar, exemplars


def distance(embedding: NDArray[np.float32], exemplars: NDArray[np.float32]) -> float:
    """The cosine distance to the most similar training image."""
    # Not `@`: it wakes NumPy's threads, which then spin and halve torch's speed on the next image.
    return float(1 - np.einsum("ij,j", exemplars, _unit(embedding)).max())


def objection(familiar: Familiar | None, look: Look, strangeness: float) -> str:
    """Why the image is unfamiliar, or nothing."""
    if look.missing > (familiar.most_missing if familiar else 0.02):
        return f"{look.missing:.0%} of its pixels have no value"
    if look.contrast < (familiar.least_contrast if familiar else 1e-4):
        return "it is blank, or has far less contrast than the training images"
    if familiar is None:
        return ""
    if not familiar.brightness[0] <= look.brightness <= familiar.brightness[1]:
        side = "darker" if look.brightness < familiar.brightness[0] else "brighter"
        return f"it is far {side} than the training images"
    if not familiar.colour[0] <= look.colour <= familiar.colour[1]:
        side = "less" if look.colour < familiar.colour[0] else "more"
        return f"it has far {side} colour than the training images"
    return "it looks like none of the training images" if strangeness > 1 else ""


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
