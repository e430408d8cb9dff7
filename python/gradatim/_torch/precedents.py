"""Whether a step's next capture follows its Python, or keeps to the trail of an earlier one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gradatim._torch.arguments import Arguments
from gradatim._torch.capture import Call, Captured
from gradatim._torch.python_state.follower import Follower
from gradatim._torch.python_state.guards import Guards
from gradatim._torch.python_state.state import UsedState
from gradatim._torch.python_state.trails import LeftTrail, Precedent, RetracedState, TrailWriter


class Precedents:
    """A first capture shows which objects are old, a second leaves a trail, and the rest use it."""

    def __init__(self, followed_by: Callable[[Follower | None], UsedState]) -> None:
        self._followed_by = followed_by
        self._latest: Precedent | None = None

    def drop_if_outdated(self) -> None:
        """It would keep alive a tensor that has been replaced."""
        if self._latest and self._latest.guards.has_replacements:
            self._latest = None

    @contextmanager
    def state_for(self, arguments: Arguments) -> Iterator[UsedState]:
        """For one capture, whose changes are undone if it fails."""
        # Only a follower can tell whether the code uses a decoy.
        if self._latest and (arguments.hidden or not self._latest.holds()):
            self._latest = None
        precedent = self._latest
        if precedent and precedent.trail:
            state: UsedState = RetracedState(precedent)
        else:
            state = self._followed_by(TrailWriter(precedent) if precedent else None)
        try:
            with state.undone_on_error():
                yield state
        except LeftTrail:
            assert precedent
            precedent.trail = []
            raise

    def guards_for(self, state: UsedState, captured: Captured) -> Guards | None:
        """None if the capture serves only its own call."""
        if captured.unsettled:
            return None
        parameters = [slot.fetch(Call([])) for slot in captured.slots if slot.kind == "parameter"]
        precedent, is_retraced = self._latest, isinstance(state, RetracedState)
        may_share = precedent and precedent.has_parameters(parameters) and not captured.writes_state
        if precedent and may_share and (is_retraced or precedent.adopt_trail(state)):
            return precedent.guards
        if is_retraced:
            raise LeftTrail
        guards = Guards(state, parameters)
        self._latest = None if captured.writes_state else Precedent(state, guards, parameters)
        return guards
