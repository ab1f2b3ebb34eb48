"""Ways to compute how the explained quantity falls when windows of the input are covered."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_fcdd.data.geometry import Window
from napari_fcdd.explainers.covers import Cover, Pixels
from napari_fcdd.explainers.patches import Corners, Patch, PatchRunner, enclose, paste
from napari_fcdd.explainers.subject import Subject
from napari_fcdd.models import tiling
from napari_fcdd.models.classifier import Classifier
from napari_fcdd.models.device import as_batch
from napari_fcdd.models.encoder import Encoder
from napari_fcdd.models.fcdd import Fcdd
from napari_fcdd.models.heads import CellHead, Features


class Occluder(Protocol):
    batch: int

    def drops(self, windows: list[Window], fill: Cover) -> Iterator[list[float]]:
        """Yield batches of falls, as neighbouring `windows` in turn show their `fill`."""


def occluder_for(subject: Subject) -> Occluder:
    network = subject.network
    if isinstance(network, Classifier):
        return _ClassifierOccluder(subject, network)
    if isinstance(network, Fcdd) and all(e.exact for e in (network.detail, network.context) if e):
        return _FcddOccluder(subject, network)
    return PlainOccluder(subject)


def _batches(windows: list[Window], size: int) -> list[list[Window]]:
    return [windows[run] for run in tiling.spans(len(windows), size)]


class PlainOccluder:
    """Whole passes: for ONNX, and for encoders whose tiles are blended."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.batch = 1 if isinstance(subject.network, Fcdd) else 8
        self._clean = subject.evidence_of(subject.pixels[None])

    def drops(self, windows: list[Window], fill: Cover) -> Iterator[list[float]]:
        for batch in _batches(windows, self.batch):
            images = np.repeat(self._subject.pixels[None], len(batch), axis=0)
            for image, window in zip(images, batch, strict=True):
                image[window] = fill(window)
            yield (self._clean - self._subject.evidence_of(images)).tolist()


def _covered(
    pixels: Pixels,
    fills: list[Pixels],
    windows: list[Window],
    axes: list[NDArray[np.int64]],
    step: int = 1,
) -> tuple[Tensor, Corners]:
    """Equal rectangles around the windows, covered, on multiples of `step`.

    `axes` gives the row and the column of `pixels` that each of the trunk's input shows.
    """
    inside = [
        [(axis >= s.start) & (axis < s.stop) for axis, s in zip(axes, w, strict=True)]
        for w in windows
    ]
    starts = np.array([[hit.argmax() for hit in hits] for hits in inside])
    stops = np.array([[len(hit) - hit[::-1].argmax() for hit in hits] for hits in inside])
    corners, size = enclose(starts // step, -(-stops // step), [len(axis) // step for axis in axes])
    patches = []
    for corner, hits, window, fill in zip(corners, inside, windows, fills, strict=True):
        rows, columns = (
            slice(at * step, (at + n) * step) for at, n in zip(corner, size, strict=True)
        )
        patch = pixels[axes[0][rows, None], axes[1][columns]]
        covering = fill[axes[0][hits[0]] - window[0].start][:, axes[1][hits[1]] - window[1].start]
        patch[np.ix_(hits[0][rows], hits[1][columns])] = covering
        patches.append(as_batch(patch))
    return torch.cat(patches), corners


class _ClassifierOccluder:
    batch = 10

    def __init__(self, subject: Subject, network: Classifier) -> None:
        self._subject, self._network = subject, network
        self._runner = PatchRunner(network.trunk, as_batch(subject.pixels))
        self._clean = subject.evidence(network.finish(self._runner.outputs))

    def drops(self, windows: list[Window], fill: Cover) -> Iterator[list[float]]:
        axes = [np.arange(n) for n in self._subject.image.shape]
        for batch in _batches(windows, self.batch):
            outputs = self._runner(
                *_covered(self._subject.pixels, list(map(fill, batch)), batch, axes)
            )
            whole = {name: _whole(outputs[name]) for name in self._network.used_outputs}
            yield (self._clean - self._subject.evidence(self._network.finish(whole))).tolist()


def _whole(output: Patch | Tensor) -> Tensor:
    return output.whole() if isinstance(output, Patch) else output


Change = tuple[Tensor, Window]  # of (C, h, w) features, and the cells where


class _EncoderChanges:
    """How one encoder's features change under each of some neighbouring windows."""

    def __init__(self, encoder: Encoder, subject: Subject, windows: list[Window]) -> None:
        self._encoder, self._pixels = encoder, subject.pixels
        size = subject.image.shape
        self._shape = encoder.shape(size)
        seen = []
        for axis in (0, 1):
            first, last = min(w[axis].start for w in windows), max(w[axis].stop for w in windows)
            reached = (
                np.array([first - encoder.reach, last + encoder.reach]) - encoder.grid.offset
            ) / encoder.grid.stride
            cells = slice(max(0, int(reached[0])), min(self._shape[axis], int(reached[1]) + 2))
            seen.append(encoder.seen(cells, size[axis]))
        self._origin = np.array([span.start for span in seen]) // int(encoder.grid.stride)
        self._axes = [
            np.pad(np.arange(n), (0, encoder.padded(n) - n), "symmetric")[span]
            for n, span in zip(size, seen, strict=True)
        ]
        self._runner = PatchRunner(
            encoder.trunk, encoder.shrink(encoder.read(subject.image, *seen))
        )

    def __call__(self, windows: list[Window], fills: list[Pixels]) -> Iterator[Change]:
        encoder = self._encoder
        pixels, corners = _covered(self._pixels, fills, windows, self._axes, encoder.reduction)
        outputs = self._runner(encoder.shrink(pixels), corners)
        patches = {
            name: out
            if isinstance(out, Patch)
            else Patch(out, np.zeros_like(corners), self._runner.outputs[name])
            for name, out in outputs.items()
        }
        # Merging is linear, so the changes alone are merged, on canvases just wide enough.
        step = encoder.alignment // encoder.reduction
        layers = encoder.trunk.outputs
        strides = {name: layer.field.stride for name, layer in layers.items()}
        margin = 1 + max(layer.lost_cells * layer.field.stride for layer in layers.values()) // step
        starts = np.min([p.corners * strides[name] for name, p in patches.items()], axis=0)
        stops = np.max(
            [(p.corners + p.size) * strides[name] for name, p in patches.items()], axis=0
        )
        limit = [len(axis) // encoder.alignment for axis in self._axes]
        firsts, size = enclose(starts // step - margin, -(-stops // step) + margin, limit)
        canvases = {
            name: _canvas(
                patch,
                firsts * step // strides[name],
                [n * step // strides[name] - layers[name].lost_cells for n in size],
            )
            for name, patch in patches.items()
        }
        origins = self._origin + firsts * encoder.alignment // int(encoder.grid.stride)
        for change, origin in zip(encoder.merge(canvases), origins.tolist(), strict=True):
            yield _trimmed(
                change[:, : self._shape[0] - origin[0], : self._shape[1] - origin[1]], origin
            )


def _canvas(patch: Patch, corners: Corners, size: list[int]) -> Tensor:
    canvas = patch.values.new_zeros(len(corners), *size, patch.values.shape[1]).permute(0, 3, 1, 2)
    for target, change, at in zip(canvas, patch.change(), patch.corners - corners, strict=True):
        paste(target, change, at)
    return canvas


def _trimmed(change: Tensor, origin: list[int]) -> Change:
    changed = change.abs().sum(dim=0) > 0
    changed[0, 0] |= ~changed.any()
    rows, columns = (
        slice(int(at[0]), int(at[-1]) + 1) for at in (changed.any(dim=a).nonzero() for a in (1, 0))
    )
    top, left = origin
    return change[:, rows, columns], (
        slice(top + rows.start, top + rows.stop),
        slice(left + columns.start, left + columns.stop),
    )


class _FcddOccluder:
    batch = 16

    def __init__(self, subject: Subject, network: Fcdd) -> None:
        self._subject, self._network = subject, network
        image = subject.image
        self._features = features = network.features(
            image, tiling.whole(network.detail.shape(image.shape))
        )
        self._cells = network.head(features)
        self._clean = subject.evidence(self._cells)
        if isinstance(head := network.head, CellHead):
            self._weight, bias = head.detail_term()
            self._hidden = features.detail[0].permute(1, 2, 0) @ self._weight + bias
            self._terms = self._context_term(head, features.context)

    def drops(self, windows: list[Window], fill: Cover) -> Iterator[list[float]]:
        network, head = self._network, self._network.head
        encoders = [
            _EncoderChanges(e, self._subject, windows)
            for e in (network.detail, network.context)
            if e
        ]
        for batch in _batches(windows, self.batch):
            fills = list(map(fill, batch))
            changes = [list(encoder(batch, fills)) for encoder in encoders]
            if isinstance(head, CellHead):
                yield [self._local_drop(head, *pair) for pair in zip(*changes, strict=True)]
            else:
                detail = self._features.detail.expand(len(batch), -1, -1, -1).clone(
                    memory_format=torch.channels_last
                )
                for features, (change, window) in zip(detail, changes[0], strict=True):
                    features[:, *window] += change
                yield (self._clean - self._subject.evidence(head(Features(detail)))).tolist()

    @staticmethod
    def _context_term(head: CellHead, context: Tensor) -> Tensor:
        return head.context_term(head.describe(context, head.novelty_of(context)))

    def _with_means(self, detail: Change, context: Change) -> Change:
        """The context's change, and that of the detail's local means, which are linear in it."""
        network, (change, window), (own_change, own) = self._network, detail, context
        assert network.context
        spans = []
        for cells, span, count in zip(window, own, self._terms.shape, strict=False):
            wide = slice(cells.start - network.surround, cells.stop + network.surround)
            near = tiling.covering(wide, network.grid, network.context.grid, count)
            spans.append(slice(min(near.start, span.start), max(near.stop, span.stop)))
        around = spans[0], spans[1]
        canvas = own_change.new_zeros(len(own_change), *(s.stop - s.start for s in around))
        canvas[:, *map(tiling.within, own, around, strict=True)] = own_change
        return network.with_means(
            canvas[None], around, change[None], window, self._hidden.shape[:2]
        )[0], around

    def _local_drop(self, head: CellHead, detail: Change, context: Change) -> float:
        """Run the head on the cells that either change reaches."""
        features, (change, window) = self._features, detail
        coarse_change, coarse = self._with_means(detail, context)
        reached = []
        for own, span, at, count in zip(
            window, coarse, (features.rows, features.columns), self._terms.shape, strict=False
        ):
            at = at.clamp(0, count - 1)
            on = ((at > span.start - 1) & (at < span.stop)).nonzero()[:, 0].tolist()
            reached.append(slice(min([own.start, *on[:1]]), max([own.stop - 1, *on[-1:]]) + 1))

        # The kept terms are changed in place and put back, which saves copying them.
        terms, hidden = self._terms[coarse].clone(), self._hidden[window].clone()
        self._terms[coarse] = self._context_term(
            head, features.context[..., *coarse] + coarse_change
        )
        self._hidden[window] += change.permute(1, 2, 0) @ self._weight
        rows, columns = reached
        bands = [
            slice(rows.start + s.start, rows.start + s.stop)
            for s in tiling.spans(rows.stop - rows.start, 24)
        ]
        cells = torch.cat(
            [
                head.combine(
                    self._hidden[band, columns].clone(),
                    self._terms,
                    features.rows[band],
                    features.columns[columns],
                )
                for band in bands
            ]
        )
        self._terms[coarse], self._hidden[window] = terms, hidden
        fall = (self._cells[0, rows, columns] - cells).cpu()
        return float(fall[self._subject.inspected[rows, columns]].sum())
