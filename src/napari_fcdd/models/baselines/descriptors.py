"""From (N, 3, H, W) pixels to (N, D) features."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from skimage import feature
from skimage.util import view_as_blocks
from torch import Tensor, nn

from napari_fcdd.models.backbones import Backbone
from napari_fcdd.models.baselines.base import Fitted
from napari_fcdd.models.classifier import Classifier, plan_classifier

Grey = NDArray[np.uint8]

WORDS = 256
_HOG_CELLS = 16  # along each side
_LBP_PARTS = 4
_HARALICK = (
    "contrast",
    "dissimilarity",
    "homogeneity",
    "energy",
    "correlation",
    "entropy",
    "variance",
)


def hog(grey: Grey) -> NDArray[np.floating]:
    side = max(4, len(grey) // _HOG_CELLS)
    return feature.hog(grey, pixels_per_cell=(side, side), cells_per_block=(2, 2))


def lbp(grey: Grey) -> NDArray[np.floating]:
    """Uniform patterns at three radii, counted in each part of a grid. The root suits an RBF."""
    side, histograms = len(grey) // _LBP_PARTS, []
    for points, radius in ((8, 1), (16, 2), (16, 4)):
        codes = feature.local_binary_pattern(grey, points, radius, "uniform").astype(int)
        parts = view_as_blocks(codes[: side * _LBP_PARTS, : side * _LBP_PARTS], (side, side))
        histograms += [
            np.bincount(part, minlength=points + 2) for part in parts.reshape(-1, side**2)
        ]
    return np.sqrt(np.concatenate(histograms)) / side


def haralick(grey: Grey) -> NDArray[np.floating]:
    """Each property's mean and range over four directions, at four distances."""
    angles = np.arange(4) * np.pi / 4
    pairs = feature.graycomatrix(grey // 4, (1, 2, 4, 8), angles, 64, symmetric=True, normed=True)
    values = np.concatenate([feature.graycoprops(pairs, name) for name in _HARALICK])
    return np.concatenate([values.mean(axis=1), np.ptp(values, axis=1)])


def greys(pixels: Tensor) -> Grey:
    return (255 * pixels.mean(dim=1).clamp(0, 1)).round().byte().cpu().numpy()


class Handcrafted(nn.Module):
    """`widths` says how many features each function gives, so that they can weigh alike."""

    def __init__(self, size: int, *functions: Callable[[Grey], NDArray[np.floating]]) -> None:
        super().__init__()
        self._functions = functions
        self.widths = [len(function(np.zeros((size, size), np.uint8))) for function in functions]

    def forward(self, pixels: Tensor) -> Tensor:
        rows = [np.concatenate([f(grey) for f in self._functions]) for grey in greys(pixels)]
        return torch.from_numpy(np.array(rows, np.float32)).to(pixels.device)


class BagOfFeatures(Fitted):
    """How often dense DAISY descriptors fall nearest to each of the `words`."""

    def __init__(self) -> None:
        super().__init__("words")

    @staticmethod
    def local(grey: Grey) -> Tensor:
        step = max(2, len(grey) // 40)
        found = feature.daisy(grey, step=step, radius=8, rings=2, histograms=6, normalization="l2")
        return torch.from_numpy(found.reshape(-1, found.shape[-1])).float()

    def forward(self, pixels: Tensor) -> Tensor:
        words = self.array("words")
        nearest = (
            torch.cdist(self.local(g).to(words.device), words).argmin(1) for g in greys(pixels)
        )
        return torch.stack([(n.bincount(minlength=len(words)) / len(n)).sqrt() for n in nearest])


class Pretrained(nn.Module):
    """The default CNN's pooled features."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.cnn = Classifier(plan_classifier(backbone, 1, own_head=False), backbone, None)
        self.widths = [self.cnn.last.in_features]
        nn.init.zeros_(self.cnn.last.weight)  # unused, and the cache is keyed by the weights
        nn.init.zeros_(self.cnn.last.bias)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.cnn.features(pixels)
