"""The paths that calls of one signature have taken, and when there are too many to compile."""

import warnings

from gradatim import _C
from gradatim._torch.speculation import Decision

# LayerDrop alone has 2^layers.
MAX_PATHS = 16


class Paths:
    def __init__(self) -> None:
        # Whether the latest call took the path of the one before, so that the next likely will.
        self.is_steady = True
        self._programs: set[str] = set()
        self._latest: list[bytes] = []
        # The decision at which paths last parted.
        self._fork: Decision | None = None
        self._is_random = False
        self._has_warned = False

    def add(self, decisions: list[Decision], outline: str) -> None:
        """Notes a capture. One that only the Python state has caused does not count."""
        path = [decision.bits for decision in decisions]
        if path == self._latest:
            return
        pairs = zip(decisions, self._latest, strict=False)
        self._fork = next((new for new, old in pairs if new.bits != old), self._fork)
        self._is_random |= any(decision.is_random for decision in decisions)
        self._programs.add(outline)
        self._latest = path

    @property
    def are_too_many(self) -> bool:
        return len(self._programs) >= MAX_PATHS

    @property
    def are_abandoned(self) -> bool:
        """Whether even the compiled paths must be left unused.

        An uncompiled call draws its own random numbers. If that were a second draw, made only after
        a rare outcome, then rare outcomes would become rarer.
        """
        return self.are_too_many and self._is_random

    def report_uncompiled(self, has_budget: bool) -> None:
        file, line = self._fork.place if self._fork else ("", 0)
        cause = (
            f"this step has compiled {MAX_PATHS} paths through its Python, which branches on a "
            f"tensor's value at {file}:{line}"
        )
        remedy = "Use torch.where for that branch, or switch it off, as with layerdrop=0"
        if has_budget:
            raise _C.Error(f"{cause}, and cannot keep its memory budget uncompiled. {remedy}")
        if not self._has_warned:
            self._has_warned = True
            which = "calls" if self._is_random else "calls that take another path"
            message = f"{cause}. From now on {which} run uncompiled. {remedy}"
            warnings.warn_explicit(message, UserWarning, file, line)
