"""The fastest hardware present, and the number type that suits it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

_forced: ContextVar[str] = ContextVar("precision", default="")

# Else CUDA rounds float32 convolutions to 10 bits, and one seed can train different networks.
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.deterministic = True


def device() -> torch.device:
    return torch.device(os.environ.get("NAPARI_FCDD_DEVICE") or _best_device())


def uses_bf16() -> bool:
    """Bfloat16 pays only where the hardware has instructions for it."""
    return _chosen() == "bf16" if _chosen() else _has_bf16(device().type)


def uses_int8() -> bool:
    """Products of 8-bit integers pay from AVX2 on."""
    return not _chosen() and device().type == "cpu" and _has_int8()


def fast_precision(wanted: bool = True) -> torch.autocast:
    """A context in which products run in the fastest number type. Never for a final score."""
    return torch.autocast(device().type, torch.bfloat16, enabled=wanted and uses_bf16())


@contextmanager
def in_float32() -> Iterator[None]:
    token = _forced.set("float32")
    try:
        yield
    finally:
        _forced.reset(token)


def own_seed() -> AbstractContextManager[None]:
    """A context that leaves the caller's random numbers as they were."""
    here = device()
    return torch.random.fork_rng([here] if here.type == "cuda" else [])


def as_batch(pixels: NDArray[np.float32], channels: int = 3) -> torch.Tensor:
    """(H, W, C) to channels-last (1, channels, H, W) on the device."""
    tensor = torch.from_numpy(pixels).to(device())
    return tensor.expand(-1, -1, channels).contiguous()[None].permute(0, 3, 1, 2)


def _chosen() -> str:
    return _forced.get() or os.environ.get("NAPARI_FCDD_PRECISION", "")


@cache
def _has_int8() -> bool:
    able = torch.cpu.get_capabilities().get("avx2")
    return bool(able) and hasattr(torch.ops.onednn, "qconv_pointwise")


@cache
def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


@cache
def _has_bf16(kind: str) -> bool:
    if kind == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    able = torch.cpu.get_capabilities()
    return kind == "cpu" and bool(able.get("avx512_bf16") or able.get("amx_bf16"))
