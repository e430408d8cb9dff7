"""The updates of PyTorch's optimizers, on their own state."""

import math
from array import array
from collections.abc import Callable
from typing import Any

import torch

from gradatim import _C
from gradatim._C import Tensor
from gradatim._torch.capture import Builder, Call
from gradatim._torch.rules.table import cast
from gradatim._torch.types import TORCH_DTYPES, Type, Unsupported, working_dtype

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


class Updater:
    def __init__(self, optimizer: torch.optim.Optimizer, clip: float | None) -> None:
        if type(optimizer) not in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW):
            raise Unsupported(
                "training_step takes torch.optim.SGD, Adam or AdamW, not "
                f"{type(optimizer).__name__}"
            )
        if clip is not None and not clip > 0:
            raise ValueError(f"clip is {clip}, but must be above 0, or None")
        self.optimizer = optimizer
        self.clip = clip
        self.numbers: dict[tuple[int, str], torch.Tensor] = {}
        # For each momentum that we made, whether it still waits for its first gradient.
        self.is_new: dict[torch.Tensor, torch.Tensor] = {}

    def signature(self) -> Any:
        """Covers all that decides the ops of an update."""
        return [
            (list(map(bool, map(group.get, SWITCHES))), array("Q", map(id, group["params"])))
            for group in self.optimizer.param_groups
        ]

    def trains(self, x: torch.Tensor) -> bool:
        return any(id(x) in map(id, group["params"]) for group in self.optimizer.param_groups)

    def number(self, group: int, name: str) -> torch.Tensor:
        tensor = self.numbers.setdefault((group, name), torch.empty((), dtype=torch.float64))
        return tensor.fill_(numbers_of(self.optimizer.param_groups[group])[name])

    def state(self, parameter: torch.Tensor, name: str, is_damped: bool) -> torch.Tensor:
        """Made when it is first needed, as the optimizer would."""
        state = self.optimizer.state[parameter]
        if state.get(name) is None:
            state[name] = (
                torch.zeros((), dtype=torch.float32)
                if name == "step"
                else torch.zeros_like(parameter)
            )
            if is_damped:
                self.is_new.setdefault(parameter, torch.tensor(True)).fill_(True)
        if not is_damped:
            # Only a step with dampening clears the flag, and this one gives the first gradient.
            self.is_new.pop(parameter, None)
        return state[name]

    def record(self, builder: Builder, loss: Tensor) -> None:
        names = {id(parameter): name for name, parameter in builder.model.named_parameters()}
        used = {id(given.real): given.placeholder for given in builder.recorder.memory.inputs}
        chosen = [
            (i, parameter)
            for i, group in enumerate(self.optimizer.param_groups)
            for parameter in group["params"]
            if parameter.requires_grad and id(parameter) in used
        ]
        if len({id(parameter) for _, parameter in chosen}) < len(chosen):
            raise _C.Error("the optimizer lists a parameter twice; list each once")
        found = [builder.recorder.engine.gradient_of(used[id(p)]) for _, p in chosen]
        gradients = {
            p: (i, cast(g, working_dtype(g.dtype)))
            for (i, p), g in zip(chosen, found, strict=True)
            if g
        }
        if not gradients:
            raise _C.Error(
                "the loss depends on none of the optimizer's parameters that require a gradient"
            )

        _C.locate("optimizer", "", 0, True)
        shrink = self._shrink([gradient for _, gradient in gradients.values()])
        numbers = [self._add_numbers(builder, i) for i in range(len(self.optimizer.param_groups))]
        for parameter, (i, gradient) in gradients.items():
            placeholder, group = used[id(parameter)], self.optimizer.param_groups[i]
            update = Update(
                self, builder, parameter, names.get(id(parameter), "parameter"), group, numbers[i]
            )
            gradient = gradient * cast(shrink, gradient.dtype) if shrink else gradient
            value = cast(builder.stores.get(placeholder, placeholder), gradient.dtype)
            rule = update.sgd if type(self.optimizer) is torch.optim.SGD else update.adam
            builder.stores[placeholder] = cast(
                rule(value, -gradient if group["maximize"] else gradient), placeholder.dtype
            )

    def run_uncompiled(self, loss: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        loss.backward()
        if self.clip is not None:
            parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
            torch.nn.utils.clip_grad_norm_(parameters, self.clip)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _shrink(self, gradients: list[Tensor]) -> Tensor | None:
        if self.clip is None:
            return None
        squares = [_C.reshape(_C.sum(g * g, list(range(g.rank))), [1]) for g in gradients]
        norm = _C.reshape(_C.sqrt(_C.sum(_C.concat(squares, 0), [0])), [])
        return _C.minimum(self.clip / (norm + 1e-6), 1.0)

    def _add_numbers(self, builder: Builder, group: int) -> dict[str, Tensor]:
        def fetch(name: str) -> Callable[[Call], torch.Tensor]:
            return lambda _: self.number(group, name)

        suffix = f".{group}" if group > 0 else ""
        names = numbers_of(self.optimizer.param_groups[group])
        return {
            name: builder.add_buffer(f"optimizer.{name}{suffix}", Type(F64, []), fetch(name))
            for name in names
        }


class Update:
    """That of one parameter. `sgd` and `adam` return its next value."""

    def __init__(
        self,
        updater: Updater,
        builder: Builder,
        parameter: torch.Tensor,
        name: str,
        group: Group,
        numbers: dict[str, Tensor],
    ) -> None:
        self.updater = updater
        self.builder = builder
        self.parameter = parameter
        self.name = name
        self.group = group
        self.numbers = numbers
        self.dtype = working_dtype(Type.of(parameter).dtype)
        self.least_normal = torch.finfo(TORCH_DTYPES[self.dtype]).tiny

    def flushed(self, moment: Tensor) -> Tensor:
        """With room for the product with a learning rate."""
        return zero_below(moment, self.least_normal * 2**23)

    def narrow(self, number: Tensor) -> Tensor:
        return cast(number, self.dtype)

    def change(self, key: str, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Stores and returns `function` of one tensor of the optimizer's state."""
        updater, parameter = self.updater, self.parameter
        held = updater.optimizer.state.get(parameter, {}).get(key)
        like = (
            Type.of(parameter)
            if key != "step"
            else Type(_C.DType.f32, [])
            if held is None
            else Type.of(held)
        )
        is_damped = bool(self.group.get("dampening"))
        old = self.builder.add_buffer(
            f"optimizer.{key}.{self.name}", like, lambda _: updater.state(parameter, key, is_damped)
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
        updater, parameter, like = self.updater, self.parameter, Type(_C.DType.bool, [])
        is_new = self.builder.add_buffer(
            f"optimizer.is_new.{self.name}",
            like,
            lambda _: updater.is_new.setdefault(parameter, torch.tensor(False)),
        )
        self.builder.stores[is_new] = _C.full([], False, like.dtype)
        return gradient * self.narrow(_C.where(is_new, 1, 1 - self.numbers["dampening"]))

    def adam(self, value: Tensor, gradient: Tensor) -> Tensor:
        lr, beta1, beta2 = self.numbers["lr"], self.numbers["beta1"], self.numbers["beta2"]
        if not self.group.get(
            "decoupled_weight_decay", type(self.updater.optimizer) is torch.optim.AdamW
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
