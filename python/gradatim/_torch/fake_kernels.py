"""The types and strides of an op's results, at a fraction of the cost of PyTorch's fake tensors.

A view's own kernel needs no data. Other common ops go by the *pattern* of their operands: which
extents are equal, and how the axes lie in memory. PyTorch is asked once for each pattern, and its
answer serves the other layers, and the same layer at another length.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import (
    FakeTensor,
    FakeTensorMode,
    in_kernel_invocation_manager,
)

from gradatim._torch.types import CPU, SETTINGS, storage_of

Arguments = tuple[Any, ...]
Options = dict[str, Any]
# Each distinct extent, with its number. PyTorch treats 0 and 1 apart, so those are always there.
Extents = dict[int, int]

MAX_PATTERNS = 4096
META = torch.device("meta")
LITERALS = frozenset({*SETTINGS, torch.layout})


class NoPattern(Exception):
    """The arguments are of a kind that a pattern does not cover."""


def numbers_of(shape: Iterable[int], extents: Extents) -> tuple[int, ...]:
    return (*[extents.setdefault(extent, len(extents)) for extent in shape],)


def joined_extent(extents: Extents, parts: list[Tensor], dim: int = 0) -> Any:
    return numbers_of([sum(x.shape[dim] for x in parts if -x.dim() <= dim < x.dim())], extents)


def normalized_extents(extents: Extents, x: Tensor, shape: list[int], *_: Any) -> Any:
    return numbers_of(shape, extents)


def attention_kernel(_: Extents, q: Tensor, k: Tensor, v: Tensor, *__: Any) -> Any:
    """What else decides which kernel PyTorch takes on a CPU, and whether the heads form groups."""
    if q.fake_device != CPU:
        raise NoPattern
    heads = [x.shape[-3:-2] for x in (q, k, v)]
    return *heads, torch._C._get_flash_sdp_enabled(), torch._C._get_math_sdp_enabled()


# Beside the pointwise ops, those that only compare extents for equality, and give a result with
# some of the same. Each has a function for the rest of its pattern, if there is more.
BY_PATTERN: dict[str, Callable[..., Any] | None] = {
    **dict.fromkeys(["linear", "matmul", "mm", "bmm", "embedding", "cross_entropy_loss"]),
    **dict.fromkeys(["sum", "mean", "softmax", "log_softmax", "dropout", "_to_copy"]),
    **dict.fromkeys(["layer_norm", "rms_norm"], normalized_extents),
    "cat": joined_extent,
    "scaled_dot_product_attention": attention_kernel,
}


class Outcome(NamedTuple):
    """A dense result."""

    dtype: torch.dtype
    device: torch.device
    # The numbers of its extents.
    extents: tuple[int, ...]
    # Its axes, from the innermost in memory.
    order: tuple[int, ...]


OUTCOMES: dict[Any, Outcome] = {}


@functools.lru_cache(MAX_PATTERNS)
def layout_of(shape: torch.Size, strides: tuple[int, ...]) -> str:
    """For each axis, how many others lie inside it, and which of those it follows with no gap."""
    axes = list(zip(shape, strides, strict=True))
    inner = [stride for extent, stride in axes if extent > 1 and stride]
    # PyTorch orders overlapping axes by their extents.
    if len(set(inner)) < len(inner):
        raise NoPattern
    ends = [0, 1, *(extent * stride for extent, stride in axes)]
    return repr([(sum(s < own for s in strides), [own == end for end in ends]) for own in strides])


def pattern_of(value: Any, extents: Extents) -> Any:
    kind = type(value)
    if kind is FakeTensor:
        shape = value.shape
        layout = layout_of(shape, value.stride())
        return value.dtype, value.fake_device, layout, numbers_of(shape, extents)
    if kind is list or kind is tuple:
        return (*[pattern_of(part, extents) for part in value],)
    if kind in LITERALS:
        return kind, value
    raise NoPattern


def dense_strides(shape: list[int], order: tuple[int, ...]) -> list[int]:
    strides, step = [0] * len(shape), 1
    for axis in order:
        strides[axis] = step
        step *= shape[axis] or 1
    return strides


def outcome_of(result: Any, extents: Extents, args: Arguments) -> Outcome | None:
    if type(result) is not FakeTensor or not all(extent in extents for extent in result.shape):
        return None
    if any(storage_of(x) == storage_of(result) for x in args if isinstance(x, Tensor)):
        return None
    shape, strides = list(result.shape), list(result.stride())
    order = tuple(sorted(range(len(shape)), key=lambda axis: (strides[axis], shape[axis] > 1)))
    if dense_strides(shape, order) != strides or result.storage_offset():
        return None
    return Outcome(result.dtype, result.fake_device, numbers_of(shape, extents), order)


class FakeKernels:
    def __init__(self) -> None:
        self.mode = FakeTensorMode()
        # By device, the attributes that a new fake tensor has.
        self._attributes: dict[torch.device, dict[str, Any]] = {}

    def blank(
        self, shape: Any, strides: Any | None, dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            if strides is None:
                return self._wrap(torch.empty(shape, dtype=dtype, device=META), device)
            meta = torch.empty_strided(shape, strides, dtype=dtype, device=META)
            return self._wrap(meta, device)

    def _wrap(self, meta: Tensor, device: torch.device) -> Tensor:
        """As the constructor of `FakeTensor` does, without its checks."""
        attributes = self._attributes.get(device)
        if attributes is None:
            first = FakeTensor(self.mode, meta, device)
            self._attributes[device] = dict(vars(first))
            return first
        fake = Tensor._make_subclass(
            FakeTensor, meta, False, dispatch_device=True, device_for_backend_keys=device
        )
        torch._C._set_warn_deprecated_on_mutable_data_ptr(fake)
        vars(fake).update(attributes)
        return fake

    def call(self, op: Any, args: Arguments, kwargs: Options) -> Any:
        """What `op` gives under PyTorch's fake mode, with autocast off."""
        return way_of(op)(self, op, args, kwargs)

    def ask_pytorch(self, op: Any, args: Arguments, kwargs: Options) -> Any:
        with self.mode:
            return op(*args, **kwargs)

    def _view(self, op: Any, args: Arguments, kwargs: Options) -> Tensor:
        if type(args[0]) is not FakeTensor:
            return self.ask_pytorch(op, args, kwargs)
        with in_kernel_invocation_manager(self.mode):
            return self._wrap(op(*args, **kwargs), args[0].fake_device)

    def _by_pattern(self, op: Any, args: Arguments, kwargs: Options) -> Any:
        extents = {0: 0, 1: 1}
        try:
            pattern = pattern_of((*args, *kwargs, *kwargs.values()), extents)
            rest = BY_PATTERN.get(op._opname)
            key = op, torch.get_default_dtype(), pattern, rest and rest(extents, *args)
        except NoPattern:
            return self.ask_pytorch(op, args, kwargs)
        if known := OUTCOMES.get(key):
            by_number = list(extents)
            shape = [by_number[number] for number in known.extents]
            return self.blank(shape, dense_strides(shape, known.order), known.dtype, known.device)
        result = self.ask_pytorch(op, args, kwargs)
        if outcome := outcome_of(result, extents, args):
            if len(OUTCOMES) >= MAX_PATTERNS:
                OUTCOMES.clear()
            OUTCOMES[key] = outcome
        return result


@functools.cache
def way_of(op: Any) -> Callable[[FakeKernels, Any, Arguments, Options], Any]:
    results = [str(result.type) for result in op._schema.returns]
    if op.namespace != "aten" or op._schema.is_mutable or results != ["Tensor"]:
        return FakeKernels.ask_pytorch
    if op.is_view:
        return FakeKernels.ask_pytorch if op._can_decompose() else FakeKernels._view
    if torch.Tag.pointwise in op.tags or op._opname in BY_PATTERN:
        return FakeKernels._by_pattern
    return FakeKernels.ask_pytorch
