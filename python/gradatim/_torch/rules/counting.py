"""Ops that find values in a table, or count them."""

import math

from gradatim import _C
from gradatim._C import Tensor, where
from gradatim._torch.rules.table import Number, Operand, cast, flat, rule
from gradatim._torch.types import Type, is_floating, working_dtype

# Up to so many, comparing with each entry is faster than a search.
FEW_ENTRIES = 64


def beside(x: Operand, other: Tensor) -> Tensor:
    """As a tensor that compares with `other` as `x` does."""
    if isinstance(x, Tensor):
        return x
    if is_floating(other.dtype):
        return cast(x, other.dtype)
    return cast(x, _C.DType.f32 if isinstance(x, float) else _C.DType.i64)


@rule("searchsorted")
def searchsorted(
    out: Type,
    table: Tensor,
    values: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    if sorter is not None:
        table = _C.gather(table, -1, sorter)
    return _C.searchsorted(table, beside(values, table), right or side == "right")


@rule("bucketize")
def bucketize(out: Type, values: Operand, boundaries: Tensor, **options: bool) -> Tensor:
    return searchsorted(out, boundaries, values, right=options.get("right", False))


@rule("isin")
def isin(
    out: Type, x: Operand, among: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    if not (isinstance(x, Tensor) and isinstance(among, Tensor)):
        is_equal = _C.eq(x, among)
        found = _C.any(flat(is_equal), [0]) if isinstance(among, Tensor) else is_equal
    elif (count := math.prod(among.shape)) <= FEW_ENTRIES:
        found = _C.any(_C.eq(_C.reshape(x, [*x.shape, 1]), flat(among)), [-1])
    else:
        table = _C.take(flat(among), _C.argsort(flat(among), 0, False), 0)
        # NaN sorts last, and would mislead the search.
        keys = where(_C.isnan(table), math.inf, table) if is_floating(table.dtype) else table
        found = _C.eq(_C.take(table, _C.minimum(_C.searchsorted(keys, x, False), count - 1), 0), x)
    return ~found if invert else found


@rule("repeat_interleave.Tensor")
def repeat_interleave(out: Type, repeats: Tensor, *, output_size: int) -> Tensor:
    """Each position of `repeats`, as many times as that says."""
    _C.check(repeats >= 0, "the repeats must not be negative")
    _C.check(_C.eq(_C.sum(repeats, [0]), output_size), "the repeats must add up to output_size")
    # Without the last end, not even a wrong size leads to an index out of range.
    ends = _C.slice(_C.cumsum(repeats, 0), 0, 0, -1, 1)
    return _C.searchsorted(ends, _C.arange(output_size), True)


@rule("histc")
def histc(out: Type, x: Tensor, bins: int = 100, low: Number = 0, high: Number = 0) -> Tensor:
    dtype = working_dtype(x.dtype) if is_floating(x.dtype) else _C.DType.f64
    first, last = cast(low, dtype), cast(high, dtype)
    if low == high and math.prod(x.shape) > 0:
        first, last = (cast(extreme(flat(x), [0]), dtype) for extreme in (_C.amin, _C.amax))
    margin = cast(_C.eq(first, last), dtype)
    return _C.histogram(x, bins, first - margin, last + margin)
