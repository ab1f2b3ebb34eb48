"""Fitting the default head on sampled cells, with rounds of mining its own false alarms."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from napari_fcdd.header import Calibration
from napari_fcdd.models import tiling
from napari_fcdd.models.heads import MEMBERS, CellHead, Features
from napari_fcdd.progress import Listener, Progress, track
from napari_fcdd.recipe import Recipe
from napari_fcdd.training.losses import defect_loss
from napari_fcdd.training.pieces import Piece

_STEPS_PER_EPOCH = 25
_ROUNDS = (0.3, 0.3, 0.4)  # shares of the steps; the cells are mined anew before each
_FITTED_CELLS = 60_000
_POOLED_CELLS = 60_000
_SLACK = 1  # cells by which a drawn mask may be off
_RIM = 0.25  # the weight of the cells around a defect, against all of the image's others
_NOISE = 0.5  # added to the standardised features
_CONTEXT_DROPOUT = 0.4
_SUSPECTS = 64  # an image with only a label offers this many cells,
_BLAMED = 8  # of which the hottest few take its loss


@dataclass(frozen=True)
class _Kind:
    """A pool of training rows: how many each step draws, and their weight in the loss."""

    drawn: int
    weight: float
    defective: bool


_ORDINARY, _ALARM = _Kind(256, 3, False), _Kind(384, 3, False)
_MARKED, _SYNTHETIC, _SUSPECT = _Kind(192, 1, True), _Kind(192, 0.6, True), _Kind(12, 1, True)


def fit_cell_head(
    head: CellHead, pieces: list[Piece], recipe: Recipe, listener: Listener
) -> Calibration:
    """Train `head`, and return each unit's score under the member that never trained on it."""
    trainer = _Trainer(head, pieces, recipe, listener)
    for round_, share in enumerate(_ROUNDS):
        trainer.mine(round_)
        trainer.descend(round(share * trainer.steps))
    return trainer.held_out_scores()


class _Trainer:
    def __init__(
        self, head: CellHead, pieces: list[Piece], recipe: Recipe, listener: Listener
    ) -> None:
        assert recipe.epochs and recipe.learning_rate
        self.steps, self._step = recipe.epochs * _STEPS_PER_EPOCH, 0
        self._head, self._pieces, self._listener = head, pieces, listener
        self._rate = recipe.learning_rate
        self._optimiser = torch.optim.AdamW(
            [
                {"params": [head.weight, head.out_weight], "weight_decay": 0.5},
                {"params": [head.bias, head.out_bias], "weight_decay": 0},
            ],
            fused=True,
        )
        self._novelty: dict[int, Tensor] = {}
        # Rows are (count, cells in a row, inputs), in half precision, with their piece's fold.
        self._pools: dict[_Kind, list[tuple[Tensor, int]]] = defaultdict(list)
        self._fit_to_sound_cells()

    @torch.no_grad()
    def _fit_to_sound_cells(self) -> None:
        """Learn the features' scales, and what good material looks like."""
        real = [piece for piece in self._pieces if not piece.synthetic]
        sizes = Counter(piece.good for piece in real)
        details, contexts, folds = [], [], []
        for piece in track(real, "Learning what is good", self._listener):
            features = piece.features()
            count = min(_FITTED_CELLS // (len(sizes) * sizes[piece.good]) + 1, piece.sound.numel())
            sound = piece.good if sizes[True] else bool(piece.sound.max() > 0.99)
            cells = _draw(((piece.sound > 0.99) | (not sound)).flatten().float(), count)
            rows, columns = torch.unravel_index(cells, piece.sound.shape)
            details.append(features.detail[0, :, rows, columns].T.float())
            y, x = (
                at.round().long().clamp(0, size - 1)
                for at, size in zip(
                    (features.rows[rows], features.columns[columns]),
                    features.context.shape[2:],
                    strict=True,
                )
            )
            contexts.append(features.context[0, :, y, x].T.float())
            folds.append(torch.full((count,), piece.fold if sound else -1))
        # Scales fitted to one class alone would give its images away, held out or not.
        head, context, fold = self._head, torch.cat(contexts), torch.cat(folds)
        head.detail_scale.fit(torch.cat(details))
        head.context_scale.fit(context)
        order = torch.randperm(len(context))
        order = order[fold[order] >= 0]
        head.novelty.fit(
            head.context_scale(context[order]), fold[order].to(context.device), MEMBERS
        )

    def _load(self, stage: str, synthetic: bool) -> Iterator[tuple[Piece, Features]]:
        """Each piece, with its context described as if the piece had never been seen."""
        chosen = [(i, p) for i, p in enumerate(self._pieces) if synthetic or not p.synthetic]
        for index, piece in track(chosen, stage, self._listener):
            features = piece.features()
            if index not in self._novelty:
                self._novelty[index] = self._head.novelty_of(features.context, piece.fold)
            context = self._head.describe(features.context, self._novelty[index])
            yield piece, replace(features, context=context)

    @torch.no_grad()
    def mine(self, round_: int) -> None:
        """Pool the cells to learn from. Before any training, novelty stands in for the map."""
        quota = max(8, min(_POOLED_CELLS // len(self._pieces), 512))
        suspects: dict[int, list[tuple[Tensor, Tensor, int]]] = defaultdict(list)
        for piece, features in self._load("Looking for false alarms", synthetic=round_ == 0):
            if round_ == 0:
                heat = tiling.resample(features.context[:, -1:], features.rows, features.columns)
            else:
                member = (piece.fold + round_) % MEMBERS
                heat = self._head.on_described(features, features.context, member)
            heat = heat.flatten().cpu()
            # Drawn masks are loose, so the cells beside one are neither right nor wrong to respond.
            beside = _around(piece.defect, 0 if piece.synthetic else _SLACK)
            sound = ((piece.sound > 0.99) & ~beside).flatten()
            picks = {}
            if sound.any() and not piece.synthetic:
                picks[_ALARM] = _hottest(heat, sound, quota // 4)
            if sound.any() and round_ == 0:
                picks[_ORDINARY] = _draw(sound * _sound_weights(piece), quota)
            if piece.defect.any() and round_ == 0:
                kind = _SYNTHETIC if piece.synthetic else _MARKED
                picks[kind] = _draw(_defect_weights(piece), min(128, 2 * quota))
            for kind, cells in picks.items():
                self._pools[kind].append((self._rows(features, cells)[:, None], piece.fold))
            if piece.hidden and round_ and not sound.all():
                cells = _hottest(heat, ~sound, _SUSPECTS)
                suspects[piece.unit].append((heat[cells], self._rows(features, cells), piece.fold))
        size = max(2 * _BLAMED, min(_SUSPECTS, _POOLED_CELLS // max(len(suspects), 1)))
        self._pools[_SUSPECT] = [_bag(found, size) for found in suspects.values()]

    def _rows(self, features: Features, cells: Tensor) -> Tensor:
        """The head's input for some of a piece's cells."""
        rows, columns = torch.unravel_index(cells, features.detail.shape[2:])
        detail = self._head.detail_scale(features.detail[0, :, rows, columns].T)
        context = tiling.sample(features.context[0], features.rows[rows], features.columns[columns])
        return torch.cat([detail, context], dim=1).clamp_(-1e4, 1e4).half()

    def descend(self, steps: int) -> None:
        pools = {kind: _stacked(pool) for kind, pool in self._pools.items() if pool}
        # Synthetic defects only assist where there are real ones.
        alone = not pools.keys() & {_MARKED, _SUSPECT}
        weight = self._head.weight
        shapes = [(kind.drawn, rows.shape[1]) for kind, (rows, _) in pools.items()]
        sizes = [count * cells for count, cells in shapes]
        noise = _NOISE * torch.randn(sum(sizes) + 2048, len(weight), device=weight.device)
        noise[:, -1] = 0
        for step in range(steps):
            for group in self._optimiser.param_groups:
                group["lr"] = self._rate * min(1, 2 * (1 - step / steps))
            drawn = {
                kind: torch.randint(len(rows), (kind.drawn,)) for kind, (rows, _) in pools.items()
            }
            batch = torch.cat([pools[kind][0][at].flatten(0, 1) for kind, at in drawn.items()])
            # A few defects have few contexts, which the head would otherwise learn by heart.
            batch[torch.rand(len(batch)) < _CONTEXT_DROPOUT, self._head.context_inputs] = 0
            batch = noise[int(torch.randint(2048, ())) :][: len(batch)] + batch
            loss = weight.new_zeros(())
            for (kind, at), anomaly in zip(
                drawn.items(), self._head.on_cells(batch).split(sizes), strict=True
            ):
                anomaly = anomaly.view(kind.drawn, -1, MEMBERS)
                anomaly = anomaly.topk(min(_BLAMED, anomaly.shape[1]), dim=1).values.mean(dim=1)
                losses = defect_loss(anomaly) if kind.defective else anomaly
                share = 1 if alone and kind.defective else kind.weight
                loss = loss + share * (losses * pools[kind][1][at]).mean()
            self._optimiser.zero_grad()
            loss.backward()
            self._optimiser.step()
            self._step += 1
            if self._step % 5 == 0:
                self._listener(Progress("Training", self._step, self.steps, loss.item()))

    @torch.no_grad()
    def held_out_scores(self) -> Calibration:
        good: dict[int, float] = defaultdict(float)
        defective: dict[int, float] = defaultdict(float)
        for piece, features in self._load("Choosing the threshold", synthetic=False):
            heat = self._head.on_described(features, features.context, piece.fold)[0].cpu()
            scores = good if piece.good else defective
            scores[piece.unit] = max(scores[piece.unit], float(heat.max()))
        return Calibration(good=tuple(good.values()), defective=tuple(defective.values()))


def _draw(weights: Tensor, count: int) -> Tensor:
    return torch.multinomial(weights, count, replacement=True)


def _hottest(heat: Tensor, allowed: Tensor, count: int) -> Tensor:
    return heat.masked_fill(~allowed, -torch.inf).topk(min(count, int(allowed.sum()))).indices


def _around(defect: Tensor, reach: int) -> Tensor:
    return functional.max_pool2d(defect[None], 2 * reach + 1, 1, reach)[0] > 0


def _sound_weights(piece: Piece) -> Tensor:
    """Favour the image's edge, which sees padding, and defects' rims, which sharpen the map."""
    weights = torch.full(piece.sound.shape, max(1.0, min(piece.sound.shape) / 16))
    weights[1:-1, 1:-1] = 1
    rim = _around(piece.defect, _SLACK + 2)
    weights[rim] += _RIM * min(weights.numel() / max(int(rim.sum()), 1), 200)
    return weights.flatten()


def _defect_weights(piece: Piece) -> Tensor:
    """Favour well-covered cells. Synthetic specks must not be outnumbered by the stains."""
    weights = (piece.defect / piece.defect.max()).square()
    if piece.synthetic:
        weights = weights / (
            functional.avg_pool2d(functional.pad(piece.defect, [3] * 4)[None], 7, 1)[0] + 1e-4
        )
    return weights.flatten()


def _bag(found: list[tuple[Tensor, Tensor, int]], size: int) -> tuple[Tensor, int]:
    """An image's hottest cells over all of its pieces, as one row."""
    heats, rows, folds = zip(*found, strict=True)
    order = torch.cat(heats).argsort(descending=True)
    return torch.cat(rows)[order[torch.arange(size) % len(order)]][None], folds[0]


def _stacked(pool: list[tuple[Tensor, int]]) -> tuple[Tensor, Tensor]:
    """A pool's rows, and for each which members may learn from it."""
    rows = torch.cat([part for part, _ in pool])
    folds = torch.cat([torch.full((len(part),), fold) for part, fold in pool])
    return rows, (folds[:, None] != torch.arange(MEMBERS)).to(rows.device)
