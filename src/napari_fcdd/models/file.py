"""The model file: safetensors with a versioned JSON header. Nothing in it is ever unpickled."""

import json
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from pydantic import ValidationError
from torch import Tensor

from napari_fcdd.data.files import replacing
from napari_fcdd.errors import InputError, describe
from napari_fcdd.header import FORMAT, ClassifierLayout, FcddLayout, Header
from napari_fcdd.models import backbones
from napari_fcdd.models.classifier import Classifier
from napari_fcdd.models.fcdd import Fcdd
from napari_fcdd.models.network import Network
from napari_fcdd.models.onnx_classifier import OnnxClassifier

_KEY = "napari-fcdd"


def write(path: Path, header: Header, tensors: dict[str, Tensor]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    content = safetensors.torch.save(plain, {_KEY: header.model_dump_json()})
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def read(path: Path) -> tuple[Header, dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = _header(path, (file.metadata() or {}).get(_KEY))
            # Copies, since a mapped file could not be replaced on Windows.
            return header, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"{path}: is not a whole napari-fcdd model ({error}). "
            "A classifier made elsewhere is brought in with 'napari-fcdd import'."
        ) from error


def _header(path: Path, text: str | None) -> Header:
    if text is None:
        raise InputError(f"{path}: holds bare weights; bring them in with 'napari-fcdd import'")
    try:
        if json.loads(text)["format"] > FORMAT:
            raise InputError(f"{path}: was made by a newer napari-fcdd; upgrade to open it")
        return Header.model_validate_json(text)
    except (ValidationError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: its header is damaged ({describe(error)})") from error


def restore(header: Header, weights: dict[str, Tensor]) -> Network:
    """Build the network that `header` describes, with no download."""
    layout = header.layout
    good = header.classes.index(header.good) if header.good else None
    network: Network
    with torch.random.fork_rng(devices=[]):  # loading should not disturb the caller's seed
        if isinstance(layout, FcddLayout):
            network = Fcdd(layout, backbones.build(layout.backbone))
        elif isinstance(layout, ClassifierLayout):
            network = Classifier(layout, backbones.build(layout.backbone), good)
        else:
            network = OnnxClassifier(layout, weights["content"], good)
    network.load_state_dict(weights)
    return network
