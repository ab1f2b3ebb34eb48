"""Bringing in classifiers that were trained elsewhere."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from napari_fcdd.data.dataset import good_class
from napari_fcdd.data.files import PathLike
from napari_fcdd.errors import InputError, UsageError
from napari_fcdd.header import Header, Layout, OnnxLayout, Threshold
from napari_fcdd.inspection.model import Model, ready
from napari_fcdd.models import backbones
from napari_fcdd.models.classifier import Classifier, plan_classifier
from napari_fcdd.models.network import Network
from napari_fcdd.models.onnx_classifier import OnnxClassifier, OnnxGraph
from napari_fcdd.recipe import NORMALISATIONS, Recipe

Triple = tuple[float, float, float]


def import_model(
    path: PathLike,
    *,
    classes: Sequence[str] = (),
    backbone: str | None = None,
    size: int | None = None,
    normalisation: str | tuple[Triple, Triple] | None = None,
    good: str | None = None,
) -> Model:
    """Wrap a torchvision or timm classifier's weights, or an ONNX classifier, as a model.

    Parameters
    ----------
    classes
        The names, in the order of the network's outputs.
    backbone
        The architecture that the weights belong to. ONNX needs none.
    size
        The side of the square input, unless an ONNX file fixes it.
    normalisation
        ``imagenet``, ``0-1``, ``centred`` (−1 to 1), ``0-255`` (MATLAB's exports normalise inside),
        or the mean and the standard deviation per channel of values from 0 to 1.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    graph = OnnxGraph(path.read_bytes(), path) if path.suffix.lower() == ".onnx" else None
    if graph is None:
        backbones.read_weights(path)  # a file that cannot be used is the first thing to report
    shape = (graph and graph.size) or (size and (size, size))
    needed = {"--classes": classes, "--size": shape, "--normalisation": normalisation}
    if missing := [
        name for name, value in (needed | {"--backbone": graph or backbone}).items() if not value
    ]:
        raise UsageError(f"{path} does not say everything; please give {', '.join(missing)}.")
    assert shape and normalisation
    if len(set(classes)) != len(classes) or len(classes) < 2:
        raise UsageError("--classes needs two or more different names.")
    if isinstance(normalisation, str) and normalisation not in NORMALISATIONS:
        raise UsageError(f"--normalisation is one of {', '.join(NORMALISATIONS)}.")
    mean, std = NORMALISATIONS[normalisation] if isinstance(normalisation, str) else normalisation
    good = good_class(list(classes), good)
    good_index = classes.index(good) if good else None

    layout: Layout
    network: Network
    if graph:
        probe = (np.random.default_rng(0).random((*shape, 3)) - mean) / std
        outputs = graph.run(probe)
        softmax = bool((outputs >= 0).all() and abs(outputs.sum() - 1) < 1e-3)
        layout, count = OnnxLayout(mean=mean, std=std, probabilities=softmax), len(outputs)
        content = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)
        network = OnnxClassifier(layout, content, good_index)
    else:
        loaded = dataclasses.replace(backbones.from_file(str(backbone), path), mean=mean, std=std)
        last = loaded.net.get_submodule(loaded.last_layer).state_dict()
        count = len(last["weight"])
        layout = plan_classifier(loaded, count, own_head=True)
        network = Classifier(layout, loaded, good_index)
        network.last.load_state_dict({"bias": torch.zeros(count)} | last)
    if count != len(classes):
        raise UsageError(f"{path} has {count} outputs, but --classes names {len(classes)}.")

    header = Header(
        recipe=Recipe(model="cnn", backbone=backbone),
        layout=layout,
        levels={"uint8": (0, 255)},
        size=shape,
        grid=dataclasses.astuple(network.grid),
        classes=tuple(classes),
        good=good,
        threshold=Threshold(value=math.log(2)) if good else None,  # P(good) is one half
        display_range=(0, 10 * network.grid.stride**2 / math.prod(shape)),
        notes=(
            "Made elsewhere: its training images are unknown, so keep them out of evaluations.",
        ),
    )
    return Model(header, ready(network))
