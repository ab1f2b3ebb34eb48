"""Fitting the paper's head: whole maps, the mean score, Adam."""

import math

import torch
from torch import Tensor

from napari_fcdd.errors import UsageError
from napari_fcdd.header import Calibration
from napari_fcdd.models.device import fast_precision
from napari_fcdd.models.heads import Features, PaperHead
from napari_fcdd.progress import Listener, Progress, track
from napari_fcdd.recipe import RATE_RULES, Recipe
from napari_fcdd.training.losses import map_loss
from napari_fcdd.training.pieces import Piece

_BATCH = 16


def fit_paper_head(
    head: PaperHead, pieces: list[Piece], recipe: Recipe, listener: Listener
) -> tuple[Calibration, Calibration]:
    """Train `head`; return the scores to choose the threshold on, and their maps' peaks.

    Those are of the training images, or of a fold left out if the rule promises a rate.
    """
    assert recipe.epochs and recipe.learning_rate
    held_out, scored = recipe.rule in RATE_RULES, pieces
    if held_out:
        pieces, scored = _hold_out(pieces)
    optimiser = torch.optim.Adam(head.parameters(), recipe.learning_rate, fused=True)
    count = math.ceil(len(pieces) / _BATCH)
    head.train()
    for step in range(recipe.epochs * count):
        if step % count == 0:
            batches = torch.randperm(len(pieces)).tensor_split(count)
        batch = [pieces[index] for index in batches[step % count]]
        maps = _maps(head, batch)
        defect = torch.stack([_defective(piece) for piece in batch])
        sound = torch.stack([piece.labels.sound for piece in batch])
        loss = map_loss(maps, defect.to(maps.device), sound.to(maps.device)).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        listener(Progress("Training", step + 1, recipe.epochs * count, loss.item()))

    with torch.no_grad():
        _settle_batch_norm(head, [[pieces[index] for index in batch] for batch in batches[:8]])
        parts = track(range(0, len(scored), _BATCH), "Choosing the threshold", listener)
        maps = torch.cat([_maps(head, scored[start : start + _BATCH]).cpu() for start in parts])
    maps *= torch.stack([piece.labels.judged for piece in scored])
    defective = torch.tensor([bool(_defective(piece).any()) for piece in scored])
    good = torch.tensor([piece.good for piece in scored])
    scores, peaks = (
        Calibration(
            good=tuple(values[good].tolist()),
            defective=tuple(values[defective].tolist()),
            held_out=held_out,
        )
        for values in (maps.mean(dim=(1, 2)), maps.amax(dim=(1, 2)))
    )
    return scores, peaks


def _hold_out(pieces: list[Piece]) -> tuple[list[Piece], list[Piece]]:
    """Leave out a fold that has good images, and defective ones if others have some too."""
    good = {piece.fold for piece in pieces if piece.good}
    if len(good) < 2:
        raise UsageError("To keep a rate, the paper preset needs two good images or more.")
    defective = {piece.fold for piece in pieces if _defective(piece).any()}
    fold = min((good & defective if len(defective) > 1 else good - defective) or good)
    return (
        [piece for piece in pieces if piece.fold != fold],
        [piece for piece in pieces if piece.fold == fold and piece.item],
    )


def _defective(piece: Piece) -> Tensor:
    labels = piece.labels
    return labels.defect + piece.hidden * (labels.judged & ~labels.sound)


def _maps(head: PaperHead, batch: list[Piece]) -> Tensor:
    detail = torch.cat([piece.features().detail for piece in batch]).float()
    with fast_precision():
        return head(Features(detail.contiguous(memory_format=torch.channels_last)))


def _settle_batch_norm(head: PaperHead, batches: list[list[Piece]]) -> None:
    """Measure the statistics with the final weights; after a short run the running ones lag."""
    for layer in head.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_running_stats()
            layer.momentum = None
    for batch in batches:
        _maps(head, batch)
    head.eval()
