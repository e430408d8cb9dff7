"""Ops whose gradient in PyTorch is not that of their formula, at the ends of their domains."""

import math

from gradatim import _C
from gradatim._C import Tensor, where
from gradatim._torch.rules.table import MEAN, Operand, cast, reduced, rule, widened
from gradatim._torch.types import Type, is_floating


def with_derivatives(value: Tensor, *derivatives: tuple[Tensor, Tensor]) -> Tensor:
    """`value`, with these derivatives: each comes after the operand that it is for."""
    first, *rest = (x * _C.stop_gradient(derivative) for x, derivative in derivatives)
    # A step file keeps only this form, which is right for a first derivative.
    y = _C.redirect_gradient(value, _C.broadcast_to(sum(rest, first), value.shape))
    xs, slopes = (
        [_C.broadcast_to(x, y.shape) for x in part] for part in zip(*derivatives, strict=True)
    )
    return _C.with_derivatives(y, xs, slopes)


def times_log(x: Tensor, y: Tensor, log: Tensor, argument: Tensor) -> Tensor:
    """x times `log`, which is that of `argument`, which is y or 1 + y."""
    value = where(_C.eq(x, 0) & ~_C.isnan(y), 0, x * log)
    return with_derivatives(
        value, (x, where(_C.eq(x, 0) & (argument <= 0), 0, log)), (y, x / argument)
    )


@rule("xlogy")
def xlogy(out: Type, a: Operand, b: Operand) -> Tensor:
    y = widened(b, out)
    return times_log(widened(a, out), y, _C.log(y), y)


@rule("special_xlog1py")
def xlog1py(out: Type, a: Operand, b: Operand) -> Tensor:
    y = widened(b, out)
    return times_log(widened(a, out), y, _C.log1p(y), 1 + y)


@rule("special_entr")
def entr(out: Type, a: Tensor) -> Tensor:
    x = widened(a, out)
    value = where(x < 0, -math.inf, where(_C.eq(x, 0), 0, -x * _C.log(x)))
    return with_derivatives(value, (x, -1 - _C.log(x)))


@rule("logit")
def logit(out: Type, a: Tensor, eps: float | None = None) -> Tensor:
    x, low = widened(a, out), eps or 0
    p = x if eps is None else where(x < low, low, where(x > 1 - low, 1 - low, x))
    derivative = where((x < low) | (x > 1 - low), math.nan if eps is None else 0, 1 / (x * (1 - x)))
    return with_derivatives(_C.log(p / (1 - p)), (x, derivative))


def polygamma_with_poles(order: int, x: Tensor) -> Tensor:
    """With PyTorch's values at the integers that are not positive."""
    at_pole: Operand = math.inf if order % 2 else -math.inf
    if order == 1:
        # Finite but for 0, since the angle is rounded.
        at_pole = _C.stop_gradient(_C.pow(math.pi / _C.sin(math.pi * x), 2))
    value = _C.polygamma(order, x)
    return where((x <= 0) & _C.eq(x, _C.floor(x)), at_pole, value) if order > 0 else value


@rule("polygamma")
def polygamma(out: Type, order: int, a: Tensor) -> Tensor:
    x = widened(a, out)
    return with_derivatives(polygamma_with_poles(order, x), (x, polygamma_with_poles(order + 1, x)))


@rule("digamma")
def digamma(out: Type, x: Tensor) -> Tensor:
    return polygamma(out, 0, x)


@rule("special_i1 special_modified_bessel_i1")
def i1(out: Type, a: Tensor) -> Tensor:
    x = widened(a, out)
    value, is_zero = _C.i1(x), _C.eq(x, 0)
    return with_derivatives(
        value, (x, where(is_zero, 0.5, _C.i0(x) - value / where(is_zero, 1, x)))
    )


@rule("remainder")
def remainder(out: Type, a: Operand, b: Operand) -> Tensor:
    if not is_floating(out.dtype):
        return _C.remainder(a, b)
    x, y = widened(a, out), widened(b, out)
    quotient = where(_C.eq(y, 0), x / y, _C.floor_divide(x, y))
    return with_derivatives(_C.remainder(x, y), (x, cast(1, x.dtype)), (y, -quotient))


@rule("binary_cross_entropy")
def binary_cross_entropy(
    out: Type, a: Tensor, b: Tensor, weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    p, target = widened(a, out), widened(b, out)
    _C.check((p >= 0) & (p <= 1), "the input of binary_cross_entropy must be from 0 to 1")
    value = (target - 1) * _C.maximum(_C.log1p(-p), -100) - target * _C.maximum(_C.log(p), -100)
    losses = with_derivatives(
        value,
        (p, (p - target) / _C.maximum(p * (1 - p), 1e-12)),
        (target, _C.log1p(-p) - _C.log(p)),
    )
    return reduced(losses * weight if weight else losses, reduction)
