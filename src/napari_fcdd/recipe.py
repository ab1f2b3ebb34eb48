"""The training settings, declared once. The command's options and the dock's fields follow."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from napari_fcdd.errors import UsageError, describe

# Short names for the usual backbones, pinned to one set of weights each.
BACKBONES = {
    "resnet18": "resnet18.tv_in1k",
    "resnet50": "resnet50.a1_in1k",
    "resnet101": "resnet101.a1_in1k",
    "vgg16": "vgg16.tv_in1k",
    "vgg19": "vgg19.tv_in1k",
    "alexnet": "torchvision/alexnet",
    "googlenet": "torchvision/googlenet",
    "inception_v3": "inception_v3.tv_in1k",
    "nasnetalarge": "nasnetalarge.tf_in1k",
    "darknet53": "darknet53.c2ns_in1k",
    "densenet121": "densenet121.tv_in1k",
    "mobilenetv3": "mobilenetv3_large_100.ra_in1k",
}

# The mean and standard deviation that a network expects of values from 0 to 1.
NORMALISATIONS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "centred": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "0-1": ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
    "0-255": ((0.0, 0.0, 0.0), (1 / 255, 1 / 255, 1 / 255)),
}

Rule = Literal["balanced", "paper", "f1", "youden", "false-rejects", "misses"]

RULE_HELP = (
    "How the threshold is placed: balanced (few errors of either kind, with a margin), paper, "
    "f1, youden, false-rejects or misses (at most --rate percent of them)."
)


class Recipe(BaseModel):
    """A setting left at None takes the value that suits the model and the preset."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: Literal["fcdd", "cnn"] = Field(
        "fcdd", description="fcdd maps defects; cnn sorts into classes or predicts a value."
    )
    preset: Literal["default", "paper"] = Field(
        "default", description="paper repeats the published set-up: VGG19 on 224×224 pixels."
    )
    backbone: str | None = Field(
        None, description="The pretrained network: a short name, or any convolutional timm model."
    )
    weights: Path | None = Field(
        None, exclude=True, description="A file of the backbone's weights, instead of a download."
    )
    size: int | None = Field(
        None, ge=32, le=2048, description="Shrink every image to this many pixels square."
    )
    crop: tuple[int, int, int, int] | None = Field(
        None, description="Top, left, height and width of the part; it is found in every image."
    )
    rule: Rule | None = Field(None, description=RULE_HELP)
    rate: float = Field(
        2, ge=0, lt=100, description="Percent allowed by the false-rejects and misses rules."
    )
    fine_tune: bool = Field(False, description="CNN: also train the backbone. Slower.")
    augment: bool | None = Field(
        None, description="CNN: also learn from mirrored, lighter and darker copies."
    )
    epochs: int | None = Field(None, ge=1, le=10_000, description="How long to train.")
    learning_rate: float | None = Field(None, gt=0, le=1, description="The optimiser's step size.")
    seed: int = Field(
        0, ge=0, lt=2**31, description="The same seed and images give the same model."
    )


_PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("fcdd", "default"): {"backbone": "resnet18", "epochs": 36, "learning_rate": 4e-3},
    ("fcdd", "paper"): {"backbone": "vgg19", "size": 224, "epochs": 10, "learning_rate": 1e-4},
    ("cnn", "default"): {"backbone": "resnet18", "size": 320, "epochs": 12, "learning_rate": 1e-3},
    ("cnn", "paper"): {"backbone": "vgg19", "size": 224, "epochs": 10, "learning_rate": 1e-3},
}


def make_recipe(**settings: Any) -> Recipe:
    """Check `settings` and fill in the rest.

    Examples
    --------
    >>> recipe = make_recipe(preset="paper", backbone="vgg16")
    >>> recipe.backbone, recipe.size, recipe.rule
    ('vgg16', 224, 'paper')
    """
    try:
        given = Recipe(**{name: value for name, value in settings.items() if value is not None})
    except ValidationError as error:
        raise UsageError(describe(error)) from error
    if given.fine_tune and given.model != "cnn":
        raise UsageError("--fine-tune needs --model cnn: an FCDD's encoder stays frozen.")
    paper = given.preset == "paper"
    # The paper's rule is for its FCDD; on a CNN's long-tailed scores it would miss many defects.
    rule = "paper" if paper and given.model == "fcdd" else "balanced"
    defaults = {"rule": rule, "augment": not paper}
    defaults |= _PRESETS[given.model, given.preset]
    return given.model_copy(update={k: v for k, v in defaults.items() if getattr(given, k) is None})
