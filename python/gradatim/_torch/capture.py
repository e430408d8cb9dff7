"""A module's call as one graph that stores to its state, for `training_step` and `export`."""

from collections import Counter
from collections.abc import Callable, Container
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import CodeType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from gradatim import _C
from gradatim._torch.arguments import ArgumentCopies, Arguments, Writes, notes_on
from gradatim._torch.escapes import Escapes, Tensors, fakes_in
from gradatim._torch.gradients.calls import gradients_followed
from gradatim._torch.masks.mode import Masks
from gradatim._torch.modules import Scopes, initialized_if_lazy
from gradatim._torch.python_state.decoys import call_without_using, report_uses_in
from gradatim._torch.python_state.follower import Follower
from gradatim._torch.python_state.holders import Site
from gradatim._torch.python_state.observer import Observer
from gradatim._torch.python_state.state import Change, UsedState
from gradatim._torch.reads import Reads
from gradatim._torch.recorder import Recorder
from gradatim._torch.refusals import refuse_builtin
from gradatim._torch.running import draw_key
from gradatim._torch.shortcuts import Shortcuts
from gradatim._torch.trees import Path, Template, Tree, is_container
from gradatim._torch.types import Type, Unsupported


@dataclass
class Call:
    """The tensors of one call."""

    arguments: Tensors

    @cached_property
    def key(self) -> torch.Tensor:
        """Drawn once, so that every probe and every attempt gets the same random numbers."""
        return draw_key()

    def argument(self, position: int) -> torch.Tensor:
        return self.arguments[position]


@dataclass
class Assignment:
    site: Site
    has_gradient: bool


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
    # Where the code assigns the new value, unless it writes that in place.
    assignment: "Assignment | None" = None


@dataclass
class Captured:
    graph: _C.Graph
    slots: list[Slot]
    # Its tensors are the graph's outputs, which have these names and types.
    result: Template
    outputs: list[tuple[str, Type]]
    # The graph with the extra outputs that `escapes` needs, for these fake tensors and then for
    # those in `argument_writes`.
    whole_graph: _C.Graph
    escapes: Escapes
    kept: list[tuple[Site, torch.Tensor]]
    argument_writes: Writes | None
    # What the code changed, other than by the assignments that the graph repeats.
    changes: list[Change]
    # Says why a later call might not go as this one did, though every guard holds.
    unsettled: str | None
    uses_stream: bool
    # Whether the code changed any Python state, if only by assignments.
    writes_state: bool
    # Called after each run that succeeds.
    commit: Callable[[], None] = lambda: None


def state_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The parameters and buffers, by each of their names."""
    return {
        **dict(model.named_parameters(remove_duplicate=False)),
        **dict(model.named_buffers(remove_duplicate=False)),
    }


def used_state(
    model: torch.nn.Module, function: Callable[..., Any], follower: Follower | None = None
) -> UsedState:
    """For a capture to fill in. Messages name what the model holds by its path."""
    name = "self" if hasattr(function, "__self__") else "loss_fn"
    return UsedState({"": model, name: function}, follower)


def name_of(keys: list[str], stem: str) -> str:
    """As in C++: a key gives its own name, and a position follows the stem."""
    name = ".".join(keys)
    return name if name[:1].isalpha() or name[:1] == "_" else stem + name


def input_name(arguments: Arguments, path: Path) -> str:
    is_only = path[0] == 0 and len(arguments.args) == 1
    return name_of(arguments.names(path)[is_only:], "input")


def is_like(old: Any, new: Any) -> bool:
    kinds = (torch.Tensor, FakeTensor)
    return (
        type(old) is torch.Tensor
        and type(new) in kinds
        and not isinstance(new, torch.nn.Parameter)
        and (old.shape, old.dtype) == (new.shape, new.dtype)
    )


class Builder:
    def __init__(self, recorder: Recorder, model: torch.nn.Module, state: UsedState) -> None:
        self.recorder = recorder
        self.model = model
        self.state = state
        self.assignments: dict[_C.Tensor, Assignment] = {}
        self.changes: list[Change] = []
        self._writes_state = False
        self.argument_writes: Writes | None = None
        # The new tensors in those, and by id the paths of the arguments' values.
        self._passed: Tensors = []
        self._value_paths: dict[int, Path] = {}
        self.slots: dict[_C.Tensor, Slot] = {}
        # The new value for each input that is written.
        self.stores: dict[_C.Tensor, _C.Tensor] = {}
        # Why the graph serves only this call, if what follows the loss is the cause.
        self.unsettled: str | None = None
        # The ids of the objects from before the call that only what follows the loss has reached.
        self.also_reached: set[int] = set()

    def call(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        check_module: Callable[[torch.nn.Module], None] = lambda _: None,
    ) -> Any:
        """Records `function`, which uses the model. Its result has fake tensors in it."""
        memory = self.recorder.memory
        given = [memory.add_input(tensor) for tensor in arguments.tensors]
        for i, (path, tensor) in enumerate(arguments.tree.tensors.items()):
            name, fetch = input_name(arguments, path), partial(Call.argument, position=i)
            self.slots[given[i].placeholder] = Slot(name, "user_input", Type.of(tensor), fetch)
            vars(given[i].alias.fake).update(notes_on(tensor))

        copies = ArgumentCopies(arguments, [argument.alias.fake for argument in given])
        self.state.add_roots(copies.shared_values())
        self._value_paths = copies.value_paths()
        run = partial(function, *copies.arguments.args, **copies.arguments.kwargs)
        run = partial(call_without_using, copies.decoys(), self.state.follower, run)
        result = self._observe(run, check_module)
        self._take_argument_writes(arguments, copies)
        self._check_borrowed()
        self.recorder.freezer.refuse_early_uses()
        for argument in given:
            if argument.is_written():
                raise Unsupported(
                    "the module changes its argument "
                    f"{self.slots[argument.placeholder].name} in place; clone() it first"
                )
        self.stores = {
            state.placeholder: state.alias.read() for state in memory.inputs if state.is_written()
        }
        self._sort_changes()
        return result

    def _observe(
        self, function: Callable[[], Any], check_module: Callable[[torch.nn.Module], None]
    ) -> Any:
        scopes = Scopes(self.model, self.recorder.locations)

        def in_method(module: torch.nn.Module, code: CodeType) -> AbstractContextManager[None]:
            check_module(module)
            return initialized_if_lazy(code) or scopes.inside(module)

        masks = Masks(self.recorder)
        # Beneath these lie the recorder's guard, and the mode that follows gradients.
        own = Reads(), masks
        modes = gradients_followed(
            self.recorder, *own, Shortcuts(len(own) + 2, masks.has_stand_ins)
        )
        observer = self.recorder.observer = Observer(in_method, refuse_builtin)
        with self.recorder.listening(), modes:
            return self.state.run(observer, function)

    def _is_new(self, value: Any) -> bool:
        return id(value) not in self.state.reached.references

    def _take_argument_writes(self, arguments: Arguments, copies: ArgumentCopies) -> None:
        self.argument_writes, contents = copies.take_writes(self._is_new)
        self._refuse_hidden_tensors(contents, copies.paths, "puts in its argument")
        self._passed = list(contents.tensors.values())
        nodes = [node for node, _ in Tree.of(arguments.tree.root, is_container).branches.values()]
        for path, _ in self.argument_writes.targets if self.argument_writes else ():
            node = arguments.node_at(path)
            if not self._is_new(node) or sum(node is other for other in nodes) > 1:
                raise Unsupported(
                    f"the code changes a {type(node).__name__} that it has both as an argument and "
                    "under another name; use only one of the two"
                )

    def _refuse_hidden_tensors(self, tree: Tree, given: Container[int], verb: str) -> None:
        """Later calls share the tree's values, which must therefore hold nothing of this one."""
        values = [value for value in tree.values.values() if id(value) not in given]
        report_uses_in(filter(self._is_new, values))
        for value in values:
            if list(fakes_in(value, self.recorder.memory, self.state.reached.references)):
                raise Unsupported(
                    f"the code {verb} a {type(value).__name__}, whose tensors cannot be taken out; "
                    "keep them in tuples, lists, dicts or plain objects"
                )

    def _check_borrowed(self) -> None:
        """The program reads and writes NumPy's memory only after all the Python has run."""
        written = [given.real for given in self.recorder.memory.inputs if given.is_written()]
        if any(x.numpy().tobytes() != before for x, before in self.recorder.borrowed) or any(
            not x.untyped_storage().resizable() and self.state.shares_an_array(x) for x in written
        ):
            raise Unsupported(
                "the code changes a NumPy array that shares its memory with a tensor, as after "
                "torch.from_numpy; use torch.tensor, which copies"
            )

    def _fakes_in(self, changes: list[Change]) -> list[tuple[Site, torch.Tensor]]:
        memory, old = self.recorder.memory, self.state.reached.references
        return [(site, fake) for site, _, new in changes for fake in fakes_in(new, memory, old)]

    def _sort_changes(self) -> None:
        """An assignment of a tensor like the one before becomes a store, and so is repeated."""
        memory = self.recorder.memory
        changes = self.state.changes()
        self._writes_state = bool(changes)
        changes = [one for one in changes if not self.state.accept_if_renewal(one)]
        report_uses_in(new for _, _, new in changes)
        keepers = Counter(memory.alias(fake).storage for _, fake in self._fakes_in(changes))
        stores = {}
        for change in changes:
            site, old, new = change
            if not (is_like(old, new) and self.state.sites.get(id(old)) == site):
                self.changes.append(change)
                continue
            alias = memory.alias(new)
            source = memory.input_of(alias)
            # A store copies, which would show if the new tensor's memory had another name.
            if site.holder.holds_buffers:
                is_copy = source is None or not (source.is_written() or source.real.requires_grad)
            else:
                is_written = memory.alias(old).storage.version > 0
                is_copy = source is None and keepers[alias.storage] == 1 and not is_written
            if not is_copy:
                self.changes.append(change)
                continue
            has_gradient = not site.holder.holds_buffers and memory.has_gradient(new)
            self.assignments[self.placeholder(old)] = Assignment(site, has_gradient)
            stores[self.placeholder(old)] = memory.read(new)
            site.set(old)
        self.stores |= stores

    def placeholder(self, real: torch.Tensor) -> _C.Tensor:
        alias = self.recorder.memory.alias(real)
        return next(
            given.placeholder for given in self.recorder.memory.inputs if given.alias is alias
        )

    def sources(self) -> dict[_C.Tensor, Callable[[Call], torch.Tensor]]:
        """How a call gets each input of the graph so far, whichever tensor it is by then."""

        def fetch(call: Call, placeholder: _C.Tensor, real: torch.Tensor) -> torch.Tensor:
            return slots[placeholder].fetch(call) if placeholder in slots else real

        slots = self.slots
        inputs = {given.placeholder: given.real for given in self.recorder.memory.inputs}
        return {
            **{one: partial(fetch, placeholder=one, real=real) for one, real in inputs.items()},
            **{one: slot.fetch for one, slot in slots.items()},
            self.recorder.key: lambda call: call.key,
        }

    def add_buffer(self, name: str, like: Type, fetch: Callable[[Call], torch.Tensor]) -> _C.Tensor:
        placeholder = _C.placeholder(like.dtype, like.shape)
        self.slots[placeholder] = Slot(name, "buffer", like, fetch)
        return placeholder

    def finish(self, result: Any, counter: torch.Tensor) -> Captured:
        """`counter` is where the graph keeps its random key, if it draws any numbers."""
        memory = self.recorder.memory
        tree = Tree.of(result, self._is_new, self._value_paths)
        self._refuse_hidden_tensors(tree, self._value_paths, "returns")
        outputs = [(name_of(tree.names(path), "output"), x) for path, x in tree.tensors.items()]
        values = [memory.read(tensor) for _, tensor in outputs]
        kept = list(
            {id(fake): (site, fake) for site, fake in self._fakes_in(self.changes)}.values()
        )
        escaping = [memory.alias(x).fake for x in self._passed]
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
            self.slots[placeholder].assignment = self.assignments.get(placeholder)
        inputs, stores, escapes = list(self.slots), list(self.stores.items()), Escapes()
        extras = escapes.add([*(fake for _, fake in kept), *escaping], memory, inputs)
        graph = _C.make_graph(inputs, values, stores)
        return Captured(
            graph,
            list(self.slots.values()),
            Template(tree, self._value_paths),
            [(name, Type.of(tensor)) for name, tensor in outputs],
            _C.make_graph(inputs, values + extras, stores) if extras else graph,
            escapes,
            kept,
            self.argument_writes,
            self.changes,
            self._why_unsettled(),
            self.state.reached.has_stream,
            self._writes_state,
        )

    def _why_unsettled(self) -> str | None:
        if self.changes:
            return f"changes {self.changes[0].site}"
        for given in self.recorder.memory.inputs:
            if (
                given.is_written()
                and self._is_new(given.real)
                and id(given.real) not in self.also_reached
            ):
                return "writes to a tensor that it makes from a NumPy array"
        return self.state.hidden_use() or self.unsettled

    def _add_state(self) -> None:
        changed = {(site.holder, site.key) for site, _, _ in self.changes}
        names: dict[int, list[str]] = {}
        for name, tensor in state_of(self.model).items():
            names.setdefault(id(tensor), []).append(name)
        for given in self.recorder.memory.inputs:
            if given.placeholder in self.slots:
                continue
            real, is_parameter = given.real, isinstance(given.real, torch.nn.Parameter)
            is_state = id(real) in names or given.placeholder in self.stores
            kind = "parameter" if is_parameter else "buffer" if is_state else "constant"
            site = self.state.sites.get(id(real))
            if site and (site.holder, site.key) in changed:
                site = None
            default = str(site) if given.placeholder in self.assignments else kind
            name, *aliases = names.get(id(real), [default])
            frozen = is_parameter and not real.requires_grad
            # Another tensor may take its place between calls.
            fetch = (lambda _, site=site: site.get()) if site else (lambda _, real=real: real)
            self.slots[given.placeholder] = Slot(name, kind, Type.of(real), fetch, aliases, frozen)
