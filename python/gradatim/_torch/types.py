"""What the importer knows of a PyTorch tensor."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch

from gradatim import _C
from gradatim._torch import cuda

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
CPU = torch.device("cpu")
HUGE_BYTES = 4 << 20
CACHE_LINE = 64
SETTINGS = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.memory_format)


class Unsupported(_C.Error):
    """Something that PyTorch can run, and Gradatim cannot."""

    # The unsupported feature alone, without the source location.
    lack: str | None = None


class Declined(Unsupported):
    """A rule does not cover these arguments, though a decomposition may."""


class Type(NamedTuple):
    dtype: _C.DType
    shape: list[int]
    device: torch.device = CPU

    @staticmethod
    def of(tensor: torch.Tensor) -> "Type":
        dtype, device = DTYPES.get(tensor.dtype), tensor.device
        if dtype is None:
            raise Unsupported(f"the dtype {tensor.dtype}")
        if device != CPU and device.type not in ("cpu", cuda.DEVICE_TYPE):
            raise Unsupported(f"the device {device}")
        if not has_storage(tensor) or tensor.is_nested or tensor.is_neg():
            raise Unsupported("a sparse, nested, transformed or lazily negated tensor")
        return Type(dtype, list(tensor.shape), device)

    def empty(self) -> torch.Tensor:
        return torch.empty(self.shape, dtype=TORCH_DTYPES[self.dtype], device=self.device)

    def empty_on_huge_pages(self) -> torch.Tensor:
        """By NumPy, which asks for huge pages. Small pages cost more to map than to fill."""
        dtype = TORCH_DTYPES[self.dtype]
        size = math.prod(self.shape) * dtype.itemsize
        if size < HUGE_BYTES or self.device != CPU:
            return self.empty()
        memory = np.empty(size + CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % CACHE_LINE
        return torch.from_numpy(memory[start : start + size]).view(dtype).view(self.shape)


def device_among(devices: Iterable[torch.device]) -> torch.device:
    """Where a program over tensors on these devices runs: on their GPU, if they have one."""
    gpus = set(devices) - {CPU}
    if len(gpus) > 1:
        names = " and ".join(sorted(map(str, gpus)))
        raise Unsupported(f"a way to use {names} in one program; keep the model on one GPU")
    return gpus.pop() if gpus else CPU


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


class Modes(NamedTuple):
    """The settings that decide which ops a function runs."""

    is_grad_enabled: bool
    # For each type of device, the dtype that autocast gives, if it is on.
    casts_to: tuple[tuple[str, torch.dtype | None], ...]
    default_dtype: torch.dtype
    allows_tf32: tuple[bool, bool]


def allows_tf32() -> tuple[bool, bool]:
    """In a GPU's products, and in its convolutions.

    Each of PyTorch's ways to say so shows here, while reading `allow_tf32` may raise an error.
    """
    precision = torch._C._get_fp32_precision_getter
    return precision("cuda", "matmul") == "tf32", precision("cuda", "conv") == "tf32"


def modes() -> Modes:
    casts_to = tuple(
        (kind, torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None)
        for kind in ("cpu", cuda.DEVICE_TYPE)
    )
    return Modes(torch.is_grad_enabled(), casts_to, torch.get_default_dtype(), allows_tf32())


def untraced(function: Function) -> Function:
    """Keeps Dynamo out of a function that a compiled one may call, as through `backward()`."""
    return cast("Function", torch.compiler.disable(function))


@contextmanager
def autocast_as(earlier: Modes) -> Iterator[None]:
    """Autocast as it was when `modes` gave `earlier`, but with no cache to leave a tensor in."""
    with ExitStack() as stack:
        for kind, dtype in earlier.casts_to:
            if dtype is not None or torch.is_autocast_enabled(kind):
                stack.enter_context(
                    torch.autocast(kind, dtype, enabled=dtype is not None, cache_enabled=False)
                )
        yield
