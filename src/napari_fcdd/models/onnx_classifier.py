"""A classifier made elsewhere and exported as ONNX."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from napari_fcdd.data.geometry import Grid
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.errors import InputError
from napari_fcdd.header import OnnxLayout
from napari_fcdd.models.device import as_batch
from napari_fcdd.models.network import Network, Reading
from napari_fcdd.progress import Listener, silent

_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}


class OnnxGraph:
    """An ONNX classifier with one image input, its channels first or last."""

    def __init__(self, content: bytes, name: object = "the ONNX graph") -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        try:
            self._session = onnxruntime.InferenceSession(
                content, providers=["CPUExecutionProvider"]
            )
        except Exception as error:
            raise InputError(f"{name}: is not a self-contained ONNX model ({error})") from error
        self._input, *others = self._session.get_inputs()
        shape = self._input.shape
        if others or len(shape) != 4 or self._input.type not in _TYPES:
            raise InputError(f"{name}: does not take one image of floats, so it is no classifier")
        self._channels_last = shape[1] not in (1, 3)
        self._channels = shape[3 if self._channels_last else 1]
        sides = shape[1:3] if self._channels_last else shape[2:]
        self.size = (sides[0], sides[1]) if all(isinstance(n, int) for n in sides) else None

    def run(self, image: np.ndarray) -> np.ndarray:
        """One normalised (H, W, 3) image to its outputs."""
        if self._channels == 1:
            image = (image @ _LUMINANCE)[..., None]
        batch = (image if self._channels_last else np.moveaxis(image, 2, 0))[None]
        feed: Any = {self._input.name: np.ascontiguousarray(batch, _TYPES[self._input.type])}
        return np.asarray(self._session.run(None, feed)[0], np.float32).ravel()


class OnnxClassifier(Network):
    """It has no gradients and so no map of its own; occlusion explains it."""

    content: Tensor
    grid = Grid()

    def __init__(self, layout: OnnxLayout, content: Tensor, good: int | None) -> None:
        super().__init__()
        self.layout, self.good = layout, good
        self.register_buffer("content", content)
        self._graph = OnnxGraph(content.numpy().tobytes())

    def forward(self, pixels: Tensor) -> Tensor:
        """(N, 3, H, W) to (N, classes) logits."""
        images = (pixels.permute(0, 2, 3, 1).cpu().numpy() - self.layout.mean) / self.layout.std
        outputs = torch.from_numpy(np.stack([self._graph.run(image) for image in images]))
        if self.layout.probabilities:
            outputs = outputs.clamp(min=1e-37).log()
        return outputs

    def read(self, image: Prepared, listener: Listener = silent) -> Reading:
        outputs = self(as_batch(image.read()))[0]
        return Reading(outputs.double().numpy(), embedding=outputs.numpy())
