"""Capturing again, as for a new shape, without following every name again.

What a follower finds depends only on the functions that run, on the objects that they have at hand,
and on the state from before the run. A *trail* is a digest of the first two at each step of a run.
While the guards of a *precedent* hold, a run that keeps to its trail can use no other state, and so
shares those guards. A run that leaves the trail is undone, and starts again under a follower.
"""

import types
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode

from gradatim import _C
from gradatim._C import Event
from gradatim._torch.python_state.follower import Follower
from gradatim._torch.python_state.guards import Guards
from gradatim._torch.python_state.holders import Buffer, Holder, RandomState
from gradatim._torch.python_state.observer import Observer, Result
from gradatim._torch.python_state.reach import OPERATOR_TABLES, Reached
from gradatim._torch.python_state.state import Change, UsedState, changes_in

# A follower does not look inside these.
OPAQUE = [FakeTensor, types.GeneratorType, types.FrameType, types.TracebackType, *OPERATOR_TABLES]
TAKE_NAMES = (getattr, hasattr, setattr, delattr, vars)


class LeftTrail(BaseException):
    """Asks for another capture. It is no `Exception`, so that the user's code lets it pass."""


def own_modes() -> list[type]:
    """PyTorch's Python handles these, and they lead to the whole capture."""
    return [x for x in TorchFunctionMode.__subclasses__() if x.__module__.startswith("gradatim.")]


def uses_in(reached: Reached) -> set[Any]:
    return {
        (type(x), id(x.owner), x.is_whole or frozenset(x.used), x in reached.drawn_only)
        for x in reached.holders
    }


class Precedent:
    """A capture that has changed no Python state."""

    def __init__(self, state: UsedState, guards: Guards, parameters: list[torch.Tensor]) -> None:
        self.guards = guards
        self.reached = state.reached
        self.sites = state.sites
        self.trail: list[_C.Mark] = []
        self._parameters = set(map(id, parameters))
        # Like the reached objects they count by their addresses, which no other may come to have.
        self.kept: dict[int, Any] = {}
        self.digests = _C.Digests(list(self.reached.references), OPAQUE + own_modes())

    def holds(self) -> bool:
        guards = self.guards
        return not (guards.broken() or guards.have_inputs_changed() or guards.has_replacements)

    def has_parameters(self, parameters: list[torch.Tensor]) -> bool:
        """The guards leave their types to the program, which must therefore take them all."""
        return self._parameters <= set(map(id, parameters))

    def adopt_trail(self, state: UsedState) -> bool:
        """Takes that of a later run, if these guards cover all that it used."""
        writer, reached = state.follower, state.reached
        if not (isinstance(writer, TrailWriter) and writer.is_complete()):
            return False
        if reached.references.keys() - self.reached.references.keys():
            return False
        if uses_in(reached) - uses_in(self.reached):
            return False
        self.trail = writer.trail
        self.reached.called |= reached.called
        return True


class Stores:
    """What one run has put in the state that a precedent used."""

    def __init__(self, reached: Reached) -> None:
        self._holders = [holder for holder in reached.holders if not holder.is_polled]
        self._owners = [holder.owner for holder in self._holders]
        self._fingerprints = _C.Fingerprints()
        self._fingerprints.update(self._owners)
        self._polled = [holder for holder in reached.holders if holder.is_polled]
        # Arrays and generators hold no objects, and are slow to read.
        self._watched = [x for x in self._polled if not isinstance(x, Buffer | RandomState)]
        # By the position of a holder, the entries in which it differs from the start of the run.
        self._entries: dict[int, list[Any]] = {}

    def so_far(self) -> Any:
        for i in self._fingerprints.update(self._owners):
            self._entries.pop(i, None)
            if entries := self._holders[i].changes():
                self._entries[i] = [self._owners[i], entries]
        with torch._C.DisableTorchFunction():
            return list(self._entries.values()), [holder.changes() for holder in self._watched]

    def holders(self) -> list[Holder]:
        """Those that may have changed."""
        self.so_far()
        return [*map(self._holders.__getitem__, self._entries), *self._polled]


class TrailWriter(Follower):
    def __init__(self, precedent: Precedent) -> None:
        super().__init__()
        self.trail: list[_C.Mark] = []
        self._precedent = precedent
        self._stores = Stores(precedent.reached)
        self._marked_at = 0
        self._has_gaps = False

    def is_complete(self) -> bool:
        return not (self._has_gaps or self.flags or self.reach.depends_on_numbers)

    def _mark(
        self, event: Event, value: Any, frame: types.FrameType | None, *, stores: bool = False
    ) -> None:
        if self._has_gaps:
            return
        stores |= self._marked_at != self.reach.stores
        self._marked_at = self.reach.stores
        stored, precedent = self._stores.so_far() if stores else None, self._precedent
        if mark := precedent.digests.mark(event, value, frame, stored, precedent.kept):
            self.trail.append(mark)
        else:
            self._has_gaps = True

    def enter(self, frame: types.FrameType) -> None:
        super().enter(frame)
        self._mark(Event.call, None, frame)

    def leave(self, result: Any) -> None:
        running = self._stack[-1]
        followed_at = running.followed_at
        super().leave(result)
        has_followed = running.followed_at != followed_at
        self._mark(Event.result, result, running.frame if has_followed else None)

    def call_builtin(self, builtin: Any) -> None:
        super().call_builtin(builtin)
        running, takes_names = self._stack[-1], builtin in TAKE_NAMES
        frame = running.frame if takes_names else None
        self._mark(Event.builtin, builtin, frame, stores=takes_names and running.stores)

    def use_wholly(self, values: list[Any]) -> None:
        super().use_wholly(values)
        self._mark(Event.whole, values, None)

    def add_root(self, name: str, value: Any) -> None:
        super().add_root(name, value)
        self._mark(Event.root, value, None)


class Retracer(_C.Retracer):
    """It raises `LeftTrail` before the code can do anything new."""

    def __init__(self, precedent: Precedent, stores: Stores) -> None:
        super().__init__(precedent.digests, precedent.trail)
        self.stores = stores.so_far

    def leave_trail(self) -> NoReturn:
        raise LeftTrail


class RetracedState(UsedState):
    """That of a run which is to keep to its precedent's trail, and to change nothing."""

    def __init__(self, precedent: Precedent) -> None:
        super().__init__({})
        self._stores = Stores(precedent.reached)
        self.precedent = precedent
        self.reached, self.sites = precedent.reached, precedent.sites
        # No guard has looked at these since the precedent ran.
        for holder in self.reached.drawn_only:
            holder.before = holder.read()

    def changes(self) -> list[Change]:
        return [change for x in self._stores.holders() for change in changes_in(x)]

    def run(self, observer: Observer, function: Callable[[], Result]) -> Result:
        observer.retracer = Retracer(self.precedent, self._stores)
        try:
            result = observer.call(function)
        finally:
            observer.retracer = None
        if self.changes():
            raise LeftTrail
        return result
