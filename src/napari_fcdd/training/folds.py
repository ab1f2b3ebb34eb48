"""Dealing the images out to the head's members, each of which leaves one fold out."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
import torch
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet
from torch.nn import functional

from napari_fcdd.models.heads import MEMBERS
from napari_fcdd.training.items import Item

_ALIKE = 0.8  # the correlation of two sketches, once what all have in common is taken off
_LARGEST_GROUP = 8  # more would hold out a whole kind of part or of lighting
_GROUPS_PER_FOLD = 4  # at least


def assign_folds(items: list[Item], seed: int, earlier: Mapping[str, int]) -> dict[str, int]:
    """Each class evenly, by fingerprint, in an order that the files' names do not affect.

    Shots of one part share a fold: a head that has seen one of them would know the others.
    """
    items = sorted(items, key=lambda i: (i.sample.label, hash((int(i.fingerprint, 16), seed))))
    folds = dict(earlier)
    sizes: dict[str | None, Counter[int]] = defaultdict(Counter)
    groups = _look_alikes(items)
    groups.sort(key=lambda group: (not any(i.fingerprint in earlier for i in group), -len(group)))
    for group in groups:
        own, overall = sizes[group[0].sample.label], sizes[None]
        emptiest = min(range(MEMBERS), key=lambda fold: (own[fold], overall[fold]))
        shared = next((earlier[i.fingerprint] for i in group if i.fingerprint in earlier), emptiest)
        for item in group:
            fold = folds.setdefault(item.fingerprint, shared)
            sizes[item.sample.label][fold] += 1
            overall[fold] += 1
    return folds


def _look_alikes(items: list[Item]) -> list[list[Item]]:
    """Join the most alike first, but never so many that a class could not be dealt out."""
    pictures = np.stack([item.sketch for item in items])
    marks = pictures - ndimage.gaussian_filter(pictures, (0, 2, 2))  # without the lighting
    sketches = functional.normalize(torch.from_numpy(marks).flatten(1))
    sketches = functional.normalize(sketches - sketches.mean(dim=0))
    nearest = [
        (part @ sketches.T).topk(min(_LARGEST_GROUP, len(items))) for part in sketches.split(1024)
    ]
    likeness, others = (torch.cat(parts).numpy() for parts in zip(*nearest, strict=True))
    pairs = np.argwhere(likeness > _ALIKE)
    good = sum(item.good for item in items)
    groups = DisjointSet(range(len(items)))
    for one, place in pairs[np.argsort(-likeness[*pairs.T], kind="stable")].tolist():
        other = int(others[one, place])
        peers = good if items[one].good else len(items) - good
        room = groups.subset_size(one) + groups.subset_size(other) <= min(
            _LARGEST_GROUP, peers / MEMBERS / _GROUPS_PER_FOLD
        )
        if room and items[one].good == items[other].good:
            groups.merge(one, other)
    return [[items[index] for index in sorted(group)] for group in groups.subsets()]
