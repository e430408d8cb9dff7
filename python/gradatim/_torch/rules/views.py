"""Views, joins and padding, and the way back from a view to what it views."""

from collections.abc import Callable
from typing import Any

from gradatim import _C
from gradatim._C import Tensor
from gradatim._torch.rules.table import (
    Number,
    cast,
    conform,
    flat,
    inverse,
    positions,
    rule,
    with_extent,
)
from gradatim._torch.types import Type

RESHAPES = "view.default _unsafe_view _reshape_alias squeeze unsqueeze alias"


@rule(RESHAPES)
def reshape(out: Type, x: Tensor, *_: Any) -> Tensor:
    return x if x.shape == out.shape else _C.reshape(x, out.shape)


@rule("detach")
def detach(out: Type, x: Tensor) -> Tensor:
    return _C.stop_gradient(x)


@rule("expand")
def expand(out: Type, x: Tensor, *_: Any, **__: Any) -> Tensor:
    return _C.broadcast_to(x, out.shape)


@rule("permute")
def permute(out: Type, x: Tensor, dims: list[int]) -> Tensor:
    return _C.permute(x, dims)


@rule("transpose.int t")
def transpose(out: Type, x: Tensor, a: int = 0, b: int = -1) -> Tensor:
    order = list(range(x.rank))
    if order:
        order[a], order[b] = order[b], order[a]
    return _C.permute(x, order)


@rule("slice.Tensor")
def sliced(
    out: Type,
    x: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    taken = range(x.shape[dim])[start:end:step]
    if len(taken) == x.shape[dim]:
        return x
    return _C.slice(x, dim, taken.start, max(taken.start, taken.stop), step)


@rule("select.int")
def select(out: Type, x: Tensor, dim: int, index: int) -> Tensor:
    index %= x.shape[dim]
    return _C.reshape(_C.slice(x, dim, index, index + 1, 1), out.shape)


def replace_range(x: Tensor, dim: int, start: int, part: Tensor) -> Tensor:
    after = _C.slice(x, dim, start + part.shape[dim], x.shape[dim], 1)
    return _C.concat([_C.slice(x, dim, 0, start, 1), part, after], dim)


@rule("slice_scatter")
def slice_scatter(
    out: Type,
    x: Tensor,
    part: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    extent, part = x.shape[dim], cast(part, x.dtype)
    taken = range(extent)[start:end:step]
    if not taken:
        return x
    if step == 1 or len(taken) == 1:
        return replace_range(x, dim, taken.start, part)
    # In rows of `step` elements, the slice is a part of one column.
    dim, rows = dim % x.rank, -(-extent // step)
    first, column = divmod(taken.start, step)
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    padded = _C.pad(x, dim, 0, rows * step - extent, 0)
    grid = _C.reshape(padded, [*before, rows, step, *after])
    part = _C.reshape(part, [*before, len(taken), 1, *after])
    part = replace_range(_C.slice(grid, dim + 1, column, column + 1, 1), dim, first, part)
    grid = replace_range(grid, dim + 1, column, part)
    return _C.slice(_C.reshape(grid, padded.shape), dim, 0, extent, 1)


@rule("select_scatter")
def select_scatter(out: Type, x: Tensor, part: Tensor, dim: int, index: int) -> Tensor:
    index %= x.shape[dim]
    return slice_scatter(
        out, x, _C.reshape(part, with_extent(x.shape, dim, 1)), dim, index, index + 1
    )


def unpermute(out: Type, x: Tensor, part: Tensor, dims: list[int]) -> Tensor:
    return _C.permute(part, inverse([dim % x.rank for dim in dims]))


# By a view's rule: the new whole, from the old, the part's new value and the view's arguments.
INVERSES: dict[Callable[..., Tensor], Callable[..., Tensor]] = {
    reshape: lambda out, x, part, *_: conform(part, out),
    detach: lambda out, x, part: part,
    transpose: lambda out, x, part, *dims: transpose(out, part, *dims),
    permute: unpermute,
    sliced: slice_scatter,
    select: select_scatter,
}


def strided(out: Type, memory: Tensor, strides: list[int], offset: int) -> Tensor:
    """As `as_strided`, on elements in the order in which they lie."""
    index = _C.full(out.shape, offset, _C.DType.i64)
    for axis, stride in enumerate(strides):
        index = index + positions(out.shape, axis) * stride
    return _C.take(flat(memory), index, 0)


@rule("cat")
def cat(out: Type, parts: list[Tensor], dim: int = 0) -> Tensor:
    # A part of shape [0] goes with any other.
    return _C.concat([cast(part, out.dtype) for part in parts if part.rank == len(out.shape)], dim)


@rule("stack")
def stack(out: Type, parts: list[Tensor], dim: int = 0) -> Tensor:
    return cat(out, [_C.reshape(part, with_extent(out.shape, dim, 1)) for part in parts], dim)


@rule("flip")
def flip(out: Type, x: Tensor, dims: list[int]) -> Tensor:
    for dim in dims if x.rank > 0 else []:
        x = _C.flip(x, dim)
    return x


@rule("constant_pad_nd")
def pad(out: Type, x: Tensor, widths: list[int], value: Number = 0) -> Tensor:
    for pair, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis, start = -1 - pair, max(-before, 0)
        x = _C.pad(x, axis, max(before, 0), max(after, 0), value)
        x = _C.slice(x, axis, start, start + out.shape[axis], 1)
    return x
