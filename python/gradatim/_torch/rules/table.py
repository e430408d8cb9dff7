"""The table of rules.

A rule gets the `Type` of its first result, and then the op's arguments with our tensors in place
of PyTorch's. What it returns is converted to the dtype that PyTorch gives, and reshaped or
broadcast to the shape, so no rule needs to drop an axis. PyTorch has checked the arguments.
"""

from collections.abc import Callable
from math import prod
from typing import Any, TypeVar

from gradatim import _C
from gradatim._C import Tensor
from gradatim._torch.types import Type, working_dtype

Rule = Callable[..., Any]
AnyRule = TypeVar("AnyRule", bound=Rule)
Number = bool | int | float
Operand = Tensor | Number

# How a loss is reduced.
NONE, MEAN, SUM = 0, 1, 2

# By "add" for all overloads, or "max.dim" for one.
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[AnyRule], AnyRule]:
    def register(function: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def cast(x: Operand, dtype: _C.DType) -> Tensor:
    if not isinstance(x, Tensor):
        return _C.full([], x, dtype)
    return x if x.dtype == dtype else _C.astype(x, dtype)


def widened(x: Operand, out: Type) -> Tensor:
    return cast(x, working_dtype(out.dtype))


def conform(x: Tensor, out: Type) -> Tensor:
    x = cast(x, out.dtype)
    if x.shape == out.shape:
        return x
    return (_C.reshape if prod(x.shape) == prod(out.shape) else _C.broadcast_to)(x, out.shape)


def reduced(losses: Tensor, reduction: int) -> Tensor:
    if reduction == NONE:
        return losses
    return (_C.mean if reduction == MEAN else _C.sum)(losses, list(range(losses.rank)))


def with_axis(x: Tensor) -> Tensor:
    """PyTorch lets a tensor of rank 0 have an axis 0."""
    return x if x.rank > 0 else _C.reshape(x, [1])


def flat(x: Tensor) -> Tensor:
    return _C.reshape(x, [prod(x.shape)])


def with_extent(shape: list[int], axis: int, extent: int) -> list[int]:
    shape = list(shape)
    shape[axis] = extent
    return shape


def positions(shape: list[int], axis: int) -> Tensor:
    """Each element's position along the axis, in a shape that broadcasts to `shape`."""
    return _C.reshape(_C.arange(shape[axis]), with_extent([1] * len(shape), axis, shape[axis]))


def unbroadcast(x: Tensor, but: int) -> Tensor:
    """`x` with an extent of 1 on each axis along which it only repeats itself, but one."""
    compact = _C.before_broadcast(x)
    return _C.broadcast_to(compact, with_extent(compact.shape, but, x.shape[but]))


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
