"""Recording an optimizer's update again, as for a new shape, without running its Python."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from gradatim import _C
from gradatim._torch import hooks
from gradatim._torch.capture import Builder, Slot
from gradatim._torch.memory import Input
from gradatim._torch.types import modes, signature_of
from gradatim._torch.update import Commit, Gradients, parameters_of


class Excerpt(NamedTuple):
    """What one update has added to its graph."""

    key: Any
    # From the parameters, the gradients and the slots, to what is stored.
    graph: _C.Graph
    slots: list[Slot]
    # For each output, the position of the input that it is stored to.
    targets: list[int]
    commits: list[Commit]


class Operands:
    """What an update gets from the rest of one graph, as it is before the update."""

    def __init__(
        self, builder: Builder, parameters: list[torch.Tensor], gradients: Gradients
    ) -> None:
        memory, ids = builder.recorder.memory, set(map(id, parameters))
        self.parameters: list[Input] = [given for given in memory.inputs if id(given.real) in ids]
        self.values = [*(given.alias.read() for given in self.parameters), *gradients.values()]
        firsts: dict[int, int] = {}
        self.key = (
            list(map(id, parameters)),
            [(id(given.real), signature_of(given.real)) for given in self.parameters],
            [(id(x), gradient.dtype) for x, gradient in gradients.items()],
            [firsts.setdefault(_C.id_of(x), i) for i, x in enumerate(self.values)],
            modes(),
            hooks.active_modes(),
        )


class Excerpts:
    """Keeps the latest update that took only parameters and gradients from its capture."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = optimizer
        self._latest: Excerpt | None = None

    def record(
        self,
        builder: Builder,
        gradients: Gradients,
        signature: Any,
        capture: Callable[[], list[Commit]],
    ) -> list[Commit]:
        """`signature` covers the optimizer's own state, and all else that its code reads."""
        operands = Operands(builder, parameters_of(self._optimizer), gradients)
        key = signature, operands.key
        if self._latest and self._latest.key == key:
            return self._repeat(self._latest, builder, operands)

        slots, stores, start = set(builder.slots), dict(builder.stores), _C.bookmark()
        before = self._progress(builder)
        commits = capture()
        self._latest = None
        if self._progress(builder) == before and not builder.unsettled:
            own = [x for x in builder.slots if x not in slots]
            stored = {x: new for x, new in builder.stores.items() if new is not stores.get(x)}
            positions = {given.placeholder: i for i, given in enumerate(operands.parameters)}
            positions |= {x: len(operands.values) + i for i, x in enumerate(own)}
            graph = _C.make_excerpt(operands.values + own, list(stored.values()), start)
            if graph and stored.keys() <= positions.keys():
                own_slots = [builder.slots[x] for x in own]
                targets = [positions[x] for x in stored]
                self._latest = Excerpt(key, graph, own_slots, targets, commits)
        return commits

    @staticmethod
    def _progress(builder: Builder) -> Any:
        """It changes if the code does what an excerpt does not hold, such as reading a value."""
        memory, speculation = builder.recorder.memory, builder.recorder.speculation
        key = _C.next_random_key()
        return (
            [memory.find(given.real) is given.alias for given in memory.inputs],
            speculation and len(speculation.decisions),
            key and _C.id_of(key),
        )

    @staticmethod
    def _repeat(excerpt: Excerpt, builder: Builder, operands: Operands) -> list[Commit]:
        own = [builder.add_buffer(slot.name, slot.like, slot.fetch) for slot in excerpt.slots]
        results = _C.repeat(excerpt.graph, operands.values + own)
        for target, value in zip(excerpt.targets, results, strict=True):
            if target >= len(operands.values):
                builder.stores[own[target - len(operands.values)]] = value
                continue
            given = operands.parameters[target]
            builder.stores[given.placeholder] = given.alias.value = value
            given.alias.storage.version = given.alias.version = given.alias.storage.version + 1
            builder.also_reached.add(id(given.real))
        return excerpt.commits
