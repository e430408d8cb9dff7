"""Scatters that reduce the updates of each place, with no atomic operation."""

import operator
from collections.abc import Callable
from functools import partial

from gradatim import _C
from gradatim._C import Tensor, where
from gradatim._torch.rules.indexing import I64, scattered
from gradatim._torch.rules.table import Operand, cast, flat, rule, with_axis, with_extent
from gradatim._torch.types import Type, is_floating

Combine = Callable[[Tensor, Tensor], Tensor]
COMBINE: dict[str, Combine] = {"prod": operator.mul, "amax": _C.maximum, "amin": _C.minimum}


def combined(combine: Combine, axis: int, index: Tensor, updates: Tensor, counts: Tensor) -> Tensor:
    """For each place that has updates, all of them combined.

    Sorting makes them neighbours, and a running combination by doubling ends at the last.
    """
    order = _C.argsort(index, axis, False)
    index, updates = _C.gather(index, axis, order), _C.gather(updates, axis, order)
    extent, distance = index.shape[axis], 1
    while distance < extent:
        earlier, later = (axis, 0, extent - distance, 1), (axis, distance, extent, 1)
        is_same = _C.eq(_C.slice(index, *earlier), _C.slice(index, *later))
        own = _C.slice(updates, *later)
        # Another place's update stays out, or an infinite one would spoil the gradient.
        other = where(is_same, _C.slice(updates, *earlier), cast(1, own.dtype))
        rest = where(is_same, combine(other, own), own)
        updates = _C.concat([_C.slice(updates, axis, 0, distance, 1), rest], axis)
        distance *= 2
    return _C.gather(updates, axis, _C.maximum(_C.cumsum(counts, axis) - 1, 0))


def reduce_at(
    how: str, include_self: bool, x: Tensor, axis: int, index: Tensor, updates: Tensor
) -> Tensor:
    if index.shape[axis] == 0:
        return x
    no_counts = _C.full(with_extent(index.shape, axis, x.shape[axis]), 0, I64)
    counts = _C.scatter_add(no_counts, axis, index, _C.full(index.shape, 1, I64))
    own = x if include_self else where(counts > 0, cast(0, x.dtype), x)
    if how == "sum":
        return _C.scatter_add(own, axis, index, updates)
    if how == "mean":
        divide = operator.truediv if is_floating(x.dtype) else _C.floor_divide
        terms = _C.maximum(counts + int(include_self), 1)
        return divide(_C.scatter_add(own, axis, index, updates), terms)

    found = combined(COMBINE[how], axis, index, updates, counts)
    if include_self:
        found = COMBINE[how](x, where(counts > 0, found, cast(1, x.dtype)))
    result = where(counts > 0, found, x)
    if how == "prod" or not is_floating(x.dtype):
        return result
    # Ties share the gradient. In PyTorch `x` takes its share even if it is not included.
    x_wins = cast(_C.eq(x, result), x.dtype)
    update_wins = cast(_C.eq(updates, _C.gather(result, axis, index)), x.dtype)
    winners = _C.scatter_add(own * x_wins, axis, index, updates * update_wins)
    return _C.redirect_gradient(result, winners / _C.scatter_add(x_wins, axis, index, update_wins))


@rule("scatter_reduce")
def scatter_reduce(
    out: Type,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Operand,
    how: str,
    *,
    include_self: bool = True,
) -> Tensor:
    how = {"max": "amax", "min": "amin"}.get(how, how)
    return scattered(partial(reduce_at, how, include_self), x, dim, index, source)


@rule("scatter.reduce scatter.value_reduce")
def scatter(
    out: Type, x: Tensor, dim: int, index: Tensor, source: Operand, *, reduce: str
) -> Tensor:
    return scatter_reduce(out, x, dim, index, source, "sum" if reduce == "add" else "prod")


@rule("index_reduce")
def index_reduce(
    out: Type,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    how: str,
    *,
    include_self: bool = True,
) -> Tensor:
    x, index = with_axis(x), flat(index)
    index = _C.reshape(index, with_extent([1] * x.rank, dim, index.shape[0]))
    return reduce_at(how, include_self, x, dim % x.rank, index, with_axis(source))
