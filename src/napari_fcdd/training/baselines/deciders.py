"""Fitting SVMs and forests with scikit-learn, and copying their arrays out."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.svm import SVC, OneClassSVM
from torch import nn

from napari_fcdd.models.baselines.deciders import Forest, Svm
from napari_fcdd.progress import Listener, track

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
Fit = Callable[[Integers], None]  # fits the decider to these images

_FOLDS = 4
_TREES = 300
_SVM_SETTINGS = [(gamma, c) for gamma in (0.5, 0.1, 2.0) for c in (10.0, 1.0, 100.0)]


def fit_decider(
    decider: nn.Module, features: Floats, classes: Integers, seed: int, listener: Listener
) -> Floats | None:
    """Return each image's outputs from a fit without it, unless a class has only one image."""
    count, everything = int(classes.max()) + 1, np.arange(len(classes))
    if isinstance(decider, Svm):
        squared = euclidean_distances(features, squared=True).astype(float)
        settings = _SVM_SETTINGS[: 1 if count == 1 else None]
        fits = [_svm_fit(decider, features, squared, classes, *pair) for pair in settings]
    else:
        assert isinstance(decider, Forest)
        fits = [lambda chosen: _fit_forest(decider, features[chosen], classes[chosen], seed)]
    if np.bincount(classes).min() < 2:
        fits[0](everything)
        return None

    order = np.lexsort([np.random.default_rng(seed).random(len(classes)), classes])
    folds = np.argsort(order) % _FOLDS
    trials = []
    for fit in track(fits, "Cross-validating", listener):
        outputs = np.zeros((len(classes), count), np.float32)
        for fold in np.unique(folds):
            fit(everything[folds != fold])
            outputs[folds == fold] = decide(decider, features[folds == fold])
        trials.append(outputs)
    merit = [balanced_accuracy_score(classes, t.argmax(axis=1)) if count > 1 else 0 for t in trials]
    fits[best := int(np.argmax(merit))](everything)
    return trials[best]


def decide(decider: nn.Module, features: Floats) -> Floats:
    return decider(torch.from_numpy(features).to(next(decider.buffers()).device)).cpu().numpy()


def _svm_fit(
    svm: Svm,
    features: Floats,
    squared: NDArray[np.float64],
    classes: Integers,
    gamma: float,
    c: float,
) -> Fit:
    count = int(classes.max()) + 1

    def fit(chosen: Integers) -> None:
        kernel = np.exp(-gamma * squared[np.ix_(chosen, chosen)])
        if count == 1:
            machines = [OneClassSVM(kernel="precomputed", nu=0.3).fit(kernel)]
        else:
            machines = [
                SVC(kernel="precomputed", C=c, class_weight="balanced").fit(
                    kernel, classes[chosen] == k
                )
                for k in range(count)
            ]
        weights = np.zeros((len(chosen), count))
        for column, fitted in enumerate(machines):
            weights[fitted.support_, column] = fitted.dual_coef_[0]
        used = weights.any(axis=1)
        intercepts = np.array([fitted.intercept_[0] for fitted in machines])
        svm.keep(
            vectors=features[chosen[used]],
            weights=weights[used],
            intercepts=intercepts,
            gamma=gamma,
        )

    return fit


def _fit_forest(forest: Forest, features: Floats, classes: Integers, seed: int) -> None:
    fitted = RandomForestClassifier(_TREES, class_weight="balanced", n_jobs=-1, random_state=seed)
    trees = [estimator.tree_ for estimator in fitted.fit(features, classes).estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees)])[:-1]
    branches = []
    for tree, root in zip(trees, roots, strict=True):
        own = np.column_stack([tree.children_left, tree.children_right])
        branches.append(root + np.where(own < 0, np.arange(len(own))[:, None], own))
    forest.keep(
        roots=roots,
        feature=np.concatenate([tree.feature for tree in trees]).clip(0),
        limit=np.concatenate([tree.threshold for tree in trees]),
        branches=np.concatenate(branches),
        votes=np.concatenate([tree.value[:, 0] for tree in trees]),
    )
