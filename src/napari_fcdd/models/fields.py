"""Receptive fields, derived by watching a network run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from napari_fcdd.data.geometry import Grid


@dataclass(frozen=True)
class Field:
    """Cell `i` sees input pixels `i * stride + first` to `i * stride + last`, on both axes.

    A field that is not `local` also depends on the whole image, as after squeeze-and-excitation.
    """

    stride: int = 1
    first: int = 0
    last: int = 0
    local: bool = True

    @property
    def size(self) -> int:
        return self.last - self.first + 1

    @property
    def grid(self) -> Grid:
        return Grid(self.stride, (self.first + self.last) / 2)

    def after(self, kernel: int, stride: int = 1, padding: int = 0) -> Field:
        """The field behind one more sliding window."""
        return Field(
            self.stride * stride,
            self.first - padding * self.stride,
            self.last + (kernel - 1 - padding) * self.stride,
            self.local,
        )


_CONVOLUTION = ("input", "weight", "bias", "stride", "padding", "dilation")
_POOLING = ("input", "kernel_size", "stride", "padding")
_WHOLE_IMAGE_NORMS = ("group_norm", "instance_norm", "scaled_dot_product_attention")


class FieldTracer(TorchFunctionMode):
    """Follows every (N, C, H, W) tensor that descends from `image`, along its rows.

    Examples
    --------
    >>> image = torch.zeros(1, 3, 32, 32)
    >>> with FieldTracer(image) as tracer:
    ...     cells = torch.nn.Conv2d(3, 8, kernel_size=5, stride=2, padding=1)(image)
    >>> tracer.field(cells)
    Field(stride=2, first=-1, last=3, local=True)
    """

    def __init__(self, image: Tensor) -> None:
        super().__init__()
        # None marks a tensor that has been pooled over the whole image.
        self._fields = WeakTensorKeyDictionary()
        self._fields[image] = Field()

    def field(self, tensor: Tensor) -> Field | None:
        return self._fields.get(tensor)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        flat = [
            x
            for a in (*args, *kwargs.values())
            for x in (a if isinstance(a, list | tuple) else [a])
        ]
        inputs = [self._fields[x] for x in flat if isinstance(x, Tensor) and x in self._fields]
        for output in result if isinstance(result, tuple | list) else [result]:
            if inputs and isinstance(output, Tensor):
                merged = _merge(inputs) if _is_map(output) else None
                self._fields[output] = merged and _through(func.__name__, merged, args, kwargs)
        return result


def _is_map(tensor: Tensor) -> bool:
    """Whether both image axes survive, with the channels before or after them."""
    return tensor.ndim == 4 and tensor.shape[2] > 1


def _merge(inputs: list[Field | None]) -> Field | None:
    fields = [field for field in inputs if field]
    if not fields:
        return None
    return Field(
        max(field.stride for field in fields),
        min(field.first for field in fields),
        max(field.last for field in fields),
        all(field and field.local for field in inputs),
    )


def _through(name: str, field: Field, args: Sequence[Any], kwargs: dict[str, Any]) -> Field:
    if name == "conv2d":
        given = dict(zip(_CONVOLUTION, args, strict=False)) | kwargs
        kernel = (given["weight"].shape[2] - 1) * _rows(given.get("dilation", 1)) + 1
        padding = {"same": (kernel - 1) // 2, "valid": 0}.get(str(given.get("padding")))
        padding = _rows(given.get("padding", 0)) if padding is None else padding
        return field.after(kernel, _rows(given.get("stride", 1)), padding)
    if name in ("max_pool2d", "avg_pool2d"):
        given = dict(zip(_POOLING, args, strict=False)) | kwargs
        kernel = _rows(given["kernel_size"])
        return field.after(
            kernel, _rows(given.get("stride") or kernel), _rows(given.get("padding", 0))
        )
    if name == "pad":
        amounts = args[1] if len(args) > 1 else kwargs["pad"]
        return field.after(1, 1, amounts[2] if len(amounts) > 2 else 0)
    return replace(field, local=False) if name in _WHOLE_IMAGE_NORMS else field


def _rows(value: int | Sequence[int]) -> int:
    return value if isinstance(value, int) else value[0]


def trace_fields(run: Callable[[Tensor], dict[str, Tensor]], image: Tensor) -> dict[str, Field]:
    """The field of each of `run`'s outputs that is a map."""
    with torch.no_grad(), FieldTracer(image) as tracer:
        outputs = run(image)
    return {name: field for name, output in outputs.items() if (field := tracer.field(output))}
