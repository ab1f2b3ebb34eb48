"""Dealing the images out to the head's members, each of which leaves one fold out."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from napari_fcdd.models.heads import MEMBERS
from napari_fcdd.training.items import Item


def assign_folds(items: list[Item], seed: int, earlier: Mapping[str, int]) -> dict[str, int]:
    """Each class evenly, by fingerprint, in an order that the files' names do not affect."""
    folds = dict(earlier)
    sizes: dict[str | None, Counter[int]] = defaultdict(Counter)
    order = sorted(items, key=lambda i: (i.sample.label, hash((int(i.fingerprint, 16), seed))))
    for item in sorted(order, key=lambda item: item.fingerprint not in earlier):
        own, overall = sizes[item.sample.label], sizes[None]
        emptiest = min(range(MEMBERS), key=lambda fold: (own[fold], overall[fold]))
        fold = folds.setdefault(item.fingerprint, emptiest)
        own[fold] += 1
        overall[fold] += 1
    return folds
