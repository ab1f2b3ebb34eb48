"""The kinds of model: what each learns from, what it gives, and its usual settings."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Kind:
    """`learns` names the least that it needs. All but those that learn classes give one score."""

    about: str
    learns: Literal["classes", "classes or good", "good", "good and defective", "masks"]
    settings: dict[str, Any] = field(default_factory=dict)
    has_map: bool = False


def _trained(size: int, epochs: int, **more: Any) -> dict[str, Any]:
    return {"size": size, "epochs": epochs, "learning_rate": 3e-3, **more}


_GREY = {"size": 256}
_POOLED = {"backbone": "resnet18", "size": 320}
_FCDD = {"backbone": "resnet18", "epochs": 36, "learning_rate": 4e-3}
_CNN = _POOLED | {"epochs": 12, "learning_rate": 1e-3}

KINDS = {
    "fcdd": Kind("Maps defects at full resolution", "good", _FCDD, has_map=True),
    "cnn": Kind("Transfer learning; sorts into classes or predicts a value", "classes", _CNN, True),
    "hog-svm": Kind("Histograms of gradients, with an SVM", "classes", _GREY),
    "lbp-svm": Kind("Local binary patterns, with an SVM", "classes", _GREY),
    "hog-lbp-svm": Kind("Both of these, with an SVM", "classes", _GREY),
    "haralick-svm": Kind("Grey-level co-occurrence, with an SVM", "classes", _GREY),
    "bof-svm": Kind("A bag of local features, with an SVM", "classes", _GREY),
    "cnn-svm": Kind("Pretrained features, with an SVM", "classes or good", _POOLED),
    "cnn-forest": Kind("Pretrained features, with a random forest", "classes", _POOLED),
    "shallow-cnn": Kind(
        "A CNN trained from scratch", "classes", _trained(128, 25, depth=4, width=16)
    ),
    "mlp": Kind("A fully connected net", "classes", _trained(48, 40, depth=2, width=256)),
    "sae": Kind("A sparse autoencoder's features, with an SVM", "classes", _trained(96, 20)),
    "hsc": Kind("A hypersphere classifier: FCDD's loss with no map", "good and defective", _CNN),
    "cae": Kind("A convolutional autoencoder", "good", _trained(128, 40), has_map=True),
    "vae": Kind("A variational autoencoder", "good", _trained(128, 40), has_map=True),
    "unet": Kind("A U-Net", "masks", _trained(192, 30, depth=4, width=16), has_map=True),
}

PAPER = {
    "fcdd": {"backbone": "vgg19", "size": 224, "epochs": 10, "learning_rate": 1e-4},
    "cnn": {"backbone": "vgg19", "size": 224, "epochs": 10, "learning_rate": 1e-3},
}

# The kinds that a preset is for.
PRESET_KINDS = {"accurate": ("fcdd",), "paper": tuple(PAPER)}
