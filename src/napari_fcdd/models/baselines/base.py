"""What the comparison models have in common."""

from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from napari_fcdd.data.geometry import Grid
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.models.device import as_batch, in_float32
from napari_fcdd.models.network import Network, Reading
from napari_fcdd.progress import Listener, silent


class Pass(NamedTuple):
    """Of N images: the logits or one score, the features, and any map and reconstruction."""

    outputs: Tensor
    embedding: Tensor
    cells: Tensor | None = None
    picture: Tensor | None = None


class Baseline(Network):
    grid = Grid()

    @abstractmethod
    def run(self, pixels: Tensor) -> Pass:
        """Take (N, 3, H, W) values from 0 to 1."""

    def forward(self, pixels: Tensor) -> Tensor:
        return self.run(pixels).outputs

    @torch.no_grad()
    @in_float32()
    def read(self, image: Prepared, listener: Listener = silent) -> Reading:
        outputs, embedding, cells, picture = (
            None if part is None else part[0].cpu().numpy()
            for part in self.run(as_batch(image.read()))
        )
        assert outputs is not None
        picture = None if picture is None else picture.transpose(1, 2, 0)
        return Reading(outputs.astype(float), cells, embedding, picture)


class Fitted(nn.Module):
    """Holds named arrays whose shapes are known only after fitting."""

    def __init__(self, *names: str) -> None:
        super().__init__()
        for name in names:
            self.register_buffer(name, torch.zeros(0))
        self.register_load_state_dict_pre_hook(_take_shapes)

    def array(self, name: str) -> Tensor:
        return self.get_buffer(name)

    def keep(self, **arrays: Any) -> None:
        for name, array in arrays.items():
            tensor = torch.as_tensor(array)
            tensor = tensor.float() if tensor.is_floating_point() else tensor
            setattr(self, name, tensor.to(self.get_buffer(name).device))


def _take_shapes(module: Fitted, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    module.keep(**{name: state[prefix + name] for name, _ in module.named_buffers(recurse=False)})
