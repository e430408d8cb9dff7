"""The captures of a step, and which of them may serve a call."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from gradatim import _C
from gradatim._torch.capture import Captured
from gradatim._torch.hooks import GradientHooks
from gradatim._torch.paths import MAX_PATHS, Paths
from gradatim._torch.python_state.guards import Guards
from gradatim._torch.source_locations import users_line
from gradatim._torch.speculation import Decision

MAX_REPLAYS = 64
# A call may have to try the guards of all that have its signature.
MAX_FOR_SIGNATURE = 8
# The number of captures in a row that gets a warning: if the step itself is the cause, and if not.
MAX_UNSETTLED = 3
MAX_BROKEN = 20


@dataclass(eq=False)
class Replay:
    setting: Any
    signature: Any
    # Equal for captures of the same Python state.
    mode: object
    # With tensors that have no memory.
    arguments: Any
    captured: Captured
    # None if the capture serves only its own call.
    guards: Guards | None
    graph: _C.Graph
    # The graph's inputs beyond the capture's slots.
    numbers: list[torch.Tensor]
    hooks: GradientHooks
    decisions: list[Decision]
    # Shared by all captures for its signature, so that no change of setting lifts the cap.
    paths: Paths

    def fork(self, path: list[bytes]) -> str | None:
        """Names the first of its decisions that differs from the path's."""
        for decision, bits in zip(self.decisions, path, strict=False):
            if decision.bits != bits:
                return "the value that it reads at {}:{}".format(*decision.place)
        return None


class Replays:
    def __init__(self) -> None:
        # The one that was used last is last.
        self._replays: list[Replay] = []
        self._captures_in_a_row = 0
        self._broken: str | None = None
        self._has_warned = False

    def _alike(self, setting: Any, signature: Any) -> Iterator[Replay]:
        for replay in self._replays[::-1]:
            if replay.signature == signature and replay.setting == setting:
                yield replay

    def paths(self, signature: Any) -> Paths:
        alike = (one.paths for one in self._replays[::-1] if one.signature == signature)
        return next(alike, None) or Paths()

    def candidates(self, setting: Any, signature: Any, path: list[bytes]) -> Iterator[Replay]:
        """Those whose guards hold, and that agree with `path`, which may grow meanwhile."""
        self._broken = None
        for replay in self._alike(setting, signature):
            if replay.guards and not replay.fork(path):
                cause = "a hook" if replay.hooks.have_changed() else replay.guards.broken()
                if cause is None:
                    yield replay
                self._broken = self._broken or cause or replay.fork(path)

    def note_use(self, replay: Replay) -> None:
        self._replays.remove(replay)
        self._replays.append(replay)
        self._captures_in_a_row = 0

    def current_mode(self, setting: Any) -> object:
        # Trying the latest of each mode is enough.
        for replay in {one.mode: one for one in self._replays if one.guards}.values():
            guards = replay.guards
            if (
                guards
                and replay.setting == setting
                and not (
                    guards.broken() or guards.have_inputs_changed() or replay.hooks.have_changed()
                )
            ):
                return replay.mode
        return object()

    def add(self, replay: Replay) -> None:
        kept = (one for one in self._replays if one.guards or one.signature != replay.signature)
        self._replays = [*kept, replay]
        alike = [one for one in self._replays if one.signature == replay.signature]
        if len(alike) > MAX_FOR_SIGNATURE + MAX_PATHS * bool(replay.decisions):
            self._replays.remove(alike[0])
        del self._replays[:-MAX_REPLAYS]
        self._count(replay.captured.unsettled)

    def remove(self, replay: Replay) -> None:
        self._replays.remove(replay)

    def in_latest_mode(self) -> list[Replay]:
        return [one for one in self._replays if one.mode is self._replays[-1].mode]

    def unsettled(self) -> list[Replay]:
        """Earlier ones that served only their own call, if the state is still the latest one's."""
        guards = self._replays[-1].guards
        return (
            [one for one in self._replays if not one.guards]
            if guards and not guards.broken()
            else []
        )

    def _count(self, unsettled: str | None) -> None:
        self._captures_in_a_row += bool(unsettled or self._broken)
        if self._has_warned or self._captures_in_a_row < (
            MAX_UNSETTLED if unsettled else MAX_BROKEN
        ):
            return
        self._has_warned = True
        cause = f"it {unsettled}" if unsettled else f"{self._broken} changes between calls"
        warnings.warn_explicit(
            f"this step runs its Python again in every call, which is right but slow, since "
            f"{cause}. Do that between steps and pass the value in a tensor, or return what "
            "you log",
            UserWarning,
            *users_line(),
        )
