"""Reductions, and other ops along an axis."""

import math
from collections.abc import Callable
from typing import Any

from gradatim import _C
from gradatim._C import Tensor, where
from gradatim._torch.rules.table import cast, flat, rule, widened, with_axis, with_extent
from gradatim._torch.types import Type, is_floating

Dims = int | list[int] | None
F64 = _C.DType.f64


def axes_of(x: Tensor, dims: Dims) -> list[int]:
    """No axes at all stands for all of them."""
    if x.rank == 0 or dims is None or dims == []:
        return list(range(x.rank))
    return sorted(dim % x.rank for dim in ([dims] if isinstance(dims, int) else dims))


def register(names: str, reduce: Callable[[Tensor, list[int]], Tensor]) -> None:
    @rule(names)
    def reduction(out: Type, x: Tensor, dims: Dims = None, *_: Any, **__: Any) -> Tensor:
        return reduce(cast(x, out.dtype), axes_of(x, dims))


def product(x: Tensor, axes: list[int]) -> Tensor:
    """By halves, which unlike exp and log has the right gradient at zeros."""
    for axis in axes:
        while (extent := x.shape[axis]) != 1:
            half = max((extent + 1) // 2, 1)
            x = _C.pad(x, axis, 0, 2 * half - extent, 1)
            x = _C.slice(x, axis, 0, half, 1) * _C.slice(x, axis, half, 2 * half, 1)
    return x


register("sum", _C.sum)
register("mean", _C.mean)
register("prod", product)
register("logsumexp", _C.logsumexp)
register("amax max.default", _C.amax)
register("amin min.default", _C.amin)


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


@rule("var_mean.correction")
def var_mean(
    out: Type, x: Tensor, dims: Dims = None, *, correction: float | None = None, **_: Any
) -> tuple[Tensor, Tensor]:
    x, axes = widened(x, out), axes_of(x, dims)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    mean = _C.mean(x, axes)
    centered = x - mean
    return _C.sum(centered * centered, axes) / float(max(count, 0)), mean


@rule("var.correction")
def var(*arguments: Any, **options: Any) -> Tensor:
    return var_mean(*arguments, **options)[0]


def root(x: Tensor, degree: float = 2) -> Tensor:
    """With a slope of 0 at 0, as PyTorch's norms and deviations have."""
    safe = where(_C.eq(x, 0), 1, x)
    return where(_C.eq(x, 0), 0, _C.sqrt(safe) if degree == 2 else _C.pow(safe, 1 / degree))


@rule("std_mean.correction")
def std_mean(out: Type, *arguments: Any, **options: Any) -> tuple[Tensor, Tensor]:
    # In f64, as in PyTorch: the variance may be out of range where its root is not.
    variance, mean = var_mean(Type(F64, out.shape), *arguments, **options)
    return root(variance), mean


@rule("std.correction")
def std(*arguments: Any, **options: Any) -> Tensor:
    return std_mean(*arguments, **options)[0]


@rule("linalg_vector_norm")
def norm(out: Type, x: Tensor, order: float = 2, dims: Dims = None, *_: Any, **__: Any) -> Tensor:
    x, axes = widened(x, out), axes_of(x, dims)
    if order != 0 and all(x.shape[axis] == 1 for axis in axes):
        return _C.abs(x)
    if order == 2:
        return root(_C.sum(x * x, axes))
    if order == 0:
        return _C.sum(_C.ne(x, 0), axes)
    if math.isinf(order):
        return (_C.amax if order > 0 else _C.amin)(_C.abs(x), axes)
    if order == 1:
        return _C.sum(_C.abs(x), axes)
    if order < 0:
        sizes = where(_C.eq(x, 0), 1, _C.abs(x))
        return where(
            _C.any(_C.eq(x, 0), axes), 0, _C.pow(_C.sum(_C.pow(sizes, order), axes), 1 / order)
        )
    return root(_C.sum(root(_C.abs(x), 1 / order), axes), order)


def register_along(names: str, op: Callable[[Tensor, int], Tensor]) -> None:
    rule(names)(lambda out, x, dim, *_, **__: op(with_axis(cast(x, out.dtype)), dim))


def cumprod(x: Tensor, axis: int) -> Tensor:
    """By doubling, for the same reason as `product`."""
    # A product of some neighbours may be out of range in f32 though no result is.
    x = cast(x, F64) if is_floating(x.dtype) else x
    extent, distance = x.shape[axis], 1
    while distance < extent:
        ones = _C.full(with_extent(x.shape, axis, distance), 1, x.dtype)
        x = x * _C.concat([ones, _C.slice(x, axis, 0, extent - distance, 1)], axis)
        distance *= 2
    return x


register_along("cumsum", _C.cumsum)
register_along("cumprod", cumprod)
register_along("_softmax", _C.softmax)
register_along("_log_softmax", _C.log_softmax)


@rule("_safe_softmax")
def safe_softmax(out: Type, x: Tensor, dim: int, *_: Any) -> Tensor:
    x = with_axis(cast(x, out.dtype))
    is_masked = _C.all(_C.eq(x, -math.inf), [dim])
    return where(is_masked, 0, _C.softmax(where(is_masked, 0, x), dim))
