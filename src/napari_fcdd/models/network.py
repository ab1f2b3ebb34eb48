"""What every kind of network offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import nn

from napari_fcdd.data.geometry import Grid
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.progress import Listener, silent


@dataclass(frozen=True)
class Reading:
    """One image's `outputs` (a score, a value or each class's logit) and its map's (h, w) `cells`.

    `embedding` describes the image as a whole, and `picture` is an autoencoder's reconstruction.
    """

    outputs: NDArray[np.float64]
    cells: NDArray[np.float32] | None = None
    embedding: NDArray[np.float32] | None = None
    picture: NDArray[np.float32] | None = None


class Network(nn.Module, ABC):
    grid: Grid

    @abstractmethod
    def read(self, image: Prepared, listener: Listener = silent) -> Reading:
        """Run on one image."""
