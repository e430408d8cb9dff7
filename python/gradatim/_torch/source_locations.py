"""Where in the user's program an op comes from."""

import sys
import warnings
from collections import Counter
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from gradatim import _C

LIBRARIES = (
    str(Path(torch.__file__).parent) + "/",
    str(Path(__file__).parents[1]) + "/",
    str(Path(sys.modules["contextlib"].__file__ or "")),
)
GO_BETWEENS = (LIBRARIES[1], LIBRARIES[0] + "overrides.py", LIBRARIES[0] + "utils/_device.py")
# This many runs of one op, from one line of one module, count as an unrolled loop.
LONG_LOOP = 64


def calling_frame() -> FrameType:
    """The nearest that is not ours, and does not just pass a call on to a mode."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(GO_BETWEENS):
        frame = frame.f_back
    return frame


def users_line() -> tuple[str, int]:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(LIBRARIES):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


class Scope:
    """A context in which ops get that scope."""

    __slots__ = ("_locations", "_outer", "_scope")

    def __init__(self, locations: "SourceLocations", scope: str) -> None:
        self._locations, self._scope = locations, scope

    def __enter__(self) -> None:
        self._outer, self._locations.scope = self._locations.scope, self._scope

    def __exit__(self, *exception: object) -> None:
        self._locations.scope = self._outer


class SourceLocations:
    def __init__(self) -> None:
        self.scope = ""
        # The line of the FX node being run, if any. Otherwise the line comes from the stack.
        self.line: tuple[str, int] | None = None
        self._counts: Counter[Any] | None = Counter()

    def inside(self, scope: str) -> "Scope":
        return Scope(self, scope)

    def locate(self, op: Any = None) -> str:
        """Attributes what is recorded next to the current place, and describes that."""
        file, line = self.line or users_line()
        _C.locate(self.scope, file, line, False)
        if op is not None and self._counts is not None:
            key = (op, self.scope, file, line)
            self._counts[key] += 1
            if self._counts[key] == LONG_LOOP:
                self._counts = None
                message = (
                    "a long loop is unrolled here, which is slow to compile; gradatim.scan "
                    "compiles its body once"
                )
                warnings.warn_explicit(message, UserWarning, file, line)
        return (f"at {file}:{line}" if file else "at an unknown line") + (
            f", in {self.scope}" if self.scope else ""
        )
