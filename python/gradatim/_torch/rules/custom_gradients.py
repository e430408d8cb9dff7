"""Ops whose gradient in PyTorch is not that of their formula, at the ends of their domains."""

import math
from collections.abc import Callable

from gradatim import _C
from gradatim._C import Tensor, where
from gradatim._torch.rules.table import MEAN, Operand, cast, reduced, rule, widened
from gradatim._torch.types import Type, is_floating


def with_derivatives(value: Tensor, *derivatives: tuple[Tensor, Tensor]) -> Tensor:
    """`value`, with these derivatives: each comes after the operand that it is for.

    They count as constants, so a second derivative is 0.
    """
    first, *rest = (x * _C.stop_gradient(derivative) for x, derivative in derivatives)
    # A step file keeps only this form, which is right for a first derivative.
    y = _C.redirect_gradient(value, _C.broadcast_to(sum(rest, first), value.shape))
    xs, slopes = (
        [_C.broadcast_to(x, y.shape) for x in part] for part in zip(*derivatives, strict=True)
    )
    return _C.with_derivatives(y, xs, slopes)


def piecewise(
    formula: Callable[..., Tensor],
    is_singular: Tensor,
    value: Operand,
    *derivatives: tuple[Tensor, Operand],
) -> Tensor:
    """`formula` of the operands, but at singular points `value`, with these derivatives.

    Elsewhere it has the formula's derivatives, of any order.
    """
    # Neither branch may have an infinite derivative where the other is chosen.
    regular = formula(*(where(is_singular, 0.5, x) for x, _ in derivatives))
    singular = with_derivatives(
        _C.broadcast_to(cast(value, regular.dtype), regular.shape),
        *((x, where(is_singular, cast(slope, x.dtype), 0)) for x, slope in derivatives),
    )
    return where(is_singular, singular, regular)


def times_log(x: Tensor, y: Tensor, log: Callable[[Tensor], Tensor], argument: Tensor) -> Tensor:
    """x times `log` of y, which is the logarithm of `argument`, which is y or 1 + y."""
    return piecewise(
        lambda x, y: x * log(y),
        (argument <= 0) | _C.eq(argument, math.inf),
        where(_C.eq(x, 0), 0, x * log(y)),
        (x, where(_C.eq(x, 0) & (argument <= 0), 0, log(y))),
        (y, x / argument),
    )


@rule("xlogy")
def xlogy(out: Type, a: Operand, b: Operand) -> Tensor:
    y = widened(b, out)
    return times_log(widened(a, out), y, _C.log, y)


@rule("special_xlog1py")
def xlog1py(out: Type, a: Operand, b: Operand) -> Tensor:
    y = widened(b, out)
    return times_log(widened(a, out), y, _C.log1p, 1 + y)


@rule("special_entr")
def entr(out: Type, a: Tensor) -> Tensor:
    x = widened(a, out)
    slope = where(x < 0, math.nan, math.inf)
    return piecewise(lambda x: -x * _C.log(x), x <= 0, where(x < 0, -math.inf, 0), (x, slope))


@rule("logit")
def logit(out: Type, a: Tensor, eps: float | None = None) -> Tensor:
    def formula(p: Tensor) -> Tensor:
        return _C.log(p / (1 - p))

    x, low = widened(a, out), eps or 0
    p = x if eps is None else where(x < low, low, where(x > 1 - low, 1 - low, x))
    is_outside = (x < low) | (x > 1 - low)
    slope = where(is_outside, math.nan if eps is None else 0, 1 / (x * (1 - x)))
    return piecewise(formula, is_outside | (x <= 0) | (x >= 1), formula(p), (x, slope))


def at_pole(order: int, x: Tensor) -> Operand:
    """PyTorch's polygamma of an integer that is not positive."""
    if order == 0:
        return where(_C.eq(x, 0), -1 / x, math.nan)
    if order == 1:
        # Finite but for 0, since the angle is rounded.
        return _C.pow(math.pi / _C.sin(math.pi * x), 2)
    return math.inf if order % 2 else -math.inf


@rule("polygamma")
def polygamma(out: Type, order: int, a: Tensor) -> Tensor:
    x = widened(a, out)
    is_pole = (x <= 0) & _C.eq(x, _C.floor(x))
    return piecewise(
        lambda x: _C.polygamma(order, x), is_pole, at_pole(order, x), (x, at_pole(order + 1, x))
    )


@rule("digamma")
def digamma(out: Type, x: Tensor) -> Tensor:
    return polygamma(out, 0, x)


@rule("special_i1")
def i1(out: Type, a: Tensor) -> Tensor:
    """PyTorch's derivative is a difference, which is NaN once both terms overflow."""
    x = widened(a, out)
    value = _C.i1(x)
    return piecewise(_C.i1, ~_C.isfinite(value), value, (x, math.nan))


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
    losses = piecewise(
        lambda p, target: (target - 1) * _C.log1p(-p) - target * _C.log(p),
        p * (1 - p) < 1e-12,
        (target - 1) * _C.maximum(_C.log1p(-p), -100) - target * _C.maximum(_C.log(p), -100),
        (p, (p - target) * 1e12),
        (target, _C.log1p(-p) - _C.log(p)),
    )
    return reduced(losses * weight if weight else losses, reduction)
