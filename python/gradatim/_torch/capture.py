"""A module's call as one graph that stores to its state, for `training_step` and `export`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path
from torch.utils.dlpack import to_dlpack

from gradatim import _C
from gradatim._torch.guards import watching_generators
from gradatim._torch.modules import Watch
from gradatim._torch.recorder import Recorder
from gradatim._torch.regions import tensors_in, with_tensors
from gradatim._torch.types import SETTINGS, Type, Unsupported

Tensors = list[torch.Tensor]


@dataclass
class Call:
    """The tensors of one call."""

    arguments: Tensors
    # The model's parameters and buffers, by each of their names.
    state: dict[str, torch.Tensor]

    @staticmethod
    def of(model: torch.nn.Module, arguments: Any) -> "Call":
        named = [
            *model.named_parameters(remove_duplicate=False),
            *model.named_buffers(remove_duplicate=False),
        ]
        return Call(tensors_in(arguments), dict(named))

    def argument(self, position: int) -> torch.Tensor:
        return self.arguments[position]


@dataclass
class Slot:
    """An input of the graph. Its kind is as in a step file."""

    name: str
    kind: str
    like: Type
    fetch: Callable[[Call], torch.Tensor]
    # The further names of tied state.
    aliases: list[str] = field(default_factory=list)
    frozen: bool = False
    is_random_counter: bool = False
    is_written: bool = False


@dataclass
class Captured:
    graph: _C.Graph
    slots: list[Slot]
    # Empty tensors stand for the graph's outputs, which have these names and types.
    result: Any
    outputs: list[tuple[str, Type]]


def named_tensors(tree: Any, stem: str) -> list[tuple[str, torch.Tensor]]:
    """Named as in C++: a key gives its own name, and a position follows the stem."""
    named = []
    for path, leaf in tree_flatten_with_path(tree)[0]:
        if isinstance(leaf, torch.Tensor):
            name = ".".join(keystr((key,)).strip("[].'") for key in path)
            named.append((name if name[:1].isalpha() or name[:1] == "_" else stem + name, leaf))
        elif not isinstance(leaf, SETTINGS):
            raise Unsupported(
                f"the {stem} holds a {type(leaf).__name__}; use tensors, numbers and "
                "strings, in tuples, lists and dicts. In transformers, set use_cache=False"
            )
    return named


class Builder:
    def __init__(self, recorder: Recorder, model: torch.nn.Module) -> None:
        self.recorder = recorder
        self.model = model
        self.watch = Watch(model)
        self.slots: dict[_C.Tensor, Slot] = {}
        # The new value for each input that is written.
        self.stores: dict[_C.Tensor, _C.Tensor] = {}

    def call(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Records `function`, which uses the model. Its result has fake tensors in it."""
        memory = self.recorder.memory
        named = named_tensors(args[0] if len(args) == 1 else args, "input") + named_tensors(
            kwargs, "input"
        )
        given = [memory.add_input(tensor) for _, tensor in named]
        for i, (argument, (name, tensor)) in enumerate(zip(given, named, strict=True)):
            self.slots[argument.placeholder] = Slot(
                name, "user_input", Type.of(tensor), partial(Call.argument, position=i)
            )

        args, kwargs = with_tensors((args, kwargs), [argument.alias.fake for argument in given])
        with watching_generators(), self.watch.watching(), self.recorder.listening():
            result = function(*args, **kwargs)

        for argument in given:
            if argument.is_written():
                raise Unsupported(
                    "the module changes its argument "
                    f"{self.slots[argument.placeholder].name} in place; clone() it first"
                )
        self.stores = {
            state.placeholder: state.alias.read() for state in memory.inputs if state.is_written()
        }
        self.stores |= {
            self.placeholder(old): memory.read(new) for old, new in self.watch.assignments()
        }
        return result

    def placeholder(self, real: torch.Tensor) -> _C.Tensor:
        alias = self.recorder.memory.alias(real)
        return next(
            given.placeholder for given in self.recorder.memory.inputs if given.alias is alias
        )

    def add_buffer(self, name: str, like: Type, fetch: Callable[[Call], torch.Tensor]) -> _C.Tensor:
        placeholder = _C.placeholder(like.dtype, like.shape)
        self.slots[placeholder] = Slot(name, "buffer", like, fetch)
        return placeholder

    def finish(self, result: Any, counter: torch.Tensor) -> Captured:
        """`counter` is where the graph keeps its random key, if it draws any numbers."""
        memory = self.recorder.memory
        outputs = named_tensors(result, "output")
        values = [memory.read(tensor) for _, tensor in outputs]
        self._add_state()
        if next_key := _C.next_random_key():
            self.stores[self.recorder.key] = next_key
            self.slots[self.recorder.key] = Slot(
                "random_counter",
                "buffer",
                Type.of(counter),
                lambda _: counter,
                is_random_counter=True,
            )
        for placeholder in self.stores:
            self.slots[placeholder].is_written = True
        graph = _C.make_graph(list(self.slots), values, list(self.stores.items()))
        blank = with_tensors(result, [torch.empty(0)] * len(values))
        return Captured(
            graph,
            list(self.slots.values()),
            blank,
            [(name, Type.of(tensor)) for name, tensor in outputs],
        )

    def _add_state(self) -> None:
        names: dict[int, list[str]] = {}
        for name, tensor in Call.of(self.model, ()).state.items():
            names.setdefault(id(tensor), []).append(name)
        for given in self.recorder.memory.inputs:
            if given.placeholder in self.slots:
                continue
            real, is_parameter = given.real, isinstance(given.real, torch.nn.Parameter)
            is_state = id(real) in names or given.placeholder in self.stores
            kind = "parameter" if is_parameter else "buffer" if is_state else "constant"
            name, *aliases = names.get(id(real), [kind])
            frozen = is_parameter and not real.requires_grad
            # The model's own tensors are looked up on each call, since they may have been replaced.
            fetch = (
                (lambda call, name=name: call.state[name])
                if id(real) in names
                else (lambda _, real=real: real)
            )
            self.slots[given.placeholder] = Slot(name, kind, Type.of(real), fetch, aliases, frozen)


def assemble(
    model: torch.nn.Module, entry: str, graphs: list[Captured], *, copies: bool
) -> _C.Bundle:
    """The graphs over one state. Without `copies`, it is good only for saving at once."""
    call = Call.of(model, ())
    taken = set(call.state)
    positions: dict[int, int] = {}
    state: list[tuple[torch.Tensor, str, Slot]] = []

    def source_of(slot: Slot) -> str | int:
        if slot.kind == "user_input":
            return slot.name
        tensor = slot.fetch(call)
        if id(tensor) not in positions:
            name, count = slot.name, 1
            while name in taken and call.state.get(name) is not tensor:
                name = f"{slot.name}_{(count := count + 1)}"
            taken.add(name)
            positions[id(tensor)] = len(state)
            state.append((tensor, name, slot))
        return positions[id(tensor)]

    given_graphs = [
        _C.GivenGraph(
            captured.graph,
            [source_of(slot) for slot in captured.slots],
            [name for name, _ in captured.outputs],
        )
        for captured in graphs
    ]
    given_state = [
        _C.GivenState(
            to_dlpack(tensor.detach().contiguous()),
            name,
            _C.TensorKind[slot.kind],
            slot.aliases,
            slot.frozen,
            slot.is_random_counter,
        )
        for tensor, name, slot in state
    ]
    # What is not contiguous has to be copied in any case.
    copies |= not all(tensor.is_contiguous() for tensor, _, _ in state)
    return _C.assemble(entry, given_graphs, given_state, copies)
