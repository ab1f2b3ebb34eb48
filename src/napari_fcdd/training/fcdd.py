"""Fitting an FCDD: from the start, or on from the last training where that still holds."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from napari_fcdd.header import FcddLayout
from napari_fcdd.inspection.model import ready
from napari_fcdd.models import transformer
from napari_fcdd.models.backbones import Backbone
from napari_fcdd.models.fcdd import Fcdd, for_patches, plan_fcdd, with_transformer, zoomed
from napari_fcdd.models.heads import CellHead
from napari_fcdd.progress import Listener
from napari_fcdd.recipe import Recipe
from napari_fcdd.training.calibration import calibrate
from napari_fcdd.training.cell_head import CellTrainer
from napari_fcdd.training.features import FeatureStore
from napari_fcdd.training.folds import assign_folds
from napari_fcdd.training.paper_head import fit_paper_head
from napari_fcdd.training.pieces import Piece, in_bands, real_pieces
from napari_fcdd.training.practice import damaged_pieces, varied_pieces
from napari_fcdd.training.reliance import reliance
from napari_fcdd.training.survey import Outcome, Survey

_PRACTICE, _MOST_PRACTICE = 96, 240  # crops


@dataclass(frozen=True)
class _Trained:
    recipe: Recipe
    layout: FcddLayout
    network: Fcdd
    folds: dict[str, int]
    trainer: CellTrainer


class Memory:
    """Pass the same one to each `train`, and a training that only adds labels takes seconds.

    The model then depends on the order in which the labels came, as well as on the seed.
    """

    def __init__(self) -> None:
        self.last: _Trained | None = None


def update_fcdd(
    checked: Survey, recipe: Recipe, memory: Memory, listener: Listener
) -> tuple[FcddLayout, Fcdd, Outcome] | None:
    """Learn on from `memory`, unless something that it has learnt no longer holds."""
    last, memory.last = memory.last, None  # an interrupted update leaves nothing to go on from
    if (
        last is None
        or last.recipe.model_copy(update={"rule": recipe.rule, "rate": recipe.rate}) != recipe
        or _suited(last.layout, checked, recipe) != last.layout
    ):
        return None
    store = FeatureStore(last.network, checked.cache)
    pieces, embeddings = real_pieces(store, checked, listener)
    folds = assign_folds(checked.items, recipe.seed, last.folds)
    pieces = _dealt(pieces, folds)
    real = list(in_bands(pieces))
    if not last.trainer.can_update(real):
        return None
    changed = last.trainer.changed(real)
    images = {piece.item.fingerprint for piece in changed if piece.item}
    varied = varied_pieces(store, [piece for piece in pieces if piece.unit in images], listener)
    last.trainer.update([*changed, *varied], listener)
    return _finish(replace(last, folds=folds), embeddings, memory, listener)


def fit_fcdd(
    backbone: Backbone, checked: Survey, recipe: Recipe, memory: Memory, listener: Listener
) -> tuple[FcddLayout, Fcdd, Outcome]:
    layout = _suited(plan_fcdd(backbone, paper=recipe.preset == "paper"), checked, recipe)
    vit = transformer.pretrained(*layout.transformer, listener) if layout.transformer else None
    network = ready(Fcdd(layout, backbone, vit))
    store = FeatureStore(network, checked.cache)
    pieces, embeddings = real_pieces(store, checked, listener)
    folds = assign_folds(checked.items, recipe.seed, {})
    pieces = _dealt(pieces, folds)
    head = network.head.requires_grad_()
    if isinstance(head, CellHead):
        trainer = CellTrainer(head, recipe)
        crops = max(_PRACTICE, round(_MOST_PRACTICE * reliance(pieces).synthetic))
        practice = damaged_pieces(store, pieces, crops, recipe.seed, listener)
        varied = varied_pieces(store, pieces, listener)
        trainer.fit([*in_bands(pieces), *practice, *varied], listener)
        trained = _Trained(recipe, layout, network, folds, trainer)
        return _finish(trained, embeddings, memory, listener)
    if not any(piece.hidden or piece.labels.defect.any() for piece in pieces):
        practice = damaged_pieces(store, pieces, _PRACTICE, recipe.seed, listener)
        pieces += [piece for piece in practice if piece.labels.defect.any()]
    return layout, network, Outcome(*fit_paper_head(head, pieces, recipe, listener), embeddings)


def _suited(layout: FcddLayout, checked: Survey, recipe: Recipe) -> FcddLayout:
    """To the sizes of the training images."""
    if recipe.preset == "paper":
        return layout
    sizes = [item.geometry.size for item in checked.items]
    if recipe.preset == "accurate":
        return with_transformer(layout, sizes)
    return zoomed(for_patches(layout, sizes), checked.preprocessing.zoom)


def _dealt(pieces: list[Piece], folds: dict[str, int]) -> list[Piece]:
    return [replace(piece, fold=folds[str(piece.unit)]) for piece in pieces]


def _finish(
    trained: _Trained, embeddings: np.ndarray, memory: Memory, listener: Listener
) -> tuple[FcddLayout, Fcdd, Outcome]:
    scores, held_out = calibrate(trained.trainer.held_out_maps(listener), trained.network.grid)
    memory.last = trained
    # The model gets a head of its own, since the next update changes this one.
    frozen = trained.network.detail, trained.network.context
    network = copy.deepcopy(trained.network, {id(encoder): encoder for encoder in frozen})
    return trained.layout, network, Outcome(scores, scores, embeddings, held_out=held_out)
