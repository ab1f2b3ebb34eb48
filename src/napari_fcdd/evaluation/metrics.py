"""Figures of merit. One that is undefined, as recall is without defects, is None."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics

from napari_fcdd.evaluation.intervals import wilson

Figures = dict[str, Any]


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def rates(
    true_negative: int, false_positive: int, false_negative: int, true_positive: int
) -> Figures:
    """One class against the rest."""
    positives, negatives = true_positive + false_negative, true_negative + false_positive
    return {
        "precision": share(true_positive, true_positive + false_positive),
        "recall": share(true_positive, positives),
        "f1": share(2 * true_positive, positives + true_positive + false_positive),
        "tpr": share(true_positive, positives),
        "tnr": share(true_negative, negatives),
        "fpr": share(false_positive, negatives),
        "fnr": share(false_negative, positives),
    }


def detection(defective: ArrayLike, rejected: ArrayLike, scores: ArrayLike) -> Figures:
    """Good against defective, with defective as the positive class."""
    defective, rejected = np.asarray(defective, bool), np.asarray(rejected, bool)
    counts = np.bincount(2 * defective + rejected, minlength=4).tolist()
    passed, false_alarms, missed, caught = counts
    both = defective.any() and not defective.all()
    return {
        "caught": caught,
        "defective": caught + missed,
        "rejected": false_alarms,
        "good": passed + false_alarms,
        "recall_interval": wilson(caught, caught + missed),
        "fpr_interval": wilson(false_alarms, passed + false_alarms),
        **rates(*counts),
        "auroc": float(metrics.roc_auc_score(defective, scores)) if both else None,
        "average_precision": float(metrics.average_precision_score(defective, scores))
        if both
        else None,
    }


def classification(
    truth: Sequence[str], verdicts: Sequence[str], classes: Sequence[str]
) -> Figures:
    """The confusion matrix has a row per true class and a column per verdict."""
    names = list(dict.fromkeys([*classes, *truth, *verdicts]))
    confusion = metrics.confusion_matrix(truth, verdicts, labels=names)
    against_rest = metrics.multilabel_confusion_matrix(truth, verdicts, labels=names)
    per_class = {
        name: rates(*counts.ravel().tolist())
        for name, counts in zip(names, against_rest, strict=True)
        if name in classes or name in truth
    }
    right = int(confusion.trace())
    means = {
        key: _mean([figures[key] for figures in per_class.values()]) for key in rates(0, 0, 0, 0)
    }
    return {
        "accuracy": right / len(truth),
        "accuracy_interval": wilson(right, len(truth)),
        "error_rate": 1 - right / len(truth),
        "balanced_accuracy": means["recall"],
        **means,
        "classes": names,
        "confusion": confusion.tolist(),
        "per_class": per_class,
    }


def regression(measured: ArrayLike, predicted: ArrayLike) -> Figures:
    """A percentage error is undefined where the measured value is 0, so MAPE leaves those out."""
    measured, predicted = np.asarray(measured, float), np.asarray(predicted, float)
    usable = measured != 0
    mape = None
    if usable.any():
        mape = float(metrics.mean_absolute_percentage_error(measured[usable], predicted[usable]))
    return {
        "mse": float(metrics.mean_squared_error(measured, predicted)),
        "mae": float(metrics.mean_absolute_error(measured, predicted)),
        "mape": mape,
        "mean_accuracy": None if mape is None else 1 - mape,
        "zero_targets": int((~usable).sum()),
        "r2": float(metrics.r2_score(measured, predicted)) if np.ptp(measured) else None,
    }


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return share(sum(known), len(known))
