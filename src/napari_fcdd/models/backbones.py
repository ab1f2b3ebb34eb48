"""Pretrained networks by name, from timm or torchvision, with weights from the hub or a file."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import safetensors.torch
import timm
import torch
import torchvision
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from napari_fcdd.errors import InputError, UsageError
from napari_fcdd.models.fields import trace_fields
from napari_fcdd.progress import Listener, Progress, silent
from napari_fcdd.recipe import BACKBONES, NORMALISATIONS

_TORCHVISION = "torchvision/"


@dataclass(frozen=True)
class Backbone:
    """An image classifier, and what it expects of its input."""

    name: str
    net: nn.Module
    mean: tuple[float, ...]
    std: tuple[float, ...]
    side: int

    @classmethod
    def configured(cls, name: str, net: nn.Module, config: dict[str, Any]) -> Backbone:
        """`config` is timm's description of the weights."""
        return cls(name, net, tuple(config["mean"]), tuple(config["std"]), config["input_size"][1])

    @property
    def last_layer(self) -> str:
        """The name of the layer that gives the classes."""
        modules = self.net.named_modules()
        return [name for name, module in modules if isinstance(module, nn.Linear | nn.Conv2d)][-1]

    def stages(self) -> dict[int, str]:
        """The name of the last module at each stride."""
        if hasattr(self.net, "feature_info"):
            info: Any = self.net.feature_info
            return {stage["reduction"]: stage["module"] for stage in info}
        body = dict(getattr(self.net, "features", self.net).named_children())
        prefix = "features." if hasattr(self.net, "features") else ""
        names = [
            prefix + name for name, module in body.items() if not isinstance(module, nn.Dropout)
        ]
        run = timm.models.create_feature_extractor(self.net, names)
        fields = trace_fields(run, torch.zeros(1, 3, self.side, self.side))
        return {field.stride: name for name, field in fields.items() if "avgpool" not in name}


def build(name: str, classes: int = 1000) -> Backbone:
    """The architecture alone, with untrained weights."""
    if name.startswith(_TORCHVISION):
        return _from_torchvision(name, classes)
    net = from_timm(name, num_classes=classes)
    config = net.pretrained_cfg
    if config.get("fixed_input_size") or not hasattr(net, "feature_info"):
        raise UsageError(f"Backbone '{name}' is not convolutional, so it cannot make a map.")
    return Backbone.configured(name, net, config)


class _Undrawn(TorchFunctionMode):
    """Zeros in place of random first weights, which take most of the time to build a network."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func.__name__.endswith(("uniform_", "normal_")):
            return (args[0] if args else kwargs["tensor"]).detach().zero_()
        return func(*args, **(kwargs or {}))


def blank(name: str, classes: int = 1000) -> Backbone:
    """As `build`, for weights that are about to be loaded."""
    with _Undrawn():
        return build(name, classes)


def from_timm(name: str, **options: Any) -> Any:
    """An untrained network. A name with a colon would make timm fetch its description."""
    if ":" in name or not timm.is_model(name):
        raise UsageError(
            f"Unknown backbone '{name}'. Use one of {', '.join(BACKBONES)}, "
            "a convolutional timm model's name, or torchvision/NAME."
        )
    try:
        return timm.create_model(name, **options).eval()
    except RuntimeError as error:  # an unknown tag
        raise UsageError(f"Backbone '{name}': {error}") from error


def pretrained(name: str, weights: Path | None = None, listener: Listener = silent) -> Backbone:
    """The network with its published weights, or with those in the file `weights`."""
    if weights:
        return from_file(name, weights)
    backbone = blank(BACKBONES.get(name, name))
    with downloading(name, "name a weights file with --weights"):
        if backbone.name.startswith(_TORCHVISION):
            listener(Progress(f"Getting the {name} weights (downloaded on first use)"))
            published = torchvision.models.get_model_weights(
                backbone.name.removeprefix(_TORCHVISION)
            )
            state = published["DEFAULT"].get_state_dict(progress=False, weights_only=True)
            backbone.net.load_state_dict(_without_auxiliaries(state))
            return backbone
        net = from_hub(backbone.name, listener)
        return Backbone.configured(backbone.name, net, net.pretrained_cfg)


@contextmanager
def downloading(name: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except UsageError, MemoryError:
        raise
    except Exception as error:  # the hub's client has many error types, and so has HTTP's
        raise InputError(
            f"The {name} weights could not be downloaded ({str(error).splitlines()[0]}). "
            f"Connect to the internet once, or {remedy}."
        ) from error


def from_file(name: str, path: Path) -> Backbone:
    """Load a classifier's weights into timm's or torchvision's version of `name`."""
    state = read_weights(path)
    classes = len(list(state.values())[-1])
    plain = name.removeprefix(_TORCHVISION).split(".")[0]
    candidates = [BACKBONES.get(name, name)]
    twin = {"mobilenetv3": "mobilenet_v3_large"}.get(plain, plain)
    if twin in torchvision.models.list_models():
        candidates = [*filter(timm.is_model, candidates), _TORCHVISION + twin]
    for candidate in candidates:
        backbone = blank(candidate, classes)
        # Safetensors sorts the names, so the last tensor need not be the last layer's.
        last = state.get(f"{backbone.last_layer}.weight", range(classes))
        if len(last) != classes:
            backbone = blank(candidate, len(last))
        try:
            backbone.net.load_state_dict(state)
        except RuntimeError:
            continue
        return backbone
    raise InputError(f"{path}: these are not the weights of a {name}; check --backbone")


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read tensors without running any code from the file."""
    try:
        if path.suffix.lower() == ".safetensors":
            state: Any = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) or "TorchScript" in str(error):
            raise InputError(
                f"{path}: holds more than weights, such as a pickled whole model, and opening it "
                "could run code. Where the model was made, save it with "
                "torch.save(model.state_dict(), 'weights.pt') and load that file."
            ) from error
        raise InputError(f"{path}: cannot be read as weights ({error})") from error
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(state, dict) and isinstance(state.get(wrapper), dict):
            state = state[wrapper]
    if not (isinstance(state, dict) and state and all(map(torch.is_tensor, state.values()))):
        raise InputError(f"{path}: is not a state dict of a network's weights")
    return _without_auxiliaries(
        {key.removeprefix("module."): v for key, v in state.items() if v.ndim}
    )


def _without_auxiliaries(state: Any) -> dict[str, Tensor]:
    """GoogLeNet and Inception were trained with side classifiers that play no part afterwards."""
    return {key: value for key, value in state.items() if not key.lower().startswith("aux")}


def _from_torchvision(name: str, classes: int) -> Backbone:
    plain = name.removeprefix(_TORCHVISION)
    if plain not in torchvision.models.list_models(torchvision.models):
        raise UsageError(f"Unknown backbone '{name}': torchvision has no such classifier.")
    inception = plain in ("googlenet", "inception_v3")
    options = {"aux_logits": False, "init_weights": False} if inception else {}
    net = torchvision.models.get_model(plain, num_classes=classes, **options).eval()
    side = torchvision.models.get_model_weights(plain)["DEFAULT"].transforms().crop_size[0]
    return Backbone(name, net, *NORMALISATIONS["centred" if inception else "imagenet"], side)


def from_hub(name: str, listener: Listener) -> Any:
    """A timm network with its published weights."""
    repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    if not repository:
        raise UsageError(f"{name} has no published weights; name a file with --weights.")
    # Asking the cache first keeps later trainings off the network.
    file = huggingface_hub.try_to_load_from_cache(repository, "model.safetensors")
    if not isinstance(file, str):
        listener(Progress(f"Downloading the {name} weights (first use only)"))
        # Managed machines set this to years, meaning "no limit", which overflows the HTTP client.
        hub = huggingface_hub.constants
        hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
        file = huggingface_hub.hf_hub_download(repository, "model.safetensors")
    with _Undrawn():
        return timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay={"file": file}
        ).eval()
