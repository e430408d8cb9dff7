"""How SGD, Adam and AdamW change one parameter. Parameters of one type share a pure body."""

import functools
import math
from abc import ABC, abstractmethod

import torch

from gradatim import _C
from gradatim._C import DType, Tensor
from gradatim._torch.rules.table import cast
from gradatim._torch.types import TORCH_DTYPES

F64 = DType.f64
Named = dict[str, Tensor]


def least_normal(dtype: DType) -> float:
    return float(torch.finfo(TORCH_DTYPES[dtype]).tiny)


def zero_below(x: Tensor, floor: Tensor | float) -> Tensor:
    """A moment that gets no gradient decays to a subnormal, where rounding holds it for ever.

    Many processors multiply those a hundred times more slowly, so moments go to 0 before that.
    """
    return _C.where(_C.abs(x) < floor, 0, x)


def flushed(moment: Tensor) -> Tensor:
    """With room for the product with a learning rate."""
    return zero_below(moment, least_normal(moment.dtype) * 2**23)


def narrowed(dtype: DType, **numbers: Tensor) -> Named:
    return {name: cast(number, dtype) for name, number in numbers.items()}


class UpdateRule(ABC):
    """`switches` are the group's settings that are neither off nor 0."""

    # Those of the optimizer's state that it changes.
    keys: tuple[str, ...]
    # Whether its factors must also say if the momentum `is_new`.
    damps = False

    def __init__(self, switches: frozenset[str]) -> None:
        self.switches = switches
        self._body = _C.Pure()

    @abstractmethod
    def factors(self, numbers: Named, dtype: DType) -> Named:
        """What all the gradients of that dtype need of a group's numbers, which are f64."""

    @abstractmethod
    def step(self, value: Tensor, gradient: Tensor, state: Named, factors: Named) -> Tensor:
        """Gives the next value, and puts the next state in `state`."""

    def __call__(
        self, value: Tensor, gradient: Tensor, state: Named, factors: Named
    ) -> tuple[Tensor, list[Tensor]]:
        """It computes in the gradient's dtype, and each result has its old one."""

        def body(given: list[Tensor]) -> list[Tensor]:
            value, gradient, *rest = given
            old = dict(zip(state, rest, strict=False))
            wide = {
                key: cast(x, F64 if key == "step" else gradient.dtype) for key, x in old.items()
            }
            moved = self.step(
                cast(value, gradient.dtype),
                -gradient if "maximize" in self.switches else gradient,
                wide,
                dict(zip(factors, rest[len(state) :], strict=True)),
            )
            return [cast(moved, value.dtype), *(cast(wide[key], x.dtype) for key, x in old.items())]

        moved, *new = self._body.call(body, [value, gradient, *state.values(), *factors.values()])
        return moved, new


class SgdRule(UpdateRule):
    def __init__(self, switches: frozenset[str]) -> None:
        super().__init__(switches)
        self.keys = ("momentum_buffer",) if "momentum" in switches else ()
        self.damps = {"momentum", "dampening"} <= switches

    def factors(self, numbers: Named, dtype: DType) -> Named:
        used = {
            name: numbers[name] for name in ("momentum", "weight_decay") if name in self.switches
        }
        damping = {"dampening": numbers["dampening"]} if self.damps else {}
        return narrowed(dtype, lr=numbers["lr"], **used) | damping

    def step(self, value: Tensor, gradient: Tensor, state: Named, factors: Named) -> Tensor:
        if "weight_decay" in self.switches:
            gradient = gradient + factors["weight_decay"] * value
        direction = damped = gradient
        if self.damps:
            # The momentum starts as the first gradient, undamped.
            share = _C.where(factors["is_new"], 1, 1 - factors["dampening"])
            damped = gradient * cast(share, gradient.dtype)
        if "momentum" in self.switches:
            direction = flushed(factors["momentum"] * state["momentum_buffer"] + damped)
            state["momentum_buffer"] = direction
            if "nesterov" in self.switches:
                direction = gradient + factors["momentum"] * direction
        return value - factors["lr"] * direction


class AdamRule(UpdateRule):
    def __init__(self, switches: frozenset[str]) -> None:
        super().__init__(switches)
        largest = ["max_exp_avg_sq"] if "amsgrad" in switches else []
        self.keys = ("step", "exp_avg", "exp_avg_sq", *largest)

    def factors(self, numbers: Named, dtype: DType) -> Named:
        lr, beta1, beta2, eps = (numbers[name] for name in ("lr", "beta1", "beta2", "eps"))
        # The mean square is a divisor, so it loses only what `eps` hides.
        floor = _C.minimum(eps * 2**-12, math.sqrt(least_normal(dtype)) * 32)
        factors = {"lr": lr, "beta1": beta1, "beta2": beta2} | narrowed(
            dtype,
            eps=eps,
            mean_rate=1 - beta1,
            square_decay=beta2,
            square_rate=1 - beta2,
            floor=floor,
            square_floor=_C.minimum(floor * floor, least_normal(dtype)),
        )
        if {"weight_decay", "decoupled_weight_decay"} <= self.switches:
            factors["shrink"] = cast(1 - lr * numbers["weight_decay"], dtype)
        elif "weight_decay" in self.switches:
            factors["weight_decay"] = cast(numbers["weight_decay"], dtype)
        return factors

    def step(self, value: Tensor, gradient: Tensor, state: Named, factors: Named) -> Tensor:
        if "weight_decay" in factors:
            gradient = gradient + factors["weight_decay"] * value
        if "shrink" in factors:
            value = value * factors["shrink"]
        steps = state["step"] = state["step"] + 1
        mean, square = state["exp_avg"], state["exp_avg_sq"]
        mean = state["exp_avg"] = flushed(mean + factors["mean_rate"] * (gradient - mean))
        large = zero_below(gradient, factors["floor"])
        square = factors["square_decay"] * square + factors["square_rate"] * large * large
        square = state["exp_avg_sq"] = zero_below(square, factors["square_floor"])
        if "amsgrad" in self.switches:
            square = state["max_exp_avg_sq"] = _C.maximum(state["max_exp_avg_sq"], square)
        size = cast(factors["lr"] / (1 - _C.pow(factors["beta1"], steps)), value.dtype)
        unbias = cast(_C.rsqrt(1 - _C.pow(factors["beta2"], steps)), value.dtype)
        return value - size * mean / (_C.sqrt(square) * unbias + factors["eps"])


@functools.cache
def rule_for(kind: type[UpdateRule], switches: frozenset[str]) -> UpdateRule:
    """One for all steps, so that a body is recorded once."""
    return kind(switches)
