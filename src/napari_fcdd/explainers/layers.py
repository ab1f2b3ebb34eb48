"""The insides of a network on one image: its layers' values and gradients, on their own grids."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from napari_fcdd.data.geometry import Grid, Window
from napari_fcdd.errors import UsageError
from napari_fcdd.explainers.subject import Subject
from napari_fcdd.models import tiling
from napari_fcdd.models.classifier import Classifier
from napari_fcdd.models.device import as_batch, fast_precision
from napari_fcdd.models.encoder import Encoder
from napari_fcdd.models.fcdd import Fcdd
from napari_fcdd.models.trunk import Layer, Trunk
from napari_fcdd.progress import Listener, track

_CONTEXT = "context "

See = Callable[[str, Tensor], None]


@dataclass(frozen=True)
class Tap:
    """A layer's (1, C, h, w) values, and the explained quantity's gradient at them."""

    values: Tensor
    gradient: Tensor
    grid: Grid


def open_layers(subject: Subject, listener: Listener) -> ClassifierLayers | FcddLayers:
    if isinstance(subject.network, Classifier):
        return ClassifierLayers(subject, subject.network)
    if isinstance(subject.network, Fcdd):
        return FcddLayers(subject, subject.network, listener)
    raise UsageError(f"A {subject.model.header.title} model cannot be looked into; use occlusion.")


def _stages(trunk: Trunk) -> dict[str, str]:
    """Names to nodes: the outputs, after the last layer at each finer stride."""
    finest = min(layer.field.stride for layer in trunk.outputs.values())
    last = {layer.field.stride: node for node, layer in _shown(trunk).items()}
    early = {node: node for stride, node in last.items() if stride < finest}
    return early | {name: trunk.nodes[name] for name in trunk.outputs}


def _shown(trunk: Trunk) -> dict[str, Layer]:
    """The layers that compute something."""
    idle = {
        node.name
        for node in trunk.graph.graph.nodes
        if node.op == "placeholder"
        or (
            node.op == "call_module"
            and isinstance(trunk.graph.get_submodule(node.target), nn.Identity)
        )
    }
    return {name: layer for name, layer in trunk.layers.items() if name not in idle}


class ClassifierLayers:
    """`stages` and `grids` run from the input to the output; `usual` is the stage for one map."""

    def __init__(self, subject: Subject, network: Classifier) -> None:
        self._subject, self._network, trunk = subject, network, network.trunk
        self.stages, self.usual = _stages(trunk), network.map_stage
        self.grids = {name: layer.field.grid for name, layer in _shown(trunk).items()}

    def taps(self, stages: list[str]) -> dict[str, Tap]:
        trunk, nodes = self._network.trunk, [self.stages[stage] for stage in stages]
        with torch.enable_grad():
            with fast_precision():
                outputs, taps = trunk.tapped(as_batch(self._subject.pixels), nodes)
            evidence = self._subject.evidence(self._network.finish(outputs))
            gradients = torch.autograd.grad(evidence, [taps[node] for node in nodes])
        return {
            stage: Tap(taps[node].detach().float(), gradient.float(), trunk.layers[node].field.grid)
            for stage, node, gradient in zip(stages, nodes, gradients, strict=True)
        }

    @torch.no_grad()
    def values(self, layer: str, see: See) -> Tensor:
        """One layer's values, showing every layer's to `see` on the way."""
        kept = []

        def visit(name: str, value: Tensor) -> Tensor:
            if name in self.grids:
                see(name, value)
            if name == layer:
                kept.append(value.clone())
            return value

        self._network.trunk.visit(as_batch(self._subject.pixels), visit)
        return kept[0]


class FcddLayers:
    """As `ClassifierLayers`, tile by tile, over both encoders."""

    def __init__(self, subject: Subject, network: Fcdd, listener: Listener) -> None:
        self._subject, self._network, self._listener = subject, network, listener
        self._encoders = {"": network.detail} | (
            {_CONTEXT: network.context} if network.context else {}
        )
        self.stages = _stages(network.detail.trunk)
        self.usual = list(self.stages)[-1]
        if network.context:
            trunk = network.context.trunk
            self.stages |= {_CONTEXT + name: trunk.nodes[name] for name in trunk.outputs}
        self.grids = {
            prefix + name: encoder.unshrunk(layer.field.grid)
            for prefix, encoder in self._encoders.items()
            for name, layer in _shown(encoder.trunk).items()
        }

    @cached_property
    def _ends(self) -> dict[str, Tap]:
        """Each encoder's merged features, with the gradient that the head sends back to them."""
        network, image = self._network, self._subject.image
        features = network.features(image, tiling.whole(network.detail.shape(image.shape)))
        levels = [features.detail.requires_grad_()]
        with torch.enable_grad():
            if network.context:  # the means are added anew, so that the gradient passes them too
                levels.append(features.context[:, : network.context.channels].requires_grad_())
                detail, own = levels
                around, whole = tiling.whole(own.shape), tiling.whole(detail.shape)
                context = network.with_means(own, around, detail, whole, detail.shape[2:])
                features = replace(features, context=context)
            gradients = torch.autograd.grad(self._subject.evidence(network.head(features)), levels)
        return {
            prefix: Tap(level.detach(), gradient, encoder.grid)
            for (prefix, encoder), level, gradient in zip(
                self._encoders.items(), levels, gradients, strict=True
            )
        }

    def taps(self, stages: list[str]) -> dict[str, Tap]:
        detail = self._network.detail
        last = detail.trunk.outputs[self.usual]
        if stages == [self.usual] and last.field.grid == detail.grid:  # no second pass is needed
            end = self._ends[""]
            channels = slice(-last.channels, None)
            return {self.usual: Tap(end.values[:, channels], end.gradient[:, channels], end.grid)}
        taps: dict[str, Tap] = {}
        for prefix in self._encoders:
            if own := {s: self.stages[s] for s in stages if s.startswith(_CONTEXT) == bool(prefix)}:
                taps |= self._backwards(prefix, own)
        return taps

    def _backwards(self, prefix: str, stages: dict[str, str]) -> dict[str, Tap]:
        encoder, end = self._encoders[prefix], self._ends[prefix]
        mosaics = {
            node: (self._mosaic(encoder, node), self._mosaic(encoder, node))
            for node in stages.values()
        }
        for core, seen, pixels in self._tiles(encoder, end.values.shape):
            origin = [slice(span.start // int(encoder.grid.stride), None) for span in seen]
            with torch.enable_grad():
                outputs, taps = encoder.trunk.tapped(pixels, mosaics)
                rows, columns = map(tiling.within, core, origin, strict=True)
                merged = encoder.merge(outputs)[..., rows, columns]
                gradients = torch.autograd.grad(
                    merged, list(taps.values()), end.gradient[..., *core]
                )
            for (node, value), gradient in zip(taps.items(), gradients, strict=True):
                mosaics[node][0].paste(value.detach(), seen, core)
                mosaics[node][1].add(gradient, seen)
        return {
            stage: Tap(mosaics[node][0].whole, mosaics[node][1].whole, mosaics[node][0].grid)
            for stage, node in stages.items()
        }

    @torch.no_grad()
    def values(self, layer: str, see: See) -> Tensor:
        wanted = _CONTEXT if layer.startswith(_CONTEXT) else ""
        mosaic = self._mosaic(self._encoders[wanted], layer.removeprefix(wanted))
        for prefix, encoder in self._encoders.items():
            for core, seen, pixels in self._tiles(
                encoder, encoder.shape(self._subject.image.shape)
            ):

                def visit(
                    name: str,
                    value: Tensor,
                    prefix: str = prefix,
                    place: tuple[Window, Window] = (seen, core),
                ) -> Tensor:
                    if prefix + name in self.grids:
                        see(prefix + name, value)
                    if prefix + name == layer:
                        mosaic.paste(value, *place)
                    return value

                encoder.trunk.visit(pixels, visit)
        return mosaic.whole

    def _mosaic(self, encoder: Encoder, node: str) -> _Mosaic:
        return _Mosaic(encoder, encoder.trunk.layers[node], self._subject.image.shape)

    def _tiles(
        self, encoder: Encoder, shape: tuple[int, ...]
    ) -> Iterator[tuple[Window, Window, Tensor]]:
        """Each tile's own cells, the pixels that they see, and the trunk's input."""
        image = self._subject.image
        cores = tiling.windows((shape[-2], shape[-1]), encoder.tile)
        for core in track(cores, "Looking into the network", self._listener):
            seen = encoder.seen(core[0], image.shape[0]), encoder.seen(core[1], image.shape[1])
            yield core, seen, encoder.shrink(encoder.read(image, *seen))


class _Mosaic:
    """One layer over the whole image, put together from tiles that come in reading order."""

    def __init__(self, encoder: Encoder, layer: Layer, size: tuple[int, int]) -> None:
        self.grid, self._cells = encoder.unshrunk(layer.field.grid), encoder.grid
        stride = int(self.grid.stride)
        shape = [min(encoder.padded(n) // stride - layer.lost_cells, -(-n // stride)) for n in size]
        self.whole = torch.zeros(1, *shape, layer.channels).permute(0, 3, 1, 2)

    def paste(self, tile: Tensor, seen: Window, core: Window) -> None:
        """Write from the tile's core on; later tiles overwrite its far halo."""
        edges = (
            self._cells.offset + (span.start - 0.5) * self._cells.stride if span.start else 0
            for span in core
        )
        starts = [max(0, math.ceil((edge - self.grid.offset) / self.grid.stride)) for edge in edges]
        here, there = self._overlap(tile, seen, starts)
        self.whole[..., *here] = tile[..., *there]

    def add(self, tile: Tensor, seen: Window) -> None:
        here, there = self._overlap(tile, seen, [0, 0])
        self.whole[..., *here] += tile[..., *there].cpu()

    def _overlap(self, tile: Tensor, seen: Window, starts: list[int]) -> tuple[Window, Window]:
        firsts = [span.start // int(self.grid.stride) for span in seen]
        spans = [slice(first, first + n) for first, n in zip(firsts, tile.shape[2:], strict=True)]
        unfilled = map(slice, starts, self.whole.shape[2:], strict=True)
        rows, columns = map(tiling.overlap, spans, unfilled, strict=True)
        return (rows, columns), (tiling.within(rows, spans[0]), tiling.within(columns, spans[1]))
