"""The updates of SGD, Adam and AdamW as our own ops, on the optimizer's state."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from gradatim import _C
from gradatim._C import Tensor
from gradatim._torch.capture import Builder
from gradatim._torch.rules.table import cast
from gradatim._torch.types import CPU, TORCH_DTYPES, Type, working_dtype
from gradatim._torch.update import Commit, Gradients, Spares, names_of

F64 = _C.DType.f64
Group = dict[str, Any]
# An update has other ops if one of these is off or 0.
SWITCHES = (
    *("nesterov", "maximize", "amsgrad", "decoupled_weight_decay"),
    *("weight_decay", "momentum", "dampening"),
)


def numbers_of(group: Group) -> dict[str, float]:
    """What a scheduler may change. These are inputs of the program."""
    numbers = {
        name: group[name]
        for name in ("lr", "eps", "weight_decay", "momentum", "dampening")
        if name in group
    }
    numbers.update(zip(("beta1", "beta2"), group.get("betas", ()), strict=False))
    return {name: float(value) for name, value in numbers.items()}


def zero_below(x: Tensor, floor: Tensor | float) -> Tensor:
    """A moment that gets no gradient decays to a subnormal, where rounding holds it for ever.

    Many processors multiply those a hundred times more slowly, so moments go to 0 before that.
    """
    return _C.where(_C.abs(x) < floor, 0, x)


class Formulas:
    """The update of SGD, Adam or AdamW.

    Unlike a capture of their `step`, it keeps moments from becoming subnormal, and takes no time.
    """

    KINDS = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)

    def __init__(self, optimizer: torch.optim.Optimizer, name: str) -> None:
        self.optimizer = optimizer
        self.name = name
        self.failure: str | None = None
        self.spares = Spares()
        # The state that calls have lacked. It is the optimizer's once one of them has succeeded.
        self._made: dict[tuple[torch.Tensor, str], torch.Tensor] = {}

    def signature(self) -> Any:
        return [list(map(bool, map(group.get, SWITCHES))) for group in self.optimizer.param_groups]

    def held(self, parameter: torch.Tensor, key: str) -> torch.Tensor | None:
        state = self.optimizer.state.get(parameter)
        return state.get(key) if state else None

    def state(self, parameter: torch.Tensor, key: str, device: torch.device = CPU) -> torch.Tensor:
        """`device` is where a new count of steps goes."""
        held = self.held(parameter, key)
        if held is not None:
            return held
        if (parameter, key) not in self._made:
            self._made[parameter, key] = (
                torch.zeros((), dtype=torch.float32, device=device)
                if key == "step"
                else torch.zeros_like(parameter)
            )
        return self._made[parameter, key]

    def record(self, builder: Builder, gradients: Gradients) -> Commit:
        name_of = names_of(builder.model)
        placeholders = {given.real: given.placeholder for given in builder.recorder.memory.inputs}
        keys: list[tuple[torch.Tensor, str]] = []
        for i, group in enumerate(self.optimizer.param_groups):
            numbers = {name: self._add_number(builder, i, name) for name in numbers_of(group)}
            for parameter in filter(gradients.__contains__, group["params"]):
                placeholder, gradient = placeholders[parameter], gradients[parameter]
                update = ParameterUpdate(
                    self, builder, parameter, name_of(parameter), group, numbers
                )
                value = cast(builder.stores.get(placeholder, placeholder), gradient.dtype)
                rule = update.sgd if type(self.optimizer) is torch.optim.SGD else update.adam
                builder.stores[placeholder] = cast(
                    rule(value, -gradient if group["maximize"] else gradient), placeholder.dtype
                )
                keys += [(parameter, key) for key in update.keys]
        return partial(self._keep_state, keys)

    def _keep_state(self, keys: list[tuple[torch.Tensor, str]]) -> None:
        if self._made:
            for parameter, key in keys:
                self.optimizer.state[parameter][key] = self.state(parameter, key)
            self._made.clear()

    def _add_number(self, builder: Builder, group: int, name: str) -> Tensor:
        spare, suffix = self.spares.at((group, name), Type(F64, [])), f".{group}" if group else ""
        return builder.add_buffer(
            f"{self.name}.{name}{suffix}",
            spare.like,
            lambda _: spare.get().fill_(numbers_of(self.optimizer.param_groups[group])[name]),
        )


class ParameterUpdate:
    """`sgd` and `adam` return the parameter's next value."""

    def __init__(
        self,
        formulas: Formulas,
        builder: Builder,
        parameter: torch.Tensor,
        name: str,
        group: Group,
        numbers: dict[str, Tensor],
    ) -> None:
        self.formulas = formulas
        self.builder = builder
        self.parameter = parameter
        self.name = name
        self.group = group
        self.numbers = numbers
        # Those of the optimizer's state that it has changed.
        self.keys: list[str] = []
        self.dtype = working_dtype(Type.of(parameter).dtype)
        self.least_normal = torch.finfo(TORCH_DTYPES[self.dtype]).tiny

    def flushed(self, moment: Tensor) -> Tensor:
        """With room for the product with a learning rate."""
        return zero_below(moment, self.least_normal * 2**23)

    def narrow(self, number: Tensor) -> Tensor:
        return cast(number, self.dtype)

    def change(self, key: str, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Stores and returns `function` of one tensor of the optimizer's state."""
        formulas, parameter = self.formulas, self.parameter
        held = formulas.held(parameter, key)
        # As PyTorch does, so that its own `step` can take over.
        counts_on = (
            parameter.device if self.group.get("fused") or self.group.get("capturable") else CPU
        )
        like = (
            Type.of(parameter)
            if key != "step"
            else Type(_C.DType.f32, [], counts_on)
            if held is None
            else Type.of(held)
        )
        self.keys.append(key)
        old = self.builder.add_buffer(
            f"{formulas.name}.{key}.{self.name}",
            like,
            lambda _: formulas.state(parameter, key, like.device),
        )
        new = function(cast(old, F64 if key == "step" else self.dtype))
        self.builder.stores[old] = cast(new, like.dtype)
        return new

    def decayed(self, value: Tensor, gradient: Tensor) -> Tensor:
        return (
            gradient + self.narrow(self.numbers["weight_decay"]) * value
            if self.group["weight_decay"]
            else gradient
        )

    def sgd(self, value: Tensor, gradient: Tensor) -> Tensor:
        direction = gradient = self.decayed(value, gradient)
        if self.group["momentum"]:
            momentum = self.narrow(self.numbers["momentum"])
            direction = self.change(
                "momentum_buffer", lambda old: self.flushed(momentum * old + self.damped(gradient))
            )
            if self.group["nesterov"]:
                direction = gradient + momentum * direction
        return value - self.narrow(self.numbers["lr"]) * direction

    def damped(self, gradient: Tensor) -> Tensor:
        """The momentum starts as the first gradient, undamped."""
        if not self.group["dampening"]:
            return gradient
        formulas, parameter = self.formulas, self.parameter
        spare = formulas.spares.at(id(parameter), Type(_C.DType.bool, []))
        is_new = self.builder.add_buffer(
            f"{formulas.name}.is_new.{self.name}",
            spare.like,
            lambda _: spare.get().fill_(formulas.held(parameter, "momentum_buffer") is None),
        )
        return gradient * self.narrow(_C.where(is_new, 1, 1 - self.numbers["dampening"]))

    def adam(self, value: Tensor, gradient: Tensor) -> Tensor:
        lr, beta1, beta2 = self.numbers["lr"], self.numbers["beta1"], self.numbers["beta2"]
        if not self.group.get(
            "decoupled_weight_decay", type(self.formulas.optimizer) is torch.optim.AdamW
        ):
            gradient = self.decayed(value, gradient)
        elif self.group["weight_decay"]:
            value = value * self.narrow(1 - lr * self.numbers["weight_decay"])

        steps = self.change("step", lambda old: old + 1)
        mean = self.change(
            "exp_avg", lambda old: self.flushed(old + self.narrow(1 - beta1) * (gradient - old))
        )
        # The mean square is a divisor, so it loses only what `eps` hides.
        floor = _C.minimum(self.numbers["eps"] * 2**-12, math.sqrt(self.least_normal) * 32)
        large = zero_below(gradient, self.narrow(floor))
        square_floor = self.narrow(_C.minimum(floor * floor, self.least_normal))
        square = self.change(
            "exp_avg_sq",
            lambda old: zero_below(
                self.narrow(beta2) * old + self.narrow(1 - beta2) * large * large, square_floor
            ),
        )
        if self.group["amsgrad"]:
            square = self.change("max_exp_avg_sq", lambda old: _C.maximum(old, square))
        size, unbias = (
            self.narrow(lr / (1 - _C.pow(beta1, steps))),
            self.narrow(_C.rsqrt(1 - _C.pow(beta2, steps))),
        )
        return value - size * mean / (_C.sqrt(square) * unbias + self.narrow(self.numbers["eps"]))
