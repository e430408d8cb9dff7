"""Sorting and order statistics. Equal elements keep their order, wherever PyTorch promises one."""

import math

from gradatim import _C
from gradatim._C import Tensor, where
from gradatim._torch.rules.table import Operand, Rule, cast, flat, rule, with_axis
from gradatim._torch.types import Type, is_floating

I64 = _C.DType.i64
ROUNDINGS = {"lower": _C.floor, "higher": _C.ceil, "nearest": _C.round}
# Values, and where along the axis they came from.
Found = tuple[Tensor, Tensor]


def found_at(x: Tensor, dim: int, indices: Tensor) -> Found:
    return _C.gather(x, dim, indices), indices


@rule("sort.default sort.stable")
def sort(
    out: Type, x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> Found:
    x = with_axis(x)
    return found_at(x, dim, _C.argsort(x, dim, descending))


@rule("topk.default")
def topk(
    out: Type, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Found:
    return _C.topk(with_axis(x), k if x.rank > 0 else 1, dim, largest)


@rule("kthvalue.default")
def kthvalue(out: Type, x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Found:
    x = with_axis(x)
    _, smallest = _C.topk(x, k, dim, False)
    return found_at(x, dim, _C.slice(smallest, dim, k - 1, k, 1))


@rule("nanmedian.dim")
def nanmedian_along(out: Type, x: Tensor, dim: int, keepdim: bool = False) -> Found:
    """The lower of the two in the middle. NaNs sort last, so the numbers come first."""
    x = with_axis(x)
    numbers = _C.sum(~_C.isnan(x), [dim])
    middle = _C.floor_divide(where(numbers > 0, numbers, x.shape[dim]) - 1, 2)
    return found_at(x, dim, _C.gather(_C.argsort(x, dim, False), dim, middle))


@rule("median.dim")
def median_along(out: Type, x: Tensor, dim: int, keepdim: bool = False) -> Found:
    """A row that has a NaN gives its first one."""
    x = with_axis(x)
    _, middle = kthvalue(out, x, (x.shape[dim] + 1) // 2, dim)
    is_nan = _C.isnan(x)
    return found_at(x, dim, where(_C.any(is_nan, [dim]), _C.argmax(is_nan, dim), middle))


def shared_by_equals(value: Tensor, x: Tensor) -> Tensor:
    """`value`, with its gradient shared evenly by the elements of `x` that equal it."""
    if not is_floating(x.dtype):
        return value
    equals = _C.eq(x, value) | (_C.isnan(x) & _C.isnan(value))
    mean = _C.sum(where(equals, x, 0), [0]) / _C.sum(equals, [0])
    return _C.redirect_gradient(_C.stop_gradient(value), mean)


def register_median(name: str, along: Rule) -> None:
    @rule(f"{name}.default")
    def of_all(out: Type, x: Tensor) -> Tensor:
        x = flat(x)
        if x.shape == [0]:
            return _C.full([], math.nan, x.dtype)
        return shared_by_equals(along(out, x, 0)[0], x)


register_median("median", median_along)
register_median("nanmedian", nanmedian_along)


@rule("mode.default")
def mode(out: Type, x: Tensor, dim: int = -1, keepdim: bool = False) -> Found:
    """The smallest of the commonest values, and its last position."""
    x = with_axis(x)
    values, order = sort(out, x, dim)
    extent = x.shape[dim]
    differs = _C.ne(_C.slice(values, dim, 1, extent, 1), _C.slice(values, dim, 0, extent - 1, 1))
    runs = _C.cumsum(_C.pad(cast(differs, I64), dim, 1, 0, 0), dim)
    lengths = _C.scatter_add(_C.full(x.shape, 0, I64), dim, runs, _C.full(x.shape, 1, I64))
    last = _C.gather(_C.cumsum(lengths, dim), dim, _C.argmax(lengths, dim)) - 1
    return found_at(x, dim, _C.gather(order, dim, last))


def quantiles(
    x: Tensor, q: Operand, dim: int | None, interpolation: str, *, skips_nans: bool
) -> Tensor:
    """They lie along the first axis."""
    x, dim = (flat(x), 0) if dim is None else (with_axis(x), dim % max(x.rank, 1))
    x = _C.permute(x, [dim, *(axis for axis in range(x.rank) if axis != dim)])
    levels = flat(cast(q, x.dtype))
    _C.check((levels >= 0) & (levels <= 1), "quantile takes q from 0 to 1")
    levels = _C.reshape(levels, levels.shape + [1] * (x.rank - 1))

    last = x.shape[0] - 1
    numbers = _C.sum(~_C.isnan(x), [0])
    ranks = levels * _C.maximum(numbers - 1, 0)
    if not skips_nans:
        ranks = where(numbers > last, ranks, last)
    ordered, _ = found_at(x, 0, _C.argsort(x, 0, False))

    def at(places: Tensor) -> Tensor:
        return _C.gather(ordered, 0, _C.minimum(_C.maximum(cast(places, I64), 0), last))

    if interpolation in ROUNDINGS:
        return at(ROUNDINGS[interpolation](ranks))
    below, above = at(_C.floor(ranks)), at(_C.ceil(ranks))
    weight = ranks - _C.floor(ranks) if interpolation == "linear" else cast(0.5, x.dtype)
    # As `lerp` does, from the nearer end.
    gap = above - below
    return where(weight < 0.5, below + weight * gap, above - (1 - weight) * gap)


def register_quantile(name: str, *, skips_nans: bool) -> None:
    @rule(name)
    def quantile(
        out: Type,
        x: Tensor,
        q: Operand,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Tensor:
        return quantiles(x, q, dim, interpolation, skips_nans=skips_nans)


register_quantile("quantile", skips_nans=False)
register_quantile("nanquantile", skips_nans=True)
