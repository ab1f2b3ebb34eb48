"""The explainers by name."""

import time
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from napari_fcdd.data.explanation import Activations, Explanation
from napari_fcdd.data.images import ImageLike
from napari_fcdd.data.template import Box
from napari_fcdd.errors import UsageError
from napari_fcdd.explainers.cam import cam
from napari_fcdd.explainers.layers import open_layers
from napari_fcdd.explainers.occlusion import occlusion
from napari_fcdd.explainers.subject import Subject
from napari_fcdd.inspection.model import Model
from napari_fcdd.methods import Fill, methods_for
from napari_fcdd.progress import Listener, Progress, silent


def explain(
    model: Model,
    image: ImageLike,
    method: str | None = None,
    *,
    target: str | None = None,
    stage: str | None = None,
    area: Box | None = None,
    window: int | None = None,
    stride: int | None = None,
    fill: Fill | None = None,
    progress: Listener = silent,
) -> Explanation:
    """Explain one image.

    Parameters
    ----------
    method
        ``fcdd``, ``gradcam``, ``gradcam++``, ``hirescam``, ``layercam``, ``eigencam`` or
        ``occlusion``; by default the first of these that suits the model.
    target
        A classifier's class to explain; by default the likeliest defect class.
    stage
        The stage of the network for a CAM; by default the last.
    area
        Top, left, height and width to which a full-resolution model is limited.
    window, stride, fill
        For occlusion: sizes in pixels of the model's input, and what covers the window.
    """
    method = method or methods_for(model.header.layout.kind)[0]
    subject = Subject(model, image, target, area)
    return run(subject, method, progress, stage, window=window, stride=stride, fill=fill)


def run(
    subject: Subject, method: str, listener: Listener, stage: str | None = None, **covering: Any
) -> Explanation:
    """Run one method, and time it."""
    header = subject.model.header
    if method not in (suitable := methods_for(header.layout.kind)):
        raise UsageError(f"The methods for a {header.title} model are: {', '.join(suitable)}.")
    started = time.perf_counter()
    if method == "occlusion":
        explanation = occlusion(subject, listener, **covering)
    elif method == "fcdd":
        assert subject.reading.cells is not None
        explanation = subject.explanation(method, subject.reading.cells, subject.network.grid)
    else:
        layers = open_layers(subject, listener)
        chosen = _one_of(stage or layers.usual, layers.stages, "stage")
        tap = layers.taps([chosen])[chosen]
        explanation = subject.explanation(method, cam(method, tap), tap.grid, stage or "")
    return replace(explanation, seconds=time.perf_counter() - started)


def explain_stages(
    model: Model,
    image: ImageLike,
    method: str = "gradcam",
    *,
    target: str | None = None,
    area: Box | None = None,
    progress: Listener = silent,
) -> list[Explanation]:
    """A CAM at every stage of the network, from the input to the output."""
    _one_of(method, [m for m in methods_for("cnn") if m != "occlusion"], "method")
    progress(Progress("Looking into the network"))
    subject = Subject(model, image, target, area)
    layers = open_layers(subject, progress)
    taps = layers.taps(list(layers.stages))
    return [
        subject.explanation(method, cam(method, tap), tap.grid, stage)
        for stage, tap in taps.items()
    ]


def activations(
    model: Model,
    image: ImageLike,
    layer: str | None = None,
    *,
    area: Box | None = None,
    progress: Listener = silent,
) -> Activations:
    """One layer's output; by default the last stage's. The result's `active` names every layer."""
    progress(Progress("Looking into the network"))
    subject = Subject(model, image, area=area)
    layers = open_layers(subject, progress)
    layer = layer or [name for name in layers.grids if not name.startswith("context")][-1]
    alive: dict[str, Tensor] = {}

    def see(name: str, value: Tensor) -> None:
        cells = value[0].permute(1, 2, 0).flatten(0, 1)
        alive[name] = torch.logical_or(cells.amax(0), cells.amin(0)) | alive.get(name, False)

    values = layers.values(_one_of(layer, layers.grids, "layer"), see)[0].cpu().contiguous().numpy()
    active = {name: (int(channels.sum()), len(channels)) for name, channels in alive.items()}
    return Activations(layer, values, subject.geometry(layers.grids[layer]), active)


def _one_of(name: str, names: Any, what: str) -> str:
    if name not in names:
        raise UsageError(f"There is no {what} '{name}'. Choose from: {', '.join(names)}.")
    return name
