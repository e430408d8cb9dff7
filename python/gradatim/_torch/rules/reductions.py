"""Reductions, and other ops along an axis."""

import math
from collections.abc import Callable
from typing import Any

from gradatim import _C
from gradatim._C import Tensor, where
from gradatim._torch.rules.table import cast, flat, rule, widened, with_axis
from gradatim._torch.types import Type

Dims = int | list[int] | None
F64 = _C.DType.f64
# How `cdist` finds Euclidean distances. By default it uses a product for more than so many rows.
BY_PRODUCT, BY_DIFFERENCES = 1, 2
FEW_ROWS = 25


def axes_of(x: Tensor, dims: Dims) -> list[int]:
    """No axes at all stands for all of them."""
    if x.rank == 0 or dims is None or dims == []:
        return list(range(x.rank))
    return sorted(dim % x.rank for dim in ([dims] if isinstance(dims, int) else dims))


def register(names: str, reduce: Callable[[Tensor, list[int]], Tensor]) -> None:
    @rule(names)
    def reduction(out: Type, x: Tensor, dims: Dims = None, *_: Any, **__: Any) -> Tensor:
        return reduce(cast(x, out.dtype), axes_of(x, dims))


register("sum", _C.sum)
register("mean", _C.mean)
register("prod", _C.prod)
register("logsumexp", _C.logsumexp)
register("amax max.default", _C.amax)
register("amin min.default", _C.amin)


@rule("count_nonzero")
def count_nonzero(out: Type, x: Tensor, dims: Dims = None) -> Tensor:
    return _C.count_nonzero(x, axes_of(x, dims))


@rule("any")
def any_of(out: Type, x: Tensor, dims: Dims = None, *_: Any) -> Tensor:
    return _C.any(cast(x, _C.DType.bool), [] if dims == [] else axes_of(x, dims))


@rule("all")
def all_of(out: Type, x: Tensor, dims: Dims = None, *_: Any) -> Tensor:
    return ~any_of(out, ~cast(x, _C.DType.bool), dims)


def register_extreme(name: str, find: Callable[[Tensor, int], Tensor]) -> None:
    @rule(f"arg{name}")
    def position(out: Type, x: Tensor, dim: int | None = None, *_: Any) -> Tensor:
        return find(flat(x), 0) if dim is None else find(with_axis(x), dim)

    @rule(f"{name}.dim")
    def with_position(out: Type, x: Tensor, dim: int, *_: Any) -> tuple[Tensor, Tensor]:
        found = position(out, x, dim)
        return _C.gather(with_axis(x), dim, found), found


register_extreme("max", _C.argmax)
register_extreme("min", _C.argmin)


def squares_about(x: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """Squared deviations, and a term of value zero to take from their mean for the variance.

    The variance is flat in the mean, so its gradient needs no sum over `x` for that. The term
    restores the higher derivatives.
    """
    fixed = _C.stop_gradient(mean)
    centered, drift = x - fixed, mean - fixed
    return centered * centered, drift * drift


@rule("var_mean.correction")
def var_mean(
    out: Type, x: Tensor, dims: Dims = None, *, correction: float | None = None, **_: Any
) -> tuple[Tensor, Tensor]:
    x, axes = widened(x, out), axes_of(x, dims)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    mean = _C.mean(x, axes)
    squares, drift = squares_about(x, mean)
    total = _C.sum(squares, axes) - drift * float(math.prod(x.shape[axis] for axis in axes))
    return total / float(max(count, 0)), mean


@rule("var.correction")
def var(*arguments: Any, **options: Any) -> Tensor:
    return var_mean(*arguments, **options)[0]


@rule("std_mean.correction")
def std_mean(out: Type, *arguments: Any, **options: Any) -> tuple[Tensor, Tensor]:
    # In f64, as in PyTorch: the variance may be out of range where its root is not.
    variance, mean = var_mean(Type(F64, out.shape), *arguments, **options)
    # The slope at 0 is 0, as in PyTorch.
    is_zero = _C.eq(variance, 0)
    return where(is_zero, 0, _C.sqrt(where(is_zero, 1, variance))), mean


@rule("std.correction")
def std(*arguments: Any, **options: Any) -> Tensor:
    return std_mean(*arguments, **options)[0]


@rule("linalg_vector_norm")
def norm(out: Type, x: Tensor, order: float = 2, dims: Dims = None, *_: Any, **__: Any) -> Tensor:
    x, axes = widened(x, out), axes_of(x, dims)
    if order != 0 and all(x.shape[axis] == 1 for axis in axes):
        return _C.abs(x)
    return _C.vector_norm(x, order, axes)


@rule("cdist _cdist_forward")
def cdist(out: Type, a: Tensor, b: Tensor, p: float = 2, mode: int | None = None) -> Tensor:
    has_many_rows = max(a.shape[-2], b.shape[-2]) > FEW_ROWS
    if p == 2 and mode != BY_DIFFERENCES and (mode == BY_PRODUCT or has_many_rows):
        return _C.cdist_by_product(a, b)
    return _C.cdist(a, b, p)


@rule("pdist _pdist_forward")
def pdist(out: Type, x: Tensor, p: float = 2) -> Tensor:
    """The distances above the diagonal, row by row."""
    count, pairs = x.shape[0], _C.arange(out.shape[0])
    rows = _C.arange(count)
    row_ends = _C.cumsum(count - 1 - rows, 0)
    row = _C.searchsorted(row_ends, pairs, True)
    skipped = _C.floor_divide((row + 1) * (row + 2), 2)
    return _C.take(flat(_C.cdist(x, x, p)), pairs + skipped, 0)


def register_along(names: str, op: Callable[[Tensor, int], Any]) -> None:
    rule(names)(lambda out, x, dim, *_, **__: op(with_axis(cast(x, out.dtype)), dim))


register_along("cumsum", _C.cumsum)
register_along("cumprod", _C.cumprod)
register_along("cummax", _C.cummax)
register_along("cummin", _C.cummin)
register_along("logcumsumexp", _C.logcumsumexp)
register_along("_softmax", _C.softmax)
register_along("_log_softmax", _C.log_softmax)


@rule("_safe_softmax")
def safe_softmax(out: Type, x: Tensor, dim: int, *_: Any) -> Tensor:
    x = with_axis(cast(x, out.dtype))
    is_masked = _C.all(_C.eq(x, -math.inf), [dim])
    return where(is_masked, 0, _C.softmax(where(is_masked, 0, x), dim))
