"""Labelled images, and what is known of their pixels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_fcdd.data.area import Area
from napari_fcdd.data.files import digest
from napari_fcdd.data.masks import read_mask
from napari_fcdd.data.strokes import ACCEPTABLE, FIRST_TYPE, IGNORE, UNPAINTED, read_strokes
from napari_fcdd.errors import UsageError


@dataclass(frozen=True)
class Truth:
    """Pixels that are neither `defect` nor `sound` are unknown.

    `accepted` are sound ones that a user pointed out, and `ignored` ones count for nothing.
    """

    defect: NDArray[np.bool_]
    sound: NDArray[np.bool_]
    accepted: NDArray[np.bool_] | None = None
    ignored: NDArray[np.bool_] | None = None


@dataclass(frozen=True)
class Sample:
    """One image, named by its path below the data folder. `complete`: every defect is marked."""

    path: Path
    name: str
    label: str = ""
    mask: Path | None = None
    target: float | None = None
    complete: bool = True

    def truth(self, shape: tuple[int, int]) -> Truth | None:
        """The pixels' labels, or None if nothing is marked."""
        if self.mask is None:
            return None
        defect = read_mask(self.mask, shape)
        return Truth(defect, ~defect) if defect.any() else None

    def truth_key(self) -> tuple[object, ...]:
        """Changes whenever `truth` does."""
        return type(self).__name__, self.mask and digest(self.mask), self.complete


class PaintedSample(Sample):
    """An image of a project, whose mask is its annotation."""

    def truth(self, shape: tuple[int, int]) -> Truth | None:
        if self.mask is None:
            return None
        strokes = read_strokes(self.mask, shape)
        accepted = strokes == ACCEPTABLE
        sound = accepted | (strokes == UNPAINTED) if self.complete else accepted
        return Truth(strokes >= FIRST_TYPE, sound, accepted, strokes == IGNORE)


@dataclass(frozen=True)
class Dataset:
    """Samples, and the name of the good class if there is one."""

    samples: tuple[Sample, ...]
    good: str | None = None
    area: Area | None = None
    pixel_size: float | None = None

    @property
    def counts(self) -> dict[str, int]:
        """Images per class, the good class first."""
        counts = Counter(sample.label for sample in self.samples)
        return {name: counts[name] for name in sorted(counts, key=lambda n: (n != self.good, n))}

    def subset(self, indices: Sequence[int]) -> Dataset:
        return replace(self, samples=tuple(self.samples[index] for index in indices))

    def labelled(self) -> Dataset:
        """Without the images of which only some sound areas are known."""
        kept = [
            i for i, sample in enumerate(self.samples) if sample.label or sample.target is not None
        ]
        return self.subset(kept)

    def require_good(self) -> str:
        if self.good is None:
            raise UsageError(
                f"Which holds the good parts: {', '.join(self.counts)}? Name it with --good."
            )
        return self.good
