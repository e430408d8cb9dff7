"""What the importer knows of a PyTorch tensor."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
import torch

from gradatim import _C

Function = TypeVar("Function", bound=Callable[..., Any])

DTYPES: dict[torch.dtype, _C.DType] = {
    torch.bool: _C.DType.bool,
    torch.uint8: _C.DType.u8,
    torch.int32: _C.DType.i32,
    torch.int64: _C.DType.i64,
    torch.float16: _C.DType.f16,
    torch.bfloat16: _C.DType.bf16,
    torch.float32: _C.DType.f32,
    torch.float64: _C.DType.f64,
}
TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}
HUGE_BYTES = 4 << 20
CACHE_LINE = 64
SETTINGS = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.memory_format)


class Unsupported(_C.Error):
    """Something that PyTorch can run, and Gradatim cannot."""

    # The unsupported feature alone, without the source location.
    lack: str | None = None


class Declined(Unsupported):
    """A rule does not cover these arguments, though a decomposition may."""


@dataclass(frozen=True)
class Type:
    dtype: _C.DType
    shape: list[int]

    @staticmethod
    def of(tensor: torch.Tensor) -> "Type":
        if tensor.dtype not in DTYPES:
            raise Unsupported(f"the dtype {tensor.dtype}")
        if tensor.device.type != "cpu":
            raise Unsupported(f"the device {tensor.device}")
        if not has_storage(tensor) or tensor.is_nested or tensor.is_neg():
            raise Unsupported("a sparse, nested, transformed or lazily negated tensor")
        return Type(DTYPES[tensor.dtype], list(tensor.shape))

    def empty(self) -> torch.Tensor:
        return torch.empty(self.shape, dtype=TORCH_DTYPES[self.dtype], device="cpu")

    def empty_on_huge_pages(self) -> torch.Tensor:
        """By NumPy, which asks for huge pages. Small pages cost more to map than to fill."""
        dtype = TORCH_DTYPES[self.dtype]
        size = math.prod(self.shape) * dtype.itemsize
        if size < HUGE_BYTES:
            return self.empty()
        memory = np.empty(size + CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % CACHE_LINE
        return torch.from_numpy(memory[start : start + size]).view(dtype).view(self.shape)


def is_floating(dtype: _C.DType) -> bool:
    return bool(TORCH_DTYPES[dtype].is_floating_point)


def working_dtype(dtype: _C.DType) -> _C.DType:
    """The floating-point dtype to compute in."""
    return dtype if dtype == _C.DType.f64 else _C.DType.f32


def memory_order(tensor: torch.Tensor) -> list[int] | None:
    """The axes from the outermost in memory to the innermost. None unless it is dense."""
    if tensor.is_contiguous():
        return list(range(tensor.dim()))
    order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
    step = 1
    for axis in reversed(order):
        if tensor.shape[axis] != 1 and tensor.stride(axis) != step:
            return None
        step *= tensor.shape[axis]
    return order


def has_storage(tensor: torch.Tensor) -> bool:
    return bool(tensor.layout == torch.strided and torch._C._has_storage(tensor))


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def signature_of(leaf: Any) -> Any:
    """Equal for values that are captured alike. Of an opaque object it has only the type."""
    if isinstance(leaf, torch.Tensor):
        strides = leaf.stride() if leaf.layout == torch.strided else None
        return type(leaf), leaf.shape, strides, leaf.dtype, leaf.device, leaf.requires_grad
    # Compare floats as text, so that NaN equals itself and 0.0 differs from -0.0.
    return type(leaf), repr(leaf) if isinstance(leaf, (*SETTINGS, torch.Size, slice)) else None


def modes() -> tuple[Any, ...]:
    """The settings of this thread that decide which ops a function runs."""
    casts_to = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
    return torch.is_grad_enabled(), casts_to, torch.get_default_dtype()


def untraced(function: Function) -> Function:
    """Keeps Dynamo out of a function that a compiled one may call, as through `backward()`."""
    return cast("Function", torch.compiler.disable(function))


def autocast_as(earlier: tuple[Any, ...]) -> torch.autocast:
    """Autocast as it was when `modes` gave `earlier`, but with no cache to leave a tensor in."""
    _, casts_to, _ = earlier
    return torch.autocast("cpu", casts_to, enabled=casts_to is not None, cache_enabled=False)
