"""`Model.predict` as one tensor graph, for export. It does not tile, and branches on no size."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_fcdd.data.geometry import Geometry, Grid
from napari_fcdd.data.levels import BOUNDS
from napari_fcdd.inspection.familiarity import SAMPLED_SIDE
from napari_fcdd.inspection.model import Model
from napari_fcdd.models import tiling
from napari_fcdd.models.classifier import Classifier
from napari_fcdd.models.encoder import Encoder
from napari_fcdd.models.fast_convolution import decelerate
from napari_fcdd.models.fcdd import Fcdd
from napari_fcdd.models.filling import filled
from napari_fcdd.models.heads import CellHead, Features

OUTPUTS = {
    "score": "Higher is more defective. Of a regression, the value.",
    "familiar": "False if the image is unlike the training images, and so cannot be judged.",
    "good": "True if the image is familiar and its score is within the threshold.",
    "heatmap": "The anomaly map, of the image's height and width.",
    "probabilities": "Of each of the classes in the metadata.",
}


class Standalone(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self._header = header = model.header
        self.network = decelerate(copy.deepcopy(model.network).cpu())
        self._exemplars = model.exemplars
        self._grid = Grid(*header.grid)
        mapped = isinstance(self.network, Fcdd)
        self.outputs = ["score", "familiar"] + ["good"] * bool(header.threshold)
        self.outputs += ["heatmap"] if mapped else ["probabilities"] * bool(header.classes)
        self._inside = None
        if area := header.area:
            size = header.size or (header.zoom * area.shape[0], header.zoom * area.shape[1])
            geometry = Geometry(area.shape, (0, 0, *area.shape), size)
            self._visible = area.cells(geometry, size) if header.size else None
            if isinstance(self.network, Fcdd):
                placed = Geometry(area.shape, geometry.crop, size, self._grid)
                self._inside = area.cells(placed, self.network.detail.shape(size))
        self.eval()

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        header, network = self._header, self.network
        ((black, white),) = header.levels.values()
        pixels = (image.float().permute(2, 0, 1)[None] - black) / (white - black)
        pixels = pixels.index_select(1, torch.arange(3).clamp(max=_number(image.shape[2]) - 1))
        finite = (pixels * 0).sum() == 0
        shape = torch.stack([_number(n) for n in image.shape[:2]])
        in_area = (shape == torch.tensor(header.area.shape if header.area else (0, 0))).all()
        if header.size:
            pixels = functional.interpolate(pixels, header.size, mode="bilinear", antialias=True)
            if header.area:
                pixels = torch.where(torch.tensor(self._visible) | ~in_area, pixels, 0.5)
        if header.zoom > 1:
            for axis in (2, 3):
                repeated = torch.arange(header.zoom * pixels.shape[axis]) // header.zoom
                pixels = pixels.index_select(axis, repeated)
        if header.bounded:
            pixels = pixels.clamp(*BOUNDS)

        found: dict[str, Tensor] = {}
        if isinstance(network, Fcdd):
            cells, embedding = _cells(network, pixels)
            if self._inside is not None:
                rows, columns = (
                    torch.arange(n).clamp(max=last - 1)
                    for n, last in zip(cells.shape, self._inside.shape, strict=True)
                )
                cells = cells * (torch.tensor(self._inside)[rows][:, columns] | ~in_area)
            found["score"] = network.pool(cells[None])[0]
            cells = filled(cells) if header.filled else cells
            found["heatmap"] = self._render(cells, image, pixels)
        else:
            assert isinstance(network, Classifier)
            stages = network.trunk(pixels)
            logits, embedding = network.finish(stages)[0], stages[network.map_stage].mean((0, 2, 3))
            chances = logits.log_softmax(0)
            found["probabilities"] = chances.exp()
            own = chances.max() if network.good is None else chances[network.good]
            found["score"] = -own if header.classes else logits[0]
        found["familiar"] = finite & self._familiar(pixels, embedding)
        if header.threshold:
            found["good"] = found["familiar"] & (found["score"] <= header.threshold.value)
        return tuple(found[name] for name in self.outputs)

    def _render(self, cells: Tensor, image: Tensor, pixels: Tensor) -> Tensor:
        """As `Geometry.render`."""
        grid, weights = self._grid, []
        for length, size, count in zip(image.shape[:2], pixels.shape[2:], cells.shape, strict=True):
            seen = (torch.arange(length) + 0.5) * _number(size) / _number(length) - 0.5
            position = ((seen - grid.offset) / grid.stride).clamp(min=0)
            position = torch.minimum(position, _number(count) - 1.0)[:, None]
            distance = (torch.arange(count) - position).abs()
            if sigma := grid.spread / grid.stride:
                near = (torch.arange(count) - position.floor() - 0.5).abs() < 1 + int(3 * sigma)
                share = (-0.5 * (distance / sigma) ** 2).exp() * near
            else:
                share = (1 - distance).clamp(min=0)
            weights.append(share / share.sum(1, keepdim=True))
        return weights[0] @ cells @ weights[1].T

    def _familiar(self, pixels: Tensor, embedding: Tensor) -> Tensor:
        """As `familiarity.objection`."""
        for axis in (2, 3):
            length = _number(pixels.shape[axis])
            step = length // SAMPLED_SIDE // 2 * 2 + 1
            pixels = pixels.index_select(
                axis, (torch.arange(pixels.shape[axis]) % step == 0).nonzero()[:, 0]
            )
        grey = pixels.mean(dim=1)
        brightness, colour = grey.mean(), (pixels - grey).abs().mean()
        contrast = (grey - brightness).square().mean().sqrt()
        limits = self._header.familiar
        if limits is None or self._exemplars is None:
            return contrast >= 1e-4
        likeness = (torch.tensor(self._exemplars) @ functional.normalize(embedding, dim=0)).max()
        return (
            (contrast >= limits.least_contrast)
            & (brightness >= limits.brightness[0])
            & (brightness <= limits.brightness[1])
            & (colour >= limits.colour[0])
            & (colour <= limits.colour[1])
            & (1 - likeness <= limits.farthest)
        )


def _number(size: int) -> Tensor:
    """A size that is known only when the graph runs, as a tensor."""
    return torch.scalar_tensor(size, dtype=torch.int64)


def _encode(encoder: Encoder, pixels: Tensor) -> Tensor:
    """As `Encoder.features`, in one pass."""
    stride, sizes = int(encoder.grid.stride), pixels.shape[2:]
    for axis, length in zip((2, 3), sizes, strict=True):
        count = (torch.sym_max(length, encoder.least) + encoder.alignment - 1) // encoder.alignment
        period = 2 * _number(length)
        at = torch.arange(count * encoder.alignment) % period
        pixels = pixels.index_select(axis, torch.minimum(at, period - 1 - at))
    rows, columns = ((length + stride - 1) // stride for length in sizes)
    return encoder(pixels)[:, :, :rows, :columns]


def _cells(network: Fcdd, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The (h, w) map, and the embedding."""
    detail, head = _encode(network.detail, pixels), network.head
    if not (network.context and isinstance(head, CellHead)):
        return head(Features(detail))[0], detail.mean((0, 2, 3))
    context = _encode(network.context, pixels)
    around, whole = tiling.whole(context.shape), tiling.whole(detail.shape)
    context = network.with_means(context, around, detail, whole, detail.shape[2:])
    rows, columns = (
        tiling.positions(torch.arange(count), network.detail.grid, network.context.grid)
        for count in detail.shape[2:]
    )
    return head.in_one_pass(Features(detail, context, rows, columns)), context.mean((0, 2, 3))
