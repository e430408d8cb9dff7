"""Any optimizer's `step` as ops of the graph, if that is tensor code."""

import functools
import inspect
import traceback
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradatim import _C
from gradatim._lock import Lock
from gradatim._torch.capture import Builder
from gradatim._torch.escapes import fakes_in
from gradatim._torch.lazy_math import lazy_globals
from gradatim._torch.number_operands import FACTORS
from gradatim._torch.numbers import Number, number_of
from gradatim._torch.optimizer_state import Cells, Source, States, Table, layout_of
from gradatim._torch.python_state.guards import Guards
from gradatim._torch.python_state.holders import Cache
from gradatim._torch.python_state.observer import Observer
from gradatim._torch.python_state.state import UsedState
from gradatim._torch.python_state.values import Missing
from gradatim._torch.reads import Reads
from gradatim._torch.refusals import refuse_builtin
from gradatim._torch.rules.table import cast
from gradatim._torch.source_locations import SourceLocations
from gradatim._torch.types import Type, Unsupported
from gradatim._torch.update import (
    Commit,
    Gradients,
    Retry,
    Spares,
    names_of,
    parameters_of,
    without_autocast,
)
from gradatim._torch.update_excerpts import Excerpts

# PyTorch makes the update of an optimizer that has taken more paths than this through its code,
MAX_PATHS = 4
# or that has changed before each of this many updates in a row.
MAX_CHANGES = 8
# The attributes that are no part of what `step` computes.
IGNORED = ("state", "param_groups", "step", "_opt_called")
SCALARS = (type(None), bool, int, float)
FILLED_WITH = {
    **dict.fromkeys([torch.zeros, torch.zeros_like, Tensor.new_zeros], 0),
    **dict.fromkeys([torch.ones, torch.ones_like, Tensor.new_ones], 1),
}
# For those that are given the number: its position.
FILLED_FROM = {torch.tensor: 0, torch.full: 1, torch.full_like: 1, Tensor.new_full: 2}
# Two captures must not swap the globals of one module at once.
SWAPPING = Lock()


class UpdateLocations(SourceLocations):
    """A loop over the parameters is no loop to warn of."""

    def locate(self, op: Any = None) -> str:
        _C.locate("optimizer", "", 0, True)
        return "in the update"


class ParameterAccess(TorchFunctionMode):
    """Gives `.grad` and `.data` their meaning in the graph, and notes how new state is filled."""

    def __init__(self, cells: Cells, gradients: dict[Tensor, Tensor | None]) -> None:
        super().__init__()
        self._cells = cells
        self._memory = cells.memory
        self._gradients = gradients

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        # No code of the optimizer's runs under PyTorch's functions, and observing ours is slow.
        return _C.call_unobserved(self._call, function, args, kwargs or {})

    def _call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in (Tensor.grad.__get__, Tensor.grad.__set__):
            if args[0] not in self._gradients:
                raise Unsupported("it uses the .grad of a tensor that is not its parameter")
            if args[1:]:
                self._gradients[args[0]] = args[1]
            return None if args[1:] else self._gradients[args[0]]
        if function == Tensor.data.__get__:
            return args[0].detach()
        if function == Tensor.data.__set__:
            return self._rebind(*args)
        # PyTorch would read the value of a tensor that is given for a number.
        factors = {k: x for k, x in kwargs.items() if k in FACTORS.values() and torch.is_tensor(x)}
        result = function(*args, **kwargs | {k: number_of(x) for k, x in factors.items()})
        position = FILLED_FROM.get(function, len(args))
        fill: Any = args[position] if position < len(args) else FILLED_WITH.get(function)
        if type(fill) in (int, float):
            self._cells.fills[self._memory.alias(result)] = fill
        return result

    def _rebind(self, x: Tensor, data: Tensor) -> None:
        if Type.of(x) != Type.of(data):
            raise Unsupported("it assigns a tensor of another shape or dtype to .data")
        old, new = self._memory.alias(x), self._memory.alias(data)
        # `p.data -= update` assigns what is there already.
        if old.storage is not new.storage or old.fake.stride() != new.fake.stride():
            self._memory.bind(x, new)


@contextmanager
def swapped(scope: dict[str, Any], entries: dict[str, Any], used: UsedState) -> Iterator[None]:
    """Puts those entries in a dict for a while. No guard will watch them."""
    before = {key: scope.get(key, Missing) for key in entries}
    scope.update(entries)
    try:
        yield
    finally:
        for key, value in before.items():
            if value is Missing:
                del scope[key]
            else:
                scope[key] = value
        holder = used.follower.reach.node(scope).contents
        assert holder
        holder.used -= entries.keys()
        holder.before = {key: x for key, x in (holder.before | before).items() if x is not Missing}


def scopes_of(kind: type) -> list[dict[str, Any]]:
    """The globals of the modules that an optimizer's own methods are from."""
    owners = (owner for owner in kind.__mro__ if owner is not torch.optim.Optimizer)
    methods = (getattr(x, "__func__", x) for owner in owners for x in vars(owner).values())
    functions = filter(inspect.isfunction, map(inspect.unwrap, filter(inspect.isfunction, methods)))
    return list({id(one.__globals__): one.__globals__ for one in functions}.values())


def refuse_costly_read(cells: Cells, value: _C.Tensor) -> None:
    """To find a gradient's value takes a backward pass, and a step count has another each time."""
    known = cells.settings + (cells.counters if value.dtype == _C.DType.bool else [])
    if _C.make_probe(value, known) is None:
        error = Unsupported("a way to give Python a value that changes with every update")
        error.lack = str(error)
        raise error


def describe(error: Exception) -> str:
    """With the line of the optimizer's code that it came from."""
    frames = traceback.extract_tb(error.__traceback__)
    steps = [i for i, frame in enumerate(frames) if frame.name == "step"]
    place = ""
    if steps:
        file = frames[steps[-1]].filename
        line = [frame.lineno for frame in frames if frame.filename == file][-1]
        place = f", at {file}:{line}"
    if not isinstance(error, Unsupported):
        return f"its capture raised {type(error).__name__}: {error}".splitlines()[0] + place
    return (f"Gradatim lacks {error.lack}" if error.lack else str(error)) + place


class CapturedUpdate:
    def __init__(self, optimizer: torch.optim.Optimizer, name: str) -> None:
        self.failure: str | None = None
        self._optimizer = optimizer
        # Its attributes, even while a capture has put others in their place.
        self._real = vars(optimizer)
        self._name = name
        self._spares = Spares()
        self._excerpts = Excerpts(optimizer)
        # The numbers in groups and attributes that have changed, and so are inputs.
        self._varying: set[tuple[Hashable, Any]] = set()
        self._layouts: dict[Hashable, dict[Any, Any]] = {}
        # For the rest of what the code uses, by its path and the parameters that have gradients.
        self._guards: dict[Hashable, Guards] = {}
        self._broken_guards = 0
        self._paths: set[frozenset[Any]] = set()
        self._signature: Any = None
        self._changes = 0

    # ---- The real dicts

    def _settings(self) -> list[Source]:
        """The optimizer's plain attributes, and then its groups."""
        name = self._name

        def attributes() -> dict[str, Any]:
            items = self._real.items()
            return {key: x for key, x in items if type(x) in SCALARS and key not in IGNORED}

        def source(identity: str, name: str, read: Any, write: Any) -> Source:
            def varies(key: Any) -> bool:
                return key == "lr" or (identity, key) in self._varying

            return Source(identity, name, read, write, varies)

        sources = [source("attributes", f"{name}.{{}}", attributes, lambda: self._real)]
        for i in range(len(self._real["param_groups"])):
            group = functools.partial(lambda i: self._real["param_groups"][i], i)
            sources.append(source(f"group {i}", f"{name}.{{}}" + f".{i}" * (i > 0), group, group))
        return sources

    def _state_of(self, parameter: Tensor, name: str) -> Source:
        return Source(
            id(parameter),
            f"{self._name}.{{}}.{name}",
            lambda: self._real["state"].get(parameter, {}),
            lambda: self._real["state"].setdefault(parameter, {}),
            lambda _: True,
        )

    def _other_state(self) -> Source:
        return Source(
            id(self),
            f"{self._name}.{{}}",
            lambda: {key: x for key, x in self._real["state"].items() if not torch.is_tensor(key)},
            lambda: self._real["state"],
            lambda _: True,
        )

    def _layout(self, source: Source) -> dict[Any, Any]:
        layout, before = source.layout(), self._layouts.get(source.identity, {})
        if layout != before:
            changed = (key for key in layout.keys() & before.keys() if layout[key] != before[key])
            self._varying.update((source.identity, key) for key in changed)
            layout = self._layouts[source.identity] = source.layout()
        return layout

    def signature(self) -> Any:
        if any(guards.broken() for guards in self._guards.values()):
            self._guards.clear()
            self._broken_guards += 1
        state = self._optimizer.state
        return (
            type(self._optimizer).step,
            self._broken_guards,
            list(map(self._layout, self._settings())),
            {
                id(key) if torch.is_tensor(key) else key: layout_of(value, varies=True)
                for key, value in state.items()
                if type(value) is not dict or value
            },
        )

    # ---- Capturing

    def record(self, builder: Builder, gradients: Gradients) -> Commit:
        signature = self.signature()
        self._changes += signature != self._signature
        self._signature = signature
        try:
            if self._changes > MAX_CHANGES:
                raise Unsupported("what it keeps or reads in Python changes with every update")
            with SWAPPING:
                capture = functools.partial(self._record, builder, gradients)
                commits = self._excerpts.record(builder, gradients, signature, capture)
        except Exception as error:
            kind = type(self._optimizer).__name__
            self.failure = f"{kind}.step cannot be compiled: {describe(error)}"
            raise Retry from error

        has_run = False

        def commit() -> None:
            nonlocal has_run
            self._changes, has_run = 0 if has_run else self._changes, True
            for one in commits:
                one()

        return commit

    def _record(self, builder: Builder, gradients: Gradients) -> list[Commit]:
        optimizer, recorder, memory = self._optimizer, builder.recorder, builder.recorder.memory
        cells, name_of = Cells(builder, self._spares), names_of(builder.model)
        versions = {given: given.alias.storage.version for given in memory.inputs}
        attributes, *sources = self._settings()
        own = Table(cells, attributes)
        # Loops over the parameters compute the same, and the compiler fuses them.
        groups = [
            Table(cells, one, params=one.read()["params"], foreach=False, fused=False)
            for one in sources
        ]
        states = States(
            list(filter(torch.is_tensor, optimizer.state)),
            lambda parameter: Table(cells, self._state_of(parameter, name_of(parameter))),
            Table(cells, self._other_state()),
        )
        fakes: dict[Tensor, Tensor | None] = dict.fromkeys(parameters_of(optimizer))
        for parameter, gradient in gradients.items():
            like = Type.of(parameter)
            fake = fakes[parameter] = memory.blank(like, memory.alias(parameter).fake.stride())
            memory.add(fake, cast(gradient, like.dtype))

        speculation = recorder.speculation
        assert speculation
        speculation.defers, speculation.check = True, functools.partial(refuse_costly_read, cells)
        first = len(speculation.decisions)
        stand_ins = {"param_groups": groups, "state": states}
        guards = self._observe(builder, ParameterAccess(cells, fakes), own, stand_ins)
        path = frozenset((one.place, one.bits) for one in speculation.decisions[first:])
        self._paths.add(path)
        if len(self._paths) > MAX_PATHS:
            raise Unsupported(f"it has taken over {MAX_PATHS} paths through its code")
        self._guards[path, frozenset(map(id, gradients))] = guards

        for given in memory.inputs:
            if given.real in fakes and memory.alias(given.real) is not given.alias:
                builder.stores[given.placeholder] = cells.keep(
                    given.real, "a parameter's new .data"
                )
            elif given.alias.storage.version > versions.get(given, 0):
                builder.stores[given.placeholder] = given.alias.read()
        commits = [one for table in (own, *groups, *states.tables()) for one in table.finish()]
        cells.sort()
        self._varying.update(cells.changed)
        if cells.changed:
            builder.unsettled = "changes the layout of the optimizer's state"
        return commits

    def _observe(
        self, builder: Builder, access: ParameterAccess, own: Table, stand_ins: dict[str, Any]
    ) -> Guards:
        """Runs `step` with those attributes. It may change no Python state but the tables."""
        optimizer, recorder = self._optimizer, builder.recorder
        step = type(optimizer).step
        # Its outermost wrapper only calls hooks, and there are none.
        step = step.__wrapped__ if getattr(step, "hooked", False) else step
        used = UsedState({"optimizer": optimizer, "step": step})
        recorder.locations = UpdateLocations()
        observer = recorder.observer = Observer(lambda *_: nullcontext(), refuse_builtin)
        given, attributes = dict(own), vars(optimizer)
        with used.undone_on_error(), ExitStack() as stack:
            self._real = dict(attributes)
            stack.callback(setattr, self, "_real", attributes)
            stack.enter_context(swapped(attributes, given | stand_ins, used))
            for scope in scopes_of(type(optimizer)):
                stack.enter_context(swapped(scope, lazy_globals(scope), used))
            with (
                without_autocast(),
                recorder.listening(),
                Reads(),
                access,
                observer.feeding(used.follower),
            ):
                observer.call(functools.partial(step, optimizer))
            if any(attributes[key] is not value for key, value in stand_ins.items()):
                raise Unsupported("it replaces its state or its groups")
            own.update({key: attributes[key] for key in given if attributes[key] is not given[key]})
            for key in attributes.keys() - self._real.keys():
                if type(attributes[key]) in (*SCALARS, Number):
                    own[key] = attributes.pop(key)

        with used.undone_on_error():
            for site, _, new in used.changes():
                # A cache may fill, though not with a tensor of this call.
                fakes = fakes_in(new, recorder.memory, used.reached.references)
                if not isinstance(site.holder, Cache) or next(fakes, None) is not None:
                    raise Unsupported(f"it changes {site}")
            if cause := used.hidden_use():
                raise Unsupported(f"it {cause}")
            shared = [optimizer.state, *optimizer.param_groups]
            if any(id(one) in used.reached.references for one in shared):
                raise Unsupported("it shares its state or its groups with another object")
        # The graph takes the tensors that it was captured with, so none may be replaced.
        used.sites.clear()
        builder.also_reached.update(used.reached.references, map(id, parameters_of(optimizer)))
        return Guards(used, [])
