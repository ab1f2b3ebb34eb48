"""Laying images out on a plane, so that those with like features lie together."""

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

_DIMENSIONS = 50


def tsne(features: NDArray[np.float32]) -> NDArray[np.float32]:
    """(n, D) features to (n, 2) points."""
    count, spread = len(features), features.std(axis=0)
    if count < 3 or not spread.any():
        return np.column_stack([np.arange(count), np.zeros(count)]).astype(np.float32)
    scaled = (features - features.mean(axis=0)) / (spread + 0.1 * spread.mean())
    scaled = np.pad(scaled, [(0, 0), (0, max(0, 2 - scaled.shape[1]))])
    reduced = PCA(min(_DIMENSIONS, *scaled.shape), random_state=0).fit_transform(scaled)
    layout = TSNE(perplexity=min(30, max(1, (count - 1) / 3)), max_iter=600, random_state=0)
    return layout.fit_transform(reduced)
