"""The model file: safetensors with a versioned JSON header. Nothing in it is ever unpickled."""

from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from napari_fcdd.header import (
    KEY,
    BaselineLayout,
    ClassifierLayout,
    FcddLayout,
    Header,
    read_header,
)
from napari_fcdd.models import backbones
from napari_fcdd.models.classifier import Classifier
from napari_fcdd.models.fcdd import Fcdd
from napari_fcdd.models.network import Network
from napari_fcdd.models.onnx_classifier import OnnxClassifier


def encode(header: Header, tensors: dict[str, Tensor]) -> bytes:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(plain, {KEY: header.model_dump_json()})


def read(path: Path) -> tuple[Header, dict[str, Tensor]]:
    header = read_header(path)
    # Copies, since a mapped file could not be replaced on Windows.
    return header, {name: t.clone() for name, t in safetensors.torch.load_file(path).items()}


def restore(header: Header, weights: dict[str, Tensor]) -> Network:
    """Build the network that `header` describes, with no download."""
    layout = header.layout
    good = header.classes.index(header.good) if header.good else None
    network: Network
    with torch.random.fork_rng(devices=[]):  # loading should not disturb the caller's seed
        if isinstance(layout, FcddLayout):
            network = Fcdd(layout, backbones.blank(layout.backbone))
        elif isinstance(layout, ClassifierLayout):
            network = Classifier(layout, backbones.blank(layout.backbone), good)
        elif isinstance(layout, BaselineLayout):
            from napari_fcdd.models.baselines import kinds

            network = kinds.build(
                header.recipe, len(header.classes), lambda: backbones.blank(layout.backbone)
            )
        else:
            network = OnnxClassifier(layout, weights["content"], good)
    network.load_state_dict(weights)
    return network
