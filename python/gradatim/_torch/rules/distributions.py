"""Samples of distributions that take a rejection method, and their gradients.

A graph cannot loop until a draw is accepted, so each element makes a fixed number of draws. Fewer
than one in 10^9 has them all rejected, and gets a value near the mode.
"""

from collections.abc import Callable

import torch

from gradatim import _C
from gradatim._C import Tensor, where
from gradatim._torch.rules.custom_gradients import with_derivatives
from gradatim._torch.rules.sources import refuse_generator
from gradatim._torch.rules.table import cast, rule
from gradatim._torch.types import TORCH_DTYPES, Type

F64 = _C.DType.f64
# At least 95% and 74% of these draws are accepted.
GAMMA_DRAWS, POISSON_DRAWS = 8, 16
# Below this rate, a Poisson sample exceeds that count less often than once in 10^12.
SMALL_RATE, LARGEST_SMALL_COUNT = 10, 40
# The quadrature's nodes are exp(u - exp(-u)), for so many evenly spaced u.
NODES, FIRST_NODE, NODE_SPACING = 28, -3, 0.25


def constant_f64(x: Tensor) -> Tensor:
    return cast(_C.stop_gradient(x), F64)


def first_accepted(draws: Tensor, is_accepted: Tensor, otherwise: Tensor) -> Tensor:
    first = _C.argmax(is_accepted, 0)
    return _C.reshape(_C.gather(where(is_accepted, draws, otherwise), 0, first), otherwise.shape)


def gamma_sample(concentration: Tensor) -> Tensor:
    """By Marsaglia and Tsang's method, in f64. Below 1 it scales down a sample for 1 more."""
    a = constant_f64(concentration)
    d, shape = where(a < 1, a + 1, a) - 1 / 3, [GAMMA_DRAWS, *a.shape]
    normal = cast(_C.randn(shape, F64 if concentration.dtype == F64 else _C.DType.f32), F64)
    cube = _C.pow(1 + normal / _C.sqrt(9 * d), 3)
    limit = normal * normal / 2 + d * (1 - cube + _C.log(where(cube > 0, cube, 0)))
    sample = first_accepted(d * cube, _C.log(_C.rand(shape, F64)) < limit, d)
    return where(a < 1, sample * _C.exp(_C.log1p(-_C.rand(a.shape, F64)) / a), sample)


def above_zero(x: Tensor, dtype: _C.DType) -> Tensor:
    return _C.maximum(x, torch.finfo(TORCH_DTYPES[dtype]).tiny)


def standard_gamma(concentration: Tensor, generator: torch.Generator | None = None) -> Tensor:
    refuse_generator(generator)
    sample = cast(above_zero(gamma_sample(concentration), concentration.dtype), concentration.dtype)
    return with_derivatives(sample, (concentration, gamma_derivative(concentration, sample)))


def dirichlet(concentration: Tensor, generator: torch.Generator | None = None) -> Tensor:
    refuse_generator(generator)
    dtype, parts = concentration.dtype, above_zero(gamma_sample(concentration), F64)
    below_one = 1 - torch.finfo(TORCH_DTYPES[dtype]).eps / 2
    return cast(_C.minimum(above_zero(parts / _C.sum(parts, [-1]), dtype), below_one), dtype)


def tail_integral(
    integrand: Callable[[Tensor], Tensor], score: Tensor, slope: Tensor, curvature: Tensor
) -> Tensor:
    """From 0 to the infinity that has the sign of `score`, by double exponential quadrature.

    The derivative of a sample is the integral of the score times the density over either tail,
    divided by the density at the sample. Over this tail the score keeps its sign, so nothing
    cancels. `slope` and `curvature`, those of the density's logarithm at 0, tell how fast it falls.
    """
    u = _C.reshape(cast(_C.arange(NODES), F64), [NODES] + [1] * score.rank)
    u = u * NODE_SPACING + FIRST_NODE
    width = 1 / (_C.abs(slope) + _C.sqrt(curvature))
    nodes = _C.exp(u - _C.exp(-u)) * where(score > 0, width, -width)
    terms = integrand(nodes) * nodes * (NODE_SPACING * (1 + _C.exp(-u)))
    return _C.reshape(_C.sum(terms, [0]), score.shape)


def gamma_derivative(concentration: Tensor, sample: Tensor) -> Tensor:
    """How a sample moves with the concentration, at a fixed quantile.

    The integral is over log(x), and for a concentration of 1 more, whose tails are short. The
    recurrence of the incomplete gamma function leads back from there.
    """
    a, x = constant_f64(concentration), constant_f64(sample)
    score = _C.log(x) - _C.digamma(a + 1)
    integral = tail_integral(
        lambda s: (score + s) * _C.exp((a + 1) * s - x * _C.expm1(s)), score, a + 1 - x, x
    )
    return cast(x / a * (x * integral - score), sample.dtype)


def dirichlet_derivative(sample: Tensor, concentration: Tensor, total: Tensor) -> Tensor:
    """The same for a beta sample, over 1 - x.

    The integral is over logit(x), with both concentrations raised by 1.
    """
    x, a = constant_f64(sample), constant_f64(concentration)
    b = _C.maximum(constant_f64(total) - a, 1e-8)
    c = a + b
    score = _C.log(x) - _C.digamma(a + 1) + _C.digamma(c + 2)

    def integrand(s: Tensor) -> Tensor:
        stretch = _C.log1p(x * _C.expm1(s))
        return (score + s - stretch) * _C.exp((a + 1) * s - (c + 2) * stretch)

    curvature = (c + 2) * x * (1 - x)
    integral = tail_integral(integrand, score, a + 1 - (c + 2) * x, curvature)
    lowered_score = score - 1 / (c + 1)
    for_own_b = x / b * ((c + 1) * (1 - x) * integral + lowered_score)
    return cast(x / a * (c * for_own_b - (lowered_score - 1 / c)), sample.dtype)


def small_poisson(rate: Tensor) -> Tensor:
    """By inverting the distribution function."""
    rest, probability = _C.rand(rate.shape, F64), _C.exp(-rate)
    count = cast(0, F64)
    for k in range(1, LARGEST_SMALL_COUNT + 1):
        rest = rest - probability
        count, probability = count + cast(rest >= 0, F64), probability * rate * (1 / k)
    return count


def large_poisson(rate: Tensor) -> Tensor:
    """By Hörmann's transformed rejection, with his constants."""
    shape = [POISSON_DRAWS, *rate.shape]
    b = 0.931 + 2.53 * _C.sqrt(rate)
    a, excess = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4)
    u = _C.rand(shape, F64) - 0.5
    margin = 0.5 - _C.abs(u)
    count = _C.floor((2 * a / margin + b) * u + rate + 0.43)
    height = _C.rand(shape, F64) * excess / (a / (margin * margin) + b)
    log_probability = count * _C.log(rate) - rate - _C.lgamma(count + 1)
    return first_accepted(count, (count >= 0) & (_C.log(height) <= log_probability), _C.floor(rate))


@rule("poisson")
def poisson(out: Type, rates: Tensor, generator: torch.Generator | None = None) -> Tensor:
    refuse_generator(generator)
    rate = constant_f64(rates)
    _C.check(rate >= 0, "the rate of a Poisson sample must not be negative")
    large = large_poisson(_C.maximum(rate, SMALL_RATE))
    return where(rate < SMALL_RATE, small_poisson(rate), large)
