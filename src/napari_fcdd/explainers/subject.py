"""A model and an image, made ready for any explainer."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from napari_fcdd.data.explanation import Explanation
from napari_fcdd.data.geometry import Geometry, Grid
from napari_fcdd.data.images import ImageLike, read_image
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.data.template import Box
from napari_fcdd.errors import InputError, UsageError
from napari_fcdd.inspection.model import Model, class_score
from napari_fcdd.models.classifier import class_evidence, likeliest_defect
from napari_fcdd.models.device import as_batch
from napari_fcdd.models.fcdd import Fcdd
from napari_fcdd.models.network import Reading

MAX_PIXELS = 40_000_000  # explainers hold whole layers in memory
_AREA_STEP = 64


class Subject:
    """`target` names the class to explain; `area` limits a full-resolution model to a box."""

    def __init__(
        self, model: Model, image: ImageLike, target: str | None = None, area: Box | None = None
    ) -> None:
        source = read_image(image)
        self.model, self.network = model, model.network
        self.image = model.prepare(source)
        if area and not model.header.size:
            self.image = _cut(self.image, area, model.header.zoom, source.name)
        if math.prod(self.image.shape) > MAX_PIXELS:
            raise InputError(
                f"{source.name}: explain an area of at most {MAX_PIXELS:,} pixels of it"
            )
        self.is_classifier = model.header.names_classes
        if target and not (self.is_classifier and target in model.classes):
            choices = ", ".join(model.classes) if self.is_classifier else "none; it has one output"
            raise UsageError(f"--target '{target}' is not among this model's classes: {choices}.")
        self._chosen = model.classes.index(target) if target else None
        self._good = model.classes.index(model.header.good) if model.header.good else None
        self._outputs: NDArray[np.float64] | None = None  # noted by whichever pass runs first

    @cached_property
    def pixels(self) -> NDArray[np.float32]:
        return self.image.read()

    @cached_property
    def reading(self) -> Reading:
        reading = self.network.read(self.image)
        self._outputs = self._outputs_of(reading)
        return reading

    @cached_property
    def inspected(self) -> Tensor:
        """The cells of an FCDD's map that count."""
        assert isinstance(self.network, Fcdd)
        return torch.from_numpy(self.network.inspected(self.image))

    def evidence(self, found: Tensor) -> Tensor:
        """The explained quantity of (N, outputs), or of an FCDD's (N, h, w) maps.

        The first call is for the clean image.
        """
        if isinstance(self.network, Fcdd):
            cells = found * self.inspected.to(found.device)
            self._note(self.network.pool(cells)[:1])
            return self.network.evidence(cells)
        self._note(found[0])
        if self.is_classifier:
            return class_evidence(found, self._good, self._target)
        return found[:, 0]

    @torch.no_grad()
    def evidence_of(self, images: NDArray[np.float32]) -> Tensor:
        """The explained quantity of (N, H, W, C) inputs, by plain passes."""
        if isinstance(self.network, Fcdd):
            maps = [self._read(pixels).cells for pixels in images]
            return self.evidence(torch.from_numpy(np.stack(maps)).double())
        return self.evidence(self.network(torch.cat([as_batch(pixels) for pixels in images]))).cpu()

    def score_of(self, pixels: NDArray[np.float32]) -> float:
        """An FCDD's score, were these its input."""
        return float(self._outputs_of(self._read(pixels))[0])

    def geometry(self, grid: Grid) -> Geometry:
        return replace(self.image.geometry, grid=grid)

    def explanation(
        self, method: str, cells: NDArray[np.float32], grid: Grid, stage: str = ""
    ) -> Explanation:
        """Wrap a map, with a colour scale that it fills only if the model sees the target."""
        if area := self.model.header.area:
            cells = cells * area.cells(self.geometry(grid), cells.shape)
        top = max(float(np.abs(cells).max()), 1e-20) / self._strength()
        limits = (-top, top) if method == "occlusion" else (0.0, top)
        if method == "fcdd":
            cells, limits = self.model.finish_map(cells), self.model.header.display_range
        target = "defect" if self.model.classes else "value"
        target = self.model.classes[self._target] if self.is_classifier else target
        return Explanation(
            method, self.model.header.title, target, cells, self.geometry(grid), limits, 0, stage
        )

    @property
    def clean_outputs(self) -> NDArray[np.float64]:
        return self._outputs_of(self.reading) if self._outputs is None else self._outputs

    def _note(self, outputs: Tensor) -> None:
        if self._outputs is None:
            self._outputs = outputs.detach().cpu().double().numpy()

    def _read(self, pixels: NDArray[np.float32]) -> Reading:
        return self.network.read(replace(self.image, pixels=pixels, levels=(0, 1)))

    def _outputs_of(self, reading: Reading) -> NDArray[np.float64]:
        if not isinstance(self.network, Fcdd):
            return reading.outputs
        cells = torch.from_numpy(reading.cells) * self.inspected
        return self.network.pool(cells[None]).double().numpy()

    @property
    def _target(self) -> int:
        if self._chosen is None:
            self._chosen = likeliest_defect(torch.from_numpy(self.clean_outputs), self._good)
        return self._chosen

    def _strength(self) -> float:
        """From near 0 for a clearly good part to 1 for a clearly defective one."""
        threshold, outputs = self.model.threshold, self.clean_outputs
        if self.is_classifier:
            chances = softmax(outputs)
            if self._good in (None, self._target) or not threshold:
                return max(float(chances[self._target]), 1e-3)
            share = chances[self._target] / max(np.delete(chances, self._good).max(), 1e-300)
            ratio = share * class_score(outputs, self._good) / threshold
        else:
            ratio = outputs[0] / threshold if threshold else np.inf
        return float(np.clip(ratio / 1.5, 0.03, 1) ** 2)


def _cut(image: Prepared, area: Box, zoom: int, name: str) -> Prepared:
    """Keep `area`, widened to a lattice on which the cells stay those of the whole image."""
    origin = np.array(image.geometry.crop[:2])
    start = np.maximum(np.array(area[:2]) - origin, 0) // _AREA_STEP * _AREA_STEP
    stop = np.minimum(
        -(-(np.add(area[:2], area[2:]) - origin) // _AREA_STEP) * _AREA_STEP,
        image.geometry.crop[2:],
    )
    if (stop <= start).any():
        raise UsageError(f"{name}: the area {area} lies outside what the model inspects")
    (top, left), (height, width) = (origin + start).tolist(), (stop - start).tolist()
    size = zoom * height, zoom * width
    geometry = replace(image.geometry, crop=(top, left, height, width), size=size)
    pixels = image.pixels[*map(slice, zoom * start, zoom * stop, strict=True)]
    return replace(image, pixels=pixels, geometry=geometry)
