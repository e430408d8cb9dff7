"""Ops that make a tensor. Their dtype, device and layout show in the result's type."""

from typing import Any

from gradatim import _C
from gradatim._C import Tensor
from gradatim._torch.rules.table import Number, Operand, cast, rule, widened
from gradatim._torch.types import Declined, Type, is_floating, working_dtype


@rule("empty empty_strided empty_permuted empty_like new_empty new_empty_strided")
@rule("zeros zeros_like new_zeros zero")
def zeros(out: Type, *_: Any, **__: Any) -> Tensor:
    return _C.full(out.shape, 0, out.dtype)


@rule("ones ones_like new_ones")
def ones(out: Type, *_: Any, **__: Any) -> Tensor:
    return _C.full(out.shape, 1, out.dtype)


@rule("full full_like new_full fill scalar_tensor")
def full(out: Type, *arguments: Any, **_: Any) -> Tensor:
    return cast(arguments[-1], out.dtype)


@rule("arange")
def arange(out: Type, *bounds: Number, **_: Any) -> Tensor:
    start = bounds[0] if len(bounds) > 1 else 0
    step = bounds[2] if len(bounds) > 2 else 1
    counts = _C.arange(out.shape[0])
    if is_floating(out.dtype):
        return cast(counts, _C.DType.f64) * step + start
    return counts * int(step) + int(start)


def refuse_generator(generator: object = None, **_: Any) -> None:
    if generator is not None:
        raise Declined("a generator of the caller's")


@rule("rand rand_like")
def rand(out: Type, *_: Any, **options: Any) -> Tensor:
    refuse_generator(**options)
    return _C.rand(out.shape, out.dtype)


@rule("randn randn_like")
def randn(out: Type, *_: Any, **options: Any) -> Tensor:
    refuse_generator(**options)
    return _C.randn(out.shape, out.dtype)


@rule("uniform")
def uniform(out: Type, _: Tensor, low: float = 0, high: float = 1, **options: Any) -> Tensor:
    return rand(out, **options) * (high - low) + low


@rule("normal_functional")
def normal(out: Type, _: Tensor, mean: float = 0, std: float = 1, **options: Any) -> Tensor:
    return randn(out, **options) * std + mean


@rule("exponential")
def exponential(out: Type, _: Tensor, rate: float = 1, **options: Any) -> Tensor:
    """From f64, or one in 2^24 would be 0, whose logarithm spoils a Gumbel-softmax."""
    refuse_generator(**options)
    return -_C.log1p(-_C.rand(out.shape, _C.DType.f64)) / rate


@rule("randperm")
def randperm(out: Type, count: int, **options: Any) -> Tensor:
    refuse_generator(**options)
    return _C.randperm(count)


@rule("multinomial")
def multinomial(
    out: Type, weights: Tensor, count: int, replacement: bool = False, **options: Any
) -> Tensor:
    refuse_generator(**options)
    return _C.multinomial(weights, count, replacement)


@rule("randint randint_like")
def randint(out: Type, *arguments: Any, **options: Any) -> Tensor:
    refuse_generator(**options)
    *_, low, high = [0, *(argument for argument in arguments if isinstance(argument, int))]
    return _C.randint(low, high, out.shape)


@rule("random.from random.to")
def random(out: Type, _: Tensor, *bounds: int | None, **options: Any) -> Tensor:
    if bounds[-1] is None:
        raise Declined("random integers with no upper bound")
    return randint(out, *bounds, **options)


@rule("bernoulli")
def bernoulli(out: Type, x: Tensor, p: Operand | None = None, **options: Any) -> Tensor:
    refuse_generator(**options)
    return _C.rand(out.shape, working_dtype(out.dtype)) < widened(x if p is None else p, out)


@rule("dropout")
def dropout(out: Type, x: Tensor, p: float, _: bool) -> Tensor:
    return _C.dropout(x, p)
