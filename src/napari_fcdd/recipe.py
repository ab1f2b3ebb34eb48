"""The training settings, declared once. The command's options and the dock's fields follow."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from napari_fcdd.errors import UsageError, describe
from napari_fcdd.kinds import KINDS, PAPER, PRESET_KINDS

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
RATE_RULES = ("false-rejects", "misses")  # these promise a rate on new images
GOOD_ALONE_RULES = ("balanced", "false-rejects")  # these need no defective images

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[*KINDS]

RULE_HELP = (
    "How the threshold is placed: balanced (few errors of either kind, with a margin), paper, "
    "f1, youden, false-rejects or misses (at most --rate percent of them)."
)


PER_MODEL = ("model", "backbone", "weights")  # settings that compared models cannot share


class Recipe(BaseModel):
    """A setting left at None takes the value that suits the model and the preset."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: KindName = Field(
        "fcdd",
        description="fcdd maps defects; cnn sorts into classes or predicts a value. "
        "For comparison: " + ", ".join(list(KINDS)[2:]) + ".",
    )
    preset: Literal["default", "accurate", "paper"] = Field(
        "default",
        description="accurate gives an FCDD a stronger, slower encoder. "
        "paper repeats the published set-up: VGG19 on 224×224 pixels.",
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
        None,
        description="CNNs and other nets: also learn from mirrored, lighter and darker copies.",
    )
    depth: int | None = Field(
        None, ge=1, le=8, description="shallow-cnn, mlp and unet: the layers."
    )
    width: int | None = Field(
        None, ge=1, le=1024, description="Their first layer's channels or units."
    )
    epochs: int | None = Field(None, ge=1, le=10_000, description="How long to train.")
    learning_rate: float | None = Field(None, gt=0, le=1, description="The optimiser's step size.")
    seed: int = Field(
        0, ge=0, lt=2**31, description="The same seed and images give the same model."
    )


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
        raise UsageError("--fine-tune needs --model cnn: the others' encoders stay frozen.")
    paper, usual = given.preset == "paper", KINDS[given.model].settings
    if given.model not in (suited := PRESET_KINDS.get(given.preset, KINDS)):
        raise UsageError(f"--preset {given.preset} is for {' and '.join(suited)}.")
    for name in ("backbone", "depth", "width"):
        if getattr(given, name) and name not in usual:
            raise UsageError(f"--{name} means nothing to a {given.model} model.")
    if given.model == "unet" and 2 ** (given.depth or usual["depth"]) > (
        given.size or usual["size"]
    ):
        raise UsageError("Each layer of a U-Net halves the image: raise --size, or lower --depth.")
    # The paper's rule is for its FCDD; on a CNN's long-tailed scores it would miss many defects.
    rule = "paper" if paper and given.model == "fcdd" else "balanced"
    defaults = {"rule": rule, "augment": not paper}
    defaults |= PAPER[given.model] if paper else usual
    return given.model_copy(update={k: v for k, v in defaults.items() if getattr(given, k) is None})
