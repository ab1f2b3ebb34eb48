"""Fitting the default head on sampled cells, with rounds of mining its own false alarms."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import closing
from dataclasses import replace

import torch
from torch import Tensor

from napari_fcdd.models import tiling
from napari_fcdd.models.cores import side_by_side, tracked
from napari_fcdd.models.device import fast_precision
from napari_fcdd.models.heads import MEMBERS, CellHead, Features
from napari_fcdd.progress import Listener, Progress, track
from napari_fcdd.recipe import Recipe
from napari_fcdd.training.losses import defect_loss, order_loss
from napari_fcdd.training.pieces import Piece
from napari_fcdd.training.pools import EDGE, SUSPECT, SYNTHETIC, Kind, Pools, draw
from napari_fcdd.training.reliance import reliance

_STEPS_PER_EPOCH = 25
_ROUNDS = (0.3, 0.3, 0.4)  # shares of the steps; the cells are mined anew before each
_UPDATE = 0.25  # the share of the steps that learning from new strokes takes
_MOST_GROWTH = 1.25  # of the good pieces, before the description of good material is made anew
_FITTED_CELLS = 60_000
_NOISE = 0.35  # added to the standardised features
_CONTEXT_DROPOUT = 0.2


class CellTrainer:
    """Trains `head` with `fit`; `update` then learns from more labels in a fraction of the time."""

    def __init__(self, head: CellHead, recipe: Recipe) -> None:
        assert recipe.epochs and recipe.learning_rate
        self._head, self._rate = head, recipe.learning_rate
        self._steps = recipe.epochs * _STEPS_PER_EPOCH
        self._optimiser = torch.optim.AdamW(
            [
                {"params": [head.weight, head.out_weight], "weight_decay": 0.5},
                {"params": [head.bias, head.out_bias], "weight_decay": 0},
            ],
            fused=True,
        )
        self._novelty: dict[Hashable, Tensor] = {}
        self._known: dict[Hashable, Piece] = {}

    def fit(self, pieces: list[Piece], listener: Listener) -> None:
        real = [piece for piece in pieces if piece.item]
        self._known = {piece.key: piece for piece in real}
        self._good_pieces = sum(piece.good for piece in real)
        self._pools = Pools(self._head, pieces)
        self._fit_to_sound_cells(real, listener)
        done, searched = 0, [piece for piece in pieces if not piece.synthetic]
        for round_, share in enumerate(_ROUNDS):
            self._mine(searched if round_ else pieces, listener, sample=not round_, shift=round_)
            steps = round(share * self._steps)
            self._descend(range(done, done + steps), self._steps, listener)
            done += steps

    def can_update(self, pieces: list[Piece]) -> bool:
        """Whether all that the head has learnt still holds, so that it need not start afresh."""
        now = {piece.key: piece for piece in pieces}
        return sum(piece.good for piece in pieces) <= _MOST_GROWTH * self._good_pieces and all(
            key in now and _only_adds(before, now[key]) for key, before in self._known.items()
        )

    def changed(self, pieces: list[Piece]) -> list[Piece]:
        return [
            piece
            for piece in pieces
            if (before := self._known.get(piece.key)) is None
            or before.hidden != piece.hidden
            or not before.labels.equals(piece.labels)
        ]

    def update(self, changed: list[Piece], listener: Listener) -> None:
        self._known |= {piece.key: piece for piece in changed if piece.item}
        steps = max(2, round(_UPDATE * self._steps))
        for round_, part in enumerate((range(steps // 3), range(steps // 3, steps)), 1):
            self._mine(changed, listener, sample=round_ == 1, shift=round_)
            self._descend(part, steps, listener)

    def held_out_maps(self, listener: Listener) -> Iterator[tuple[Piece, Tensor]]:
        """Each piece's map under the member that never trained on it.

        The false alarms in these maps are kept for the next update.
        """

        @torch.no_grad()
        def held_out(piece: Piece) -> Tensor:
            features = self._described(piece)
            heat = self._map(features, piece.fold)
            self._pools.search(piece, features, heat, suspects=True)
            return heat

        pieces = list(self._known.values())
        with closing(side_by_side(held_out, pieces, lambda piece: piece.small)) as maps:
            yield from zip(track(pieces, "Choosing the threshold", listener), maps, strict=True)

    @torch.no_grad()
    def _fit_to_sound_cells(self, pieces: list[Piece], listener: Listener) -> None:
        """Learn the features' scales, and what good material looks like."""
        sizes = Counter(piece.good for piece in pieces)
        details, contexts, folds = [], [], []
        for piece in track(pieces, "Learning what is good", listener):
            features, labels = piece.features(), piece.labels
            usable = labels.sound if piece.good else labels.judged | ~labels.judged.any()
            count = min(_FITTED_CELLS // (len(sizes) * sizes[piece.good]) + 1, usable.numel())
            rows, columns = torch.unravel_index(draw(usable.flatten().float(), count), usable.shape)
            details.append(features.detail[0].permute(1, 2, 0)[rows, columns].float())
            y, x = (
                at.round().long().clamp(0, size - 1)
                for at, size in zip(
                    (features.rows[rows], features.columns[columns]),
                    features.context.shape[2:],
                    strict=True,
                )
            )
            contexts.append(features.context[0].permute(1, 2, 0)[y, x].float())
            folds.append(torch.full((count,), piece.fold if piece.good else -1))
        # Scales fitted to one class alone would give its images away, held out or not.
        head, context, fold = self._head, torch.cat(contexts), torch.cat(folds)
        head.detail_scale.fit(torch.cat(details))
        head.context_scale.fit(context)
        order = torch.randperm(len(context))
        order = order[fold[order] >= 0]
        head.novelty.fit(
            head.context_scale(context[order]), fold[order].to(context.device), MEMBERS
        )

    def _described(self, piece: Piece) -> Features:
        """The piece's features, with its context described as if it had never been seen."""
        features = piece.features()
        if piece.key not in self._novelty:
            with fast_precision():
                self._novelty[piece.key] = self._head.novelty_of(features.context, piece.fold)
        context = self._head.describe(features.context, self._novelty[piece.key])
        return replace(features, context=context)

    def _mine(self, pieces: list[Piece], listener: Listener, *, sample: bool, shift: int) -> None:
        """`shift` picks the member that searches. With 0, novelty stands in for it.

        Suspects are sought by the member that is blind to their image.
        """

        @torch.no_grad()
        def mine(piece: Piece) -> None:
            features = self._described(piece)
            self._pools.gather(piece, features)
            if piece.synthetic:
                return
            if shift:
                heat = self._map(features, (piece.fold + shift * (not piece.hidden)) % MEMBERS)
            else:
                heat = tiling.resample(features.context[:, -1:], features.rows, features.columns)
            self._pools.search(piece, features, heat.cpu(), suspects=bool(shift))

        if sample:
            for piece in track(pieces, "Sampling cells", listener):
                self._pools.sample(piece)
        tracked(mine, pieces, lambda piece: piece.small, "Looking for false alarms", listener)

    def _map(self, features: Features, member: int) -> Tensor:
        with fast_precision():
            return self._head.on_described(features, features.context, member)[0].cpu()

    def _descend(self, steps: range, total: int, listener: Listener) -> None:
        pools, relied = self._pools.stacked(), reliance(self._known.values())
        shares = {SYNTHETIC: relied.synthetic, SUSPECT: relied.labels}
        weight = self._head.weight
        sizes = [kind.drawn * rows.shape[1] for kind, (rows, _) in pools.items()]
        noise = _NOISE * torch.randn(sum(sizes) + 2048, len(weight), device=weight.device)
        noise[:, -1] = 0
        for step in steps:
            for group in self._optimiser.param_groups:
                group["lr"] = self._rate * min(1, 2 * (steps.stop - step) / len(steps))
            drawn = {
                kind: torch.randint(len(rows), (kind.drawn,)).to(weight.device)
                for kind, (rows, _) in pools.items()
            }
            # Indexing with a tensor is slower, here and for the dropout.
            picked = (pools[kind][0].index_select(0, at) for kind, at in drawn.items())
            batch = torch.cat([rows.flatten(0, 1) for rows in picked]).float()
            # A few defects have few contexts, which the head would otherwise learn by heart.
            kept = torch.rand(len(batch), 1) >= _CONTEXT_DROPOUT
            batch[:, self._head.context_inputs].mul_(kept.to(batch))
            batch += noise[int(torch.randint(2048, ())) :][: len(batch)]
            with fast_precision():
                anomalies = self._head.on_cells(batch).split(sizes)
            loss = weight.new_zeros(())
            for (kind, at), anomaly in zip(drawn.items(), anomalies, strict=True):
                learners = pools[kind][1][at]
                losses = _losses(kind, anomaly.view(kind.drawn, -1, MEMBERS), learners)
                loss = loss + kind.weight * shares.get(kind, 1) * (losses * learners).mean()
            self._optimiser.zero_grad()
            loss.backward()
            self._optimiser.step()
            if step % 5 == 4:
                listener(Progress("Training", step + 1, total, loss.item()))


def _losses(kind: Kind, anomaly: Tensor, learners: Tensor) -> Tensor:
    """Of (rows, cells in a row, members), each row's for each member."""
    if kind is EDGE:
        return order_loss(*anomaly.unbind(dim=1))
    if anomaly.shape[1] > kind.blamed:
        # A member that chose its own cells would learn by heart whichever it first suspected.
        blind = (anomaly.detach() * ~learners[:, None]).sum(dim=2, keepdim=True)
        anomaly = anomaly.take_along_dim(blind.topk(kind.blamed, dim=1).indices, dim=1)
    return defect_loss(anomaly.mean(dim=1)) if kind.defective else anomaly.mean(dim=1)


def _only_adds(before: Piece, now: Piece) -> bool:
    old, new = before.labels, now.labels
    # What shaped the description of good material must stay sound; else it may become a defect.
    holds = new.sound if before.good else new.sound | new.defect.any()
    still_defective = now.hidden or bool(new.defect.any())
    return (
        before.good == now.good
        and (still_defective or not before.hidden)
        and bool((new.defect >= old.defect - 1e-4).all() and (holds | ~old.sound).all())
        and bool((new.judged | ~old.judged).all())
    )
