"""The plots, each drawn on given axes, so that the window and the report show the same ones."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from numpy.typing import NDArray

from napari_fcdd.data.colours import DEFECT_COLOUR, GOOD_COLOUR, HEAT, SIGNED, TYPE_COLOURS


def plain(text: str) -> str:
    """Keep Matplotlib from reading a name as a formula."""
    return text.replace("$", r"\$")


def histogram(
    axes: Axes,
    good: Sequence[float],
    defective: Sequence[float],
    threshold: float,
    limits: tuple[float, float] | None = None,
) -> None:
    """Both classes' scores on a log axis. Those beyond `limits` gather in the end bins."""
    middle = max(threshold, 1e-9)
    low, high = limits or (middle / 100, max(*good, *defective, 10 * middle))
    bins = np.geomspace(low, high, 36).tolist()
    for scores, name, colour in (
        (good, "good", GOOD_COLOUR),
        (defective, "defective", DEFECT_COLOUR),
    ):
        if len(scores):
            axes.hist(np.clip(scores, low, high), bins, color=colour, alpha=0.7, label=name)
    axes.set(xscale="log", xlabel="score", ylabel="images")
    axes.locator_params(axis="y", integer=True)
    axes.legend(frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 0.95))
    axes.axvline(max(threshold, low), color=axes.xaxis.label.get_color(), linewidth=2)


def confusion(axes: Axes, counts: Sequence[Sequence[int]], names: Sequence[str]) -> None:
    shares = np.divide(counts, np.maximum(np.sum(counts, axis=1, keepdims=True), 1))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(np.array(counts)):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour)
    labels = [plain(name) for name in names]
    slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if len(names) > 3 else {}
    axes.set_xticks(range(len(names)), labels, **slant)
    axes.set_yticks(range(len(names)), labels)
    axes.set(xlabel="verdict", ylabel="truth")


def roc(axes: Axes, defective: Sequence[bool], scores: Sequence[float], **style: Any) -> None:
    from sklearn.metrics import roc_curve  # slow to import, and the window seldom needs it

    style.setdefault("color", DEFECT_COLOUR)
    axes.plot(*roc_curve(defective, scores)[:2], **style)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel="share of good parts rejected", ylabel="share of defects caught")


def precision_recall(axes: Axes, defective: Sequence[bool], scores: Sequence[float]) -> None:
    from sklearn.metrics import precision_recall_curve

    precision, recall, _ = precision_recall_curve(defective, scores)
    axes.step(recall, precision, where="post", color=DEFECT_COLOUR)
    axes.set(xlabel="recall", ylabel="precision", ylim=(0, 1.05))


def agreement(axes: Axes, measured: Sequence[float], predicted: Sequence[float]) -> None:
    axes.scatter(measured, predicted, s=12, alpha=0.5, color=GOOD_COLOUR)
    axes.axline((measured[0], measured[0]), slope=1, linestyle=":", color="grey")
    axes.set(xlabel="measured", ylabel="predicted")


def feature_map(axes: Axes, points: NDArray[Any], colours: Sequence[str] | NDArray[Any]) -> None:
    """`colours` gives each point a class's name, or a score."""
    x, y = points.T
    size = float(np.clip(4000 / len(points), 4, 24))
    if isinstance(colours, np.ndarray):
        scores = np.maximum(colours, 1e-4)
        norm = "log" if np.isfinite(scores).any() else None
        shaded = axes.scatter(x, y, s=size, c=scores, cmap="plasma", norm=norm)
        axes.figure.colorbar(shaded, ax=axes, label="score")
    else:
        usual = {"good": GOOD_COLOUR, "defect": DEFECT_COLOUR, "unlabelled": "grey"}
        others = itertools.cycle(TYPE_COLOURS)
        members = {name: np.equal(colours, name) for name in sorted(set(colours))}
        dots = [
            axes.scatter(x[at], y[at], size, color=usual.get(name) or next(others))
            for name, at in members.items()
        ]
        axes.legend(
            dots,
            list(map(plain, members)),
            frameon=False,
            ncols=3,
            loc="lower left",
            bbox_to_anchor=(0, 1),
        )
    axes.set_axis_off()


def picture(axes: Axes, pixels: NDArray[Any], limits: tuple[float, float]) -> None:
    """Show (H, W, C) pixels, with `limits` as black and white."""
    shown = np.clip(
        np.nan_to_num((pixels - np.float32(limits[0])) / (limits[1] - limits[0] or 1)), 0, 1
    )
    axes.imshow(shown if shown.shape[2] == 3 else shown[..., 0], cmap="gray", vmin=0, vmax=1)
    axes.set_axis_off()


def overlay(axes: Axes, heat: NDArray[np.float32], limits: tuple[float, float]) -> Any:
    """Lay a map over `picture`. Limits around zero mean a signed map."""
    stops = SIGNED if limits[0] < 0 else HEAT
    colours = LinearSegmentedColormap.from_list("heat", list(stops.items()))
    return axes.imshow(heat, cmap=colours, vmin=limits[0], vmax=limits[1])
