"""How each comparison model is put together. Its settings are in `napari_fcdd.kinds`."""

from collections.abc import Callable
from typing import NamedTuple

from napari_fcdd.models.backbones import Backbone
from napari_fcdd.models.baselines.base import Baseline
from napari_fcdd.models.baselines.deciders import Described, Forest, Hypersphere, Svm
from napari_fcdd.models.baselines.descriptors import (
    BagOfFeatures,
    Handcrafted,
    Pretrained,
    haralick,
    hog,
    lbp,
)
from napari_fcdd.models.baselines.nets import Autoencoder, Mlp, ShallowCnn, SparseCode, UNet
from napari_fcdd.recipe import Recipe


class _Plan(NamedTuple):
    size: int
    depth: int
    width: int
    classes: int
    backbone: Callable[[], Backbone]


def _hsc(plan: _Plan) -> Described:
    features = Pretrained(plan.backbone())
    return Described(features, Hypersphere(*features.widths))


_BUILDERS: dict[str, Callable[[_Plan], Baseline]] = {
    "hog-svm": lambda p: Described(Handcrafted(p.size, hog), Svm()),
    "lbp-svm": lambda p: Described(Handcrafted(p.size, lbp), Svm()),
    "hog-lbp-svm": lambda p: Described(Handcrafted(p.size, hog, lbp), Svm()),
    "haralick-svm": lambda p: Described(Handcrafted(p.size, haralick), Svm()),
    "bof-svm": lambda p: Described(BagOfFeatures(), Svm()),
    "cnn-svm": lambda p: Described(Pretrained(p.backbone()), Svm()),
    "cnn-forest": lambda p: Described(Pretrained(p.backbone()), Forest()),
    "sae": lambda p: Described(SparseCode(), Svm()),
    "hsc": _hsc,
    "shallow-cnn": lambda p: ShallowCnn(p.depth, p.width, p.classes),
    "mlp": lambda p: Mlp(p.size, p.depth, p.width, p.classes),
    "cae": lambda p: Autoencoder("plain"),
    "vae": lambda p: Autoencoder("variational"),
    "unet": lambda p: UNet(p.depth, p.width),
}


def build(recipe: Recipe, classes: int, backbone: Callable[[], Backbone]) -> Baseline:
    plan = _Plan(recipe.size or 0, recipe.depth or 0, recipe.width or 0, classes, backbone)
    return _BUILDERS[recipe.model](plan)
