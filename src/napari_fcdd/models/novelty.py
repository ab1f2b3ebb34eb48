"""How far a cell's features lie from anything seen on good parts."""

import torch
from torch import Tensor, nn

from napari_fcdd.models.device import fast_precision
from napari_fcdd.models.fast_convolution import project

_PROTOTYPES = 1024
_DIMENSIONS = 384
_SHRINKAGE = 0.3  # keeps whitening from blowing up directions that hold only noise
_SEARCHED = 12_000


class Novelty(nn.Module):
    """The whitened distance to the nearest prototype, in standard deviations of good cells'.

    This is a 1×1 convolution and a minimum over its channels. It lets the head respond to kinds of
    defect that it was never shown.
    """

    whitening: Tensor
    prototypes: Tensor
    spread: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        dimensions = min(channels, _DIMENSIONS)
        self.register_buffer("whitening", torch.zeros(channels, dimensions))
        self.register_buffer("prototypes", torch.zeros(_PROTOTYPES, dimensions))
        self.register_buffer("spread", torch.tensor([0.0, 1.0]))
        self._without_fold: list[tuple[Tensor, Tensor]] = []

    def forward(self, cells: Tensor, fold: int | None = None) -> Tensor:
        """(..., C) standardised cells to (..., 1), using nothing that was learnt from `fold`."""
        whitening, prototypes = (
            (self.whitening, self.prototypes) if fold is None else self._without_fold[fold]
        )
        points = project(cells.reshape(-1, cells.shape[-1]), whitening).float()
        squared = _ranking(points, prototypes).amin(dim=1) + points.square().sum(dim=1)
        distance = squared.clamp(min=1e-6).sqrt().view(*cells.shape[:-1], 1)
        return (distance - self.spread[0]) / self.spread[1]

    @torch.no_grad()
    def fit(self, cells: Tensor, folds: Tensor, count: int) -> None:
        """Learn from shuffled (n, C) good cells, each in one of `count` folds."""
        scatters = torch.stack([_scatter(cells[folds == k]) for k in range(count)])
        self.whitening.copy_(self._whitening(scatters.sum(0) / len(cells)))
        points = project(cells, self.whitening)

        # Half start on rare structures, which cause false alarms, and half on common ones.
        rare = _far_apart(points[:_SEARCHED], _PROTOTYPES // 2)
        centres = torch.cat([rare, points[-1 - torch.arange(_PROTOTYPES // 2) % len(points)]])
        summed = cells.cpu()  # a GPU would add them up in another order each time
        for _ in range(3):
            with fast_precision():
                nearest = torch.cat([_ranking(p, centres).argmin(1) for p in points.split(4096)])
            slots = folds * _PROTOTYPES + nearest
            sums = summed.new_zeros(count * _PROTOTYPES, cells.shape[1])
            sums = sums.index_add_(0, slots.cpu(), summed).view(count, _PROTOTYPES, -1).to(cells)
            sizes = torch.bincount(slots, minlength=count * _PROTOTYPES).view(count, -1, 1)
            means = sums.sum(0) / sizes.sum(0) @ self.whitening
            centres = torch.where(sizes.sum(0) > 0, means, centres)
        self.prototypes.copy_(centres)

        # A cell that shaped the whitening or a prototype would look less novel than a new one.
        self._without_fold = []
        for fold in range(count):
            others = torch.arange(count) != fold
            others |= not sizes[others].any()
            members = sizes[others].sum(0)
            whitening = self._whitening(scatters[others].sum(0) / members.sum())
            self._without_fold.append(
                (whitening, (sums[others].sum(0) / members)[members[:, 0] > 0] @ whitening)
            )
        usual = torch.cat([self(cells[folds == k][:3000], k) for k in range(count)])
        self.spread.copy_(
            torch.stack([usual.mean(), usual.std(correction=0) + 0.05 * usual.mean()])
        )

    def _whitening(self, covariance: Tensor) -> Tensor:
        kept = self.whitening.shape[1]
        variances, axes = (part[..., -kept:] for part in torch.linalg.eigh(covariance.cpu()))
        return (axes / (variances + _SHRINKAGE * variances.mean() + 1e-6).sqrt()).to(
            covariance.device
        )


def _ranking(points: Tensor, centres: Tensor) -> Tensor:
    """Squared distances, less the points' own squared lengths."""
    return project(points, -2 * centres.T, centres.square().sum(dim=1))


def _scatter(cells: Tensor) -> Tensor:
    return project(cells.T, cells) if len(cells) else cells.T @ cells


def _far_apart(points: Tensor, count: int) -> Tensor:
    """Pick each next point farthest from those picked."""
    lengths = points.square().sum(dim=1)
    gap = torch.full_like(lengths, torch.inf)
    picked = [0]
    for _ in range(count - 1):
        last = picked[-1]
        gap = torch.minimum(
            gap, torch.addmv(lengths + lengths[last], points, points[last], alpha=-2)
        )
        picked.append(int(gap.argmax()))
    return points[picked]
