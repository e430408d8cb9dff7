"""Ops that read or write at indices. An index out of range is an error when the step runs."""

from collections.abc import Callable
from math import prod
from typing import Any

from gradatim import _C
from gradatim._C import Tensor, where
from gradatim._torch.rules.table import (
    Operand,
    cast,
    flat,
    inverse,
    positions,
    rule,
    unbroadcast,
    with_axis,
    with_extent,
)
from gradatim._torch.types import Declined, Type, is_floating

I64 = _C.DType.i64
MASKS = (_C.DType.bool, _C.DType.u8)
# As `scatter_add`: from a tensor, an axis, indices and updates to the new tensor.
Write = Callable[[Tensor, int, Tensor, Tensor], Tensor]


def corner(x: Tensor, shape: list[int], but: int | None = None) -> Tensor:
    """The first `shape` elements on each axis but one."""
    for axis, extent in enumerate(shape):
        if axis != but and x.shape[axis] != extent:
            x = _C.slice(x, axis, 0, extent, 1)
    return x


def overwrite(x: Tensor, axis: int, index: Tensor, updates: Tensor) -> Tensor:
    """`scatter_add`, but each update replaces the element.

    Of several for one place the last wins.
    """
    if prod(index.shape) == 0:
        return x
    # Axes along which the indices only broadcast need no copy of this work.
    zeros = _C.full(with_extent(index.shape, axis, x.shape[axis]), 0, I64)
    order = _C.broadcast_to(positions(index.shape, axis), index.shape)

    def totals(values: Tensor) -> Tensor:
        return _C.scatter_add(zeros, axis, index, cast(values, I64))

    # Find the last update of each element bit by bit, from the highest bit down.
    wins = _C.full(index.shape, True, _C.DType.bool)
    for bit in reversed(range((index.shape[axis] - 1).bit_length())):
        has_bit = wins & _C.ne(order & (1 << bit), 0)
        wins = has_bit | (wins & _C.eq(_C.gather(totals(has_bit), axis, index), 0))

    # A gather would make a whole tensor for each write of a loop, and fusion keep them all.
    # Adding -0 changes no float, not even the sign of a zero.
    nothing, dtype = (-0.0, x.dtype) if is_floating(x.dtype) else (0, I64)
    cleared, updates = where(totals(wins) > 0, nothing, cast(x, dtype)), cast(updates, dtype)
    result = _C.scatter_add(cleared, axis, index, where(wins, updates, nothing))
    if not is_floating(x.dtype):
        return cast(result, x.dtype)
    # In PyTorch, updates that were overwritten get the gradient too.
    return _C.redirect_gradient(result, _C.scatter_add(cleared, axis, index, updates))


@rule("embedding")
def embedding(
    out: Type,
    weight: Tensor,
    index: Tensor,
    padding: int = -1,
    by_frequency: bool = False,
    sparse: bool = False,
) -> Tensor:
    if sparse:
        raise Declined("sparse gradients")
    rows = _C.take(weight, index, 0)
    if by_frequency:
        counts = _C.take(_C.bincount(index, weight.shape[0]), index, 0)
        rows = _C.redirect_gradient(rows, rows / _C.reshape(counts, [*index.shape, 1]))
    if padding < 0:
        return rows
    is_padding = _C.reshape(_C.eq(index, padding), [*index.shape, 1])
    return where(is_padding, _C.stop_gradient(rows), rows)


@rule("index_select")
def index_select(out: Type, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return _C.take(with_axis(x), flat(index), dim)


@rule("take")
def take(out: Type, x: Tensor, index: Tensor) -> Tensor:
    return _C.take(flat(x), where(index < 0, index + prod(x.shape), index), 0)


@rule("gather")
def gather(out: Type, x: Tensor, dim: int, index: Tensor, **_: Any) -> Tensor:
    if prod(out.shape) == 0:
        return _C.slice(flat(x), 0, 0, 0, 1)
    x, index = with_axis(x), with_axis(index)
    return _C.gather(corner(x, index.shape, but=dim % x.rank), dim, index)


def scattered(write: Write, x: Tensor, dim: int, index: Tensor, source: Operand) -> Tensor:
    """By the rules of PyTorch's scatters, whose index may be smaller than their other operands."""
    if prod(index.shape) == 0:
        return x
    x, index, updates = with_axis(x), with_axis(index), cast(source, x.dtype)
    dim %= x.rank
    updates = (
        corner(updates, index.shape) if updates.rank else _C.broadcast_to(updates, index.shape)
    )
    part = write(corner(x, index.shape, but=dim), dim, unbroadcast(index, but=dim), updates)
    for axis in range(x.rank):
        if part.shape[axis] != x.shape[axis]:
            rest = corner(x, part.shape, but=axis)
            part = _C.concat([part, _C.slice(rest, axis, part.shape[axis], x.shape[axis], 1)], axis)
    return part


@rule("scatter.src scatter.value")
def scatter(out: Type, x: Tensor, dim: int, index: Tensor, source: Operand) -> Tensor:
    return scattered(overwrite, x, dim, index, source)


@rule("scatter_add")
def scatter_add(out: Type, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scattered(_C.scatter_add, x, dim, index, source)


@rule("index_fill")
def index_fill(out: Type, x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Unlike in a scatter, a place that is named twice counts once for the value's gradient."""
    x, index = with_axis(x), flat(index)
    extent = x.shape[dim]
    is_filled = _C.bincount(where(index < 0, index + extent, index), extent) > 0
    return where(
        _C.reshape(is_filled, with_extent([1] * x.rank, dim, extent)), cast(value, x.dtype), x
    )


@rule("masked_scatter")
def masked_scatter(out: Type, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    if prod(out.shape) == 0:
        return x
    # A mask that repeats along the last axes, as one for image tokens does, chooses whole rows.
    mask = _C.before_broadcast(mask)
    shape = [1] * (len(out.shape) - mask.rank) + mask.shape
    outer = max((axis + 1 for axis, extent in enumerate(shape) if extent != 1), default=0)
    row, places = out.shape[outer:], out.shape[:outer]
    chosen = flat(_C.broadcast_to(_C.reshape(mask, shape[:outer]), places))
    count = prod(source.shape) // prod(row)
    _C.check(_C.sum(chosen, [0]) <= count, "masked_scatter has fewer values than the mask chooses")
    if count == 0:
        return x
    rows = _C.reshape(_C.slice(flat(source), 0, 0, count * prod(row), 1), [count, *row])
    ranks = _C.minimum(_C.maximum(_C.cumsum(chosen, 0), 1), count) - 1
    values = _C.take(rows, _C.reshape(ranks, places), 0)
    return where(_C.reshape(chosen, places + shape[outer:]), values, x)


class Indexed:
    """`x[indices]` as a choice of rows from a table, whose first axis is all the indexed ones."""

    def __init__(self, x: Tensor, indices: list[Tensor | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype in MASKS for index in given.values()):
            raise Declined("a mask whose count decides a shape")
        self.order = [*given, *(axis for axis in range(x.rank) if axis not in given)]
        self.moved = _C.permute(x, self.order)
        extents, self.rest = self.moved.shape[: len(given)], self.moved.shape[len(given) :]
        self.table = _C.reshape(self.moved, [prod(extents), *self.rest])

        self.rows = _C.full([], 0, I64)
        is_inside = _C.full([], True, _C.DType.bool)
        for index, extent in zip(given.values(), extents, strict=True):
            index = cast(index, I64)
            is_inside = is_inside & (index >= -extent) & (index < extent)
            self.rows = self.rows * extent + where(index < 0, index + extent, index)
        _C.check(is_inside, "an index is out of range")

        # As in NumPy, the indices' axes go first unless the indexed axes are neighbours.
        before = min(given) if max(given) - min(given) < len(given) else 0
        count = self.rows.rank
        self.result_order = [
            *range(count, count + before),
            *range(count),
            *range(count + before, count + len(self.rest)),
        ]


@rule("index.Tensor _unsafe_index")
def index(out: Type, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    at = Indexed(x, indices)
    return _C.permute(_C.take(at.table, at.rows, 0), at.result_order)


@rule("index_put _unsafe_index_put")
def index_put(
    out: Type, x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    values = cast(values, x.dtype)
    at = Indexed(x, indices)
    shape, count = at.rows.shape + at.rest, prod(at.rows.shape)
    values = _C.reshape(values, values.shape[max(values.rank - len(shape), 0) :])
    values = _C.broadcast_to(values, [shape[axis] for axis in at.result_order])
    updates = _C.reshape(_C.permute(values, inverse(at.result_order)), [count, *at.rest])
    rows = _C.reshape(at.rows, [count] + [1] * len(at.rest))
    table = (_C.scatter_add if accumulate else overwrite)(at.table, 0, rows, updates)
    return _C.permute(_C.reshape(table, at.moved.shape), inverse(at.order))
