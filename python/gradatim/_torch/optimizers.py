"""The updates of SGD, Adam and AdamW as our own ops, on the optimizer's state."""

from functools import cache, partial
from typing import Any

import torch

from gradatim import _C
from gradatim._C import Tensor
from gradatim._torch.capture import Builder
from gradatim._torch.types import CPU, Type, storage_of
from gradatim._torch.update import Commit, Gradients, Retry, Spares, names_of
from gradatim._torch.update_rules import F64, AdamRule, SgdRule, UpdateRule, rule_for

Group = dict[str, Any]
# An update has other ops if one of these is off or 0.
SWITCHES = (
    *("nesterov", "maximize", "amsgrad", "decoupled_weight_decay"),
    *("weight_decay", "momentum", "dampening"),
)


def settings_of(group: Group) -> dict[str, float | torch.Tensor]:
    """What a scheduler may change."""
    numbers = {
        name: group[name]
        for name in ("lr", "eps", "weight_decay", "momentum", "dampening")
        if name in group
    }
    numbers.update(zip(("beta1", "beta2"), group.get("betas", ()), strict=False))
    return numbers


def numbers_of(group: Group) -> dict[str, float]:
    """These are inputs of the program, and so are read before it runs."""
    return {name: float(value) for name, value in settings_of(group).items()}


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
        self._refuse_written_settings(builder)
        name_of = names_of(builder.model)
        placeholders = {given.real: given.placeholder for given in builder.recorder.memory.inputs}
        keys: list[tuple[torch.Tensor, str]] = []
        for i, group in enumerate(self.optimizer.param_groups):
            numbers = {name: self._add_number(builder, i, name) for name in numbers_of(group)}
            rule = self._rule_for(group)
            factors_for = cache(partial(rule.factors, numbers))
            for parameter in filter(gradients.__contains__, group["params"]):
                placeholder, gradient = placeholders[parameter], gradients[parameter]
                state = {
                    key: self._add_state(builder, group, parameter, key, name_of(parameter))
                    for key in rule.keys
                }
                given = factors_for(gradient.dtype)
                if rule.damps:
                    given = given | {
                        "is_new": self._add_flag(builder, parameter, name_of(parameter))
                    }
                value = builder.stores.get(placeholder, placeholder)
                value, new_state = rule(value, gradient, state, given)
                builder.stores.update(zip(state.values(), new_state, strict=True))
                builder.stores[placeholder] = value
                keys += [(parameter, key) for key in state]
        return partial(self._keep_state, keys)

    def _refuse_written_settings(self, builder: Builder) -> None:
        written = {storage_of(x.real) for x in builder.recorder.memory.inputs if x.is_written()}
        for group in self.optimizer.param_groups:
            for name, value in settings_of(group).items():
                if isinstance(value, torch.Tensor) and storage_of(value) in written:
                    self.failure = f"the step writes the tensor that is the optimizer's {name}"
                    raise Retry

    def _rule_for(self, group: Group) -> UpdateRule:
        kind = type(self.optimizer)
        switches = {name for name in SWITCHES if group.get(name)}
        if kind is torch.optim.AdamW and "decoupled_weight_decay" not in group:
            switches.add("decoupled_weight_decay")
        return rule_for(SgdRule if kind is torch.optim.SGD else AdamRule, frozenset(switches))

    def _add_state(
        self, builder: Builder, group: Group, parameter: torch.Tensor, key: str, name: str
    ) -> Tensor:
        if key != "step":
            like = Type.of(parameter)
        elif (held := self.held(parameter, key)) is not None:
            like = Type.of(held)
        else:
            # As PyTorch does, so that its own `step` can take over.
            is_beside = group.get("fused") or group.get("capturable")
            like = Type(_C.DType.f32, [], parameter.device if is_beside else CPU)
        return builder.add_buffer(
            f"{self.name}.{key}.{name}", like, lambda _: self.state(parameter, key, like.device)
        )

    def _add_flag(self, builder: Builder, parameter: torch.Tensor, name: str) -> Tensor:
        """Whether the parameter has no momentum yet."""
        spare = self.spares.at(id(parameter), Type(_C.DType.bool, []))
        return builder.add_buffer(
            f"{self.name}.is_new.{name}",
            spare.like,
            lambda _: spare.get().fill_(self.held(parameter, "momentum_buffer") is None),
        )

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
