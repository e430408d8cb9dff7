"""Pointwise ops. Where a function has a kink, the gradient there is PyTorch's."""

import math
import operator
from collections.abc import Callable
from typing import Any

from gradatim import _C
from gradatim._C import Tensor, where
from gradatim._torch.rules.table import MEAN, Number, Operand, cast, reduced, rule, widened
from gradatim._torch.types import Type, is_floating

BOOL = _C.DType.bool


def trunc(x: Tensor) -> Tensor:
    return where(x < 0, _C.ceil(x), _C.floor(x))


def signbit(x: Tensor) -> Tensor:
    """The sign of a NaN is unspecified, and counts as positive."""
    return (x < 0) | (1 / x < 0) if is_floating(x.dtype) else x < 0


def log_sigmoid(x: Tensor) -> Tensor:
    return where(x < 0, x, 0) - _C.log1p(_C.exp(where(x < 0, x, -x)))


def hardsigmoid(x: Tensor) -> Tensor:
    return where(x <= -3, 0, where(x >= 3, 1, x / 6 + 0.5))


def sinc(x: Tensor) -> Tensor:
    angle = math.pi * where(_C.eq(x, 0), 1, x)
    return where(_C.eq(x, 0), 1, _C.sin(angle) / angle)


FLOATING: dict[str, Callable[[Tensor], Tensor]] = {
    "sqrt": _C.sqrt,
    "rsqrt": _C.rsqrt,
    "exp": _C.exp,
    "expm1": _C.expm1,
    "log": _C.log,
    "log1p": _C.log1p,
    "sin": _C.sin,
    "cos": _C.cos,
    "tanh": _C.tanh,
    "erf": _C.erf,
    "sigmoid": _C.sigmoid,
    "silu": _C.silu,
    "tan": _C.tan,
    "asin": _C.asin,
    "acos": _C.acos,
    "atan": _C.atan,
    "sinh": _C.sinh,
    "cosh": _C.cosh,
    "asinh": _C.asinh,
    "acosh": _C.acosh,
    "atanh": _C.atanh,
    "lgamma": _C.lgamma,
    "erfc": _C.erfc,
    "erfinv": _C.erfinv,
    "special_erfcx": _C.erfcx,
    "special_log_ndtr": _C.log_ndtr,
    "special_ndtri": _C.ndtri,
    "i0 special_modified_bessel_i0": _C.i0,
    "special_i0e": _C.i0e,
    "special_i1e": _C.i1e,
    "angle": lambda x: where(_C.isnan(x), x, cast(x < 0, x.dtype) * math.pi),
    "sinc": sinc,
    "log_sigmoid": log_sigmoid,
    "hardsigmoid": hardsigmoid,
    "hardswish": lambda x: x * hardsigmoid(x),
    "mish": lambda x: x * _C.tanh(_C.softplus(x)),
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: _C.pow(2.0, x),
    "log2": lambda x: _C.log(x) / math.log(2),
    "log10": lambda x: _C.log(x) / math.log(10),
}
ROUNDING: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": _C.floor,
    "ceil": _C.ceil,
    "round.default": _C.round,
    "trunc": trunc,
}
PLAIN: dict[str, Callable[..., Tensor]] = {
    "neg": operator.neg,
    "abs": _C.abs,
    "relu": _C.relu,
    "signbit": signbit,
    "isnan": _C.isnan,
    "isinf": lambda x: ~(_C.isfinite(x) | _C.isnan(x)),
    "isfinite": _C.isfinite,
    "eq": _C.eq,
    "ne": _C.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "bitwise_not": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "logical_not": lambda x: ~cast(x, BOOL),
    "logical_and": lambda a, b: cast(a, BOOL) & cast(b, BOOL),
    "logical_or": lambda a, b: cast(a, BOOL) | cast(b, BOOL),
    "logical_xor": lambda a, b: cast(a, BOOL) ^ cast(b, BOOL),
    "where.self": where,
    "maximum": _C.maximum,
    "minimum": _C.minimum,
    "fmax": lambda a, b: where((a >= b) | _C.isnan(b), a, b),
    "fmin": lambda a, b: where((a <= b) | _C.isnan(b), a, b),
    "floor_divide": _C.floor_divide,
    "masked_fill": lambda x, mask, value: where(mask, cast(value, x.dtype), x),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "threshold": lambda x, limit, value: where(x <= limit, cast(value, x.dtype), x),
    "hardtanh": lambda x, low=-1, high=1: where(x <= low, low, where(x >= high, high, x)),
    "_prelu_kernel": lambda x, slope: where(x > 0, x, x * slope),
}

for name, function in FLOATING.items():
    rule(name)(lambda out, x, f=function: f(widened(x, out)))
for name, function in ROUNDING.items():
    rule(name)(lambda out, x, f=function: f(x) if is_floating(x.dtype) else x)
for name, function in PLAIN.items():
    rule(name)(lambda out, *arguments, f=function: f(*arguments))


@rule("_to_copy clone lift_fresh_copy")
def converted(out: Type, x: Tensor, **_: Any) -> Tensor:
    # A float that is out of range wraps around as a byte, where ours would saturate.
    return cast(x, _C.DType.i64) if out.dtype == _C.DType.u8 and is_floating(x.dtype) else x


@rule("copy")
def copy(out: Type, _: Tensor, source: Operand, *__: Any) -> Tensor:
    return cast(source, out.dtype)


@rule("sign sgn")
def sign(out: Type, x: Tensor) -> Tensor:
    return x if x.dtype == BOOL else where(_C.isnan(x), 0, _C.sign(x))


def as_tensor(a: Operand, out: Type) -> Tensor:
    return a if isinstance(a, Tensor) else cast(a, out.dtype)


@rule("add")
def add(out: Type, a: Operand, b: Operand, alpha: Number = 1) -> Tensor:
    if out.dtype == BOOL:
        return cast(a, BOOL) | (cast(b, BOOL) & bool(alpha))
    return as_tensor(a, out) + (b if alpha == 1 else cast(b, out.dtype) * alpha)


@rule("sub")
def sub(out: Type, a: Operand, b: Operand, alpha: Number = 1) -> Tensor:
    return as_tensor(a, out) - (b if alpha == 1 else cast(b, out.dtype) * alpha)


@rule("rsub")
def rsub(out: Type, a: Operand, b: Operand, alpha: Number = 1) -> Tensor:
    return sub(out, b, a, alpha)


@rule("mul")
def mul(out: Type, a: Operand, b: Operand) -> Tensor:
    return cast(a, BOOL) & cast(b, BOOL) if out.dtype == BOOL else as_tensor(a, out) * b


@rule("div")
def div(out: Type, a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return _C.floor_divide(a, b)
    if is_floating(out.dtype):
        quotient = widened(a, out) / widened(b, out)
        return quotient if rounding_mode is None else trunc(quotient)
    return _C.floor_divide(as_tensor(a, out) - fmod(out, a, b), b)


@rule("fmod")
def fmod(out: Type, a: Operand, b: Operand) -> Tensor:
    x, y = cast(a, out.dtype), cast(b, out.dtype)
    size = _C.remainder(where(x < 0, -x, x), _C.abs(y))
    return where(x < 0, -size, size)


@rule("pow")
def power(out: Type, base: Operand, exponent: Operand) -> Tensor:
    return _C.pow(as_tensor(base, out), exponent)


@rule("hypot")
def hypot(out: Type, a: Tensor, b: Tensor) -> Tensor:
    return _C.hypot(widened(a, out), widened(b, out))


@rule("atan2")
def atan2(out: Type, y: Tensor, x: Tensor) -> Tensor:
    return _C.atan2(widened(y, out), widened(x, out))


@rule("copysign")
def copysign(out: Type, a: Tensor, b: Operand) -> Tensor:
    size = _C.abs(widened(a, out))
    return where(signbit(widened(b, out)), -size, size)


@rule("clamp clamp_min")
def clamp(out: Type, x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    x = cast(x, out.dtype)
    for bound, passes in ((low, operator.lt), (high, operator.gt)):
        if bound is not None:
            limit = cast(bound, out.dtype)
            x = where(passes(x, limit) | _C.isnan(limit), limit, x)
    return x


@rule("clamp_max")
def clamp_max(out: Type, x: Tensor, high: Operand) -> Tensor:
    return clamp(out, x, None, high)


@rule("gelu")
def gelu(out: Type, x: Tensor, *, approximate: str = "none") -> Tensor:
    return _C.gelu_tanh(x) if approximate == "tanh" else _C.gelu(x)


# These keep what they do not select from overflowing, or its gradient would be NaN.


@rule("elu")
def elu(out: Type, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    x = widened(x, out)
    negative = where(x > 0, 0, x) * input_scale
    # The gradient of expm1 adds 1 to its result, which cancels far below 0.
    tail = _C.redirect_gradient(_C.expm1(negative), _C.exp(negative))
    return where(x > 0, x, alpha * tail) * scale


@rule("celu")
def celu(out: Type, x: Tensor, alpha: float = 1) -> Tensor:
    return elu(out, x, alpha, 1, 1 / alpha)


@rule("softplus")
def softplus(out: Type, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = x * beta
    is_linear = scaled > threshold
    return where(is_linear, x, _C.log1p(_C.exp(where(is_linear, 0, scaled))) / beta)


@rule("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    out: Type,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    positive_weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    """As two terms of one sign, where PyTorch's decomposition cancels for a confident logit."""
    x, target = widened(logits, out), widened(target, out)
    tail = _C.log1p(_C.exp(where(x < 0, x, -x)))
    share = target * positive_weight if positive_weight else target
    losses = (1 - target) * (where(x < 0, 0, x) + tail) + share * (where(x < 0, -x, 0) + tail)
    return reduced(losses * weight if weight else losses, reduction)
