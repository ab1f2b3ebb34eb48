"""Convolutions that are faster on a processor than torch's own.

Winograd's F(4×4, 3×3) needs a quarter of the multiplications. It pays from about 256
channels on, in float32.
"""

import math

import torch
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability
from torch.nn import functional

_PREFERS_ONEDNN = torch.backends.mkldnn.is_available() and "AVX512" in get_cpu_capability()
_LEAST_CHANNELS = 256
_DENSE_WEIGHTS = 10_000_000
_LEAST_CELLS = 190  # with fewer, reading the larger kernel costs more than it saves
_POINTS = torch.tensor([0, 1, -1, 2, -2], dtype=torch.float64)


def _evaluation(terms: int) -> Tensor:
    """Evaluates a polynomial at the five points and at infinity."""
    return torch.cat([torch.vander(_POINTS, terms, increasing=True), torch.eye(terms)[-1:]])


_INPUT, _KERNEL, _OUTPUT = (
    torch.kron(matrix.contiguous(), matrix.contiguous()).float()
    for matrix in (_evaluation(6).inverse().T, _evaluation(3), _evaluation(4).T)
)


def project(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ weight + bias`, a 1×1 convolution.

    On AMD's cores oneDNN can be twice as fast at it, but with AVX2 alone it is slower.
    """
    learning = torch.is_grad_enabled() and (rows.requires_grad or weight.requires_grad)
    if learning or not _PREFERS_ONEDNN or not _plainly_on_cpu(rows):
        return functional.linear(rows, weight.T, bias)
    # A weight with gaps would get oneDNN's reference kernel, which is a thousand times as slow.
    return torch.ops.mkldnn._linear_pointwise(rows, weight.T.contiguous(), bias, "none", [], "")


def _plainly_on_cpu(values: Tensor) -> bool:
    traced = torch.overrides.has_torch_function((values,)) or torch.compiler.is_compiling()
    return values.device.type == "cpu" and not (traced or torch.is_autocast_enabled("cpu"))


def transform_kernel(weight: Tensor) -> Tensor:
    """(O, I, 3, 3) to (36, I, O)."""
    return (_KERNEL @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, weight.shape[1], -1)


def convolve(values: Tensor, kernel: Tensor, bias: Tensor | None, padding: int) -> Tensor:
    """Convolve (N, C, H, W) with a transformed kernel."""
    count, channels = values.shape[:2]
    height, width = (n + 2 * padding - 2 for n in values.shape[2:])
    rows, columns = -(-height // 4), -(-width // 4)
    margins = (0, 0, padding, padding + 4 * columns - width, padding, padding + 4 * rows - height)
    tiles = _Tiles.apply(functional.pad(values.permute(0, 2, 3, 1), margins))
    products = torch.bmm((_INPUT @ tiles.view(36, -1)).view(36, -1, channels), kernel)
    result = (_OUTPUT @ products.view(36, -1)).view(4, 4, count, rows, columns, -1)
    result = result.permute(2, 3, 0, 4, 1, 5).reshape(count, 4 * rows, 4 * columns, -1)
    result = result[:, :height, :width]
    return (result if bias is None else result + bias).permute(0, 3, 1, 2)


class _Tiles(torch.autograd.Function):
    """(N, H, W, C) to overlapping (6, 6, N, rows, columns, C); `unfold`'s own gradient is slow."""

    @staticmethod
    def forward(context: torch.autograd.function.FunctionCtx, values: Tensor) -> Tensor:
        return values.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3).contiguous()

    @staticmethod
    def backward(context: torch.autograd.function.FunctionCtx, *gradients: Tensor) -> Tensor:
        (tiles,) = gradients
        count, rows, columns, channels = tiles.shape[2:]
        total = tiles.new_zeros(count, 4 * rows + 2, 4 * columns + 2, channels)
        for y in range(6):
            for x in range(6):
                total[:, y : y + 4 * rows : 4, x : x + 4 * columns : 4] += tiles[y, x]
        return total


class WideConv2d(nn.Conv2d):
    """A convolution that takes Winograd's route whenever that is the faster one."""

    _kernel: tuple[tuple[int, int], Tensor] | None = None

    def forward(self, input: Tensor) -> Tensor:
        padding = int(self.padding[0])
        if self.padding_mode == "zeros":
            return self.padded_by(input, padding)
        return self.padded_by(functional.pad(input, [padding] * 4, self.padding_mode), 0)

    def padded_by(self, values: Tensor, padding: int) -> Tensor:
        if not _plainly_on_cpu(values) or values.numel() // self.in_channels < _LEAST_CELLS:
            return functional.conv2d(values, self.weight, self.bias, padding=padding)
        if self.weight.requires_grad:
            self._kernel = None
            return convolve(values, transform_kernel(self.weight), self.bias, padding)
        state = self.weight.data_ptr(), self.weight._version
        if self._kernel is None or self._kernel[0] != state:
            self._kernel = state, transform_kernel(self.weight)
        return convolve(values, self._kernel[1], self.bias, padding)


class DenseConv2d(nn.Conv2d):
    """A fully connected layer in disguise, as in timm's VGG. Torch would repack it on each call."""

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[2:] != self.kernel_size:
            return super().forward(input)
        values, weight = (t.permute(0, 2, 3, 1).flatten(1) for t in (input, self.weight))
        return functional.linear(values, weight, self.bias)[..., None, None]


def convolve_grey(layer: nn.Conv2d, grey: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """`layer((grey - mean) / std)` for one channel that stands for three, at a third of the work.

    The sides of `grey` are multiples of the layer's stride.
    """
    weight, centre = layer.weight / std, mean.mean()
    bias = (weight * (centre - mean)).sum(dim=(1, 2, 3)) + (0 if layer.bias is None else layer.bias)
    kernel = weight.sum(dim=1)[..., None].permute(0, 3, 1, 2)  # channels last, and so the result
    result = functional.conv2d(grey - centre, kernel, bias, layer.stride, layer.padding)
    # Padding stands for the mean colour, which is no grey. The cells that see it are done again.
    for axis in (2, 3):
        size, stride = layer.kernel_size[axis - 2], layer.stride[axis - 2]
        cells = min(math.ceil(int(layer.padding[axis - 2]) / stride), result.shape[axis])
        pixels = min((cells + math.ceil(size / stride)) * stride, grey.shape[axis])
        for last in (0, 1) if cells else ():
            exact = layer((grey.narrow(axis, -last * pixels, pixels) - mean) / std)
            result.narrow(axis, -last * cells, cells).copy_(
                exact.narrow(axis, -last * cells, cells)
            )
    return result


def accelerate(network: nn.Module) -> None:
    """Switch over every convolution that gains; its weights stay as they are."""
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and min(layer.in_channels, layer.out_channels) >= _LEAST_CHANNELS
        ):
            form = layer.kernel_size, layer.stride, layer.dilation, layer.groups, layer.padding_mode
            plain_sum = layer.padding == (0, 0) and layer.groups == 1
            if form == ((3, 3), (1, 1), (1, 1), 1, "zeros") and layer.padding in ((0, 0), (1, 1)):
                layer.__class__ = WideConv2d
            elif layer.weight.numel() > _DENSE_WEIGHTS and plain_sum:
                layer.__class__ = DenseConv2d


def decelerate[Module: nn.Module](network: Module) -> Module:
    """Back to torch's own convolutions, for export."""
    for layer in network.modules():
        if isinstance(layer, WideConv2d | DenseConv2d):
            layer.__class__ = nn.Conv2d  # type: ignore[assignment]
    return network
