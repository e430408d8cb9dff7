"""Seeing each function that captured code runs, through this thread's profiling hook."""

import enum
import functools
import gc
import sys
import sysconfig
import typing
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TypeVar

import torch

from gradatim._torch.process_wide import Shared
from gradatim._torch.python_state.exact_types import calls_type, exact_types_in
from gradatim._torch.python_state.follower import MODULE_ATTRIBUTE_METHODS, TORCH, Follower
from gradatim._torch.python_state.values import is_a
from gradatim._torch.types import Unsupported

Result = TypeVar("Result")

PACKAGE = f"{Path(__file__).parents[2]}/"
STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen ")
# They count handles and modules, label profiles, or pass calls on to modes or past Dynamo.
BOOKKEEPING = {
    TORCH + file
    for file in (
        *("utils/hooks.py", "_dynamo/mutation_guard.py", "overrides.py", "_compile.py"),
        *("_library/simple_registry.py", "autograd/profiler.py"),
    )
}


class Role(enum.Enum):
    # It is always observed.
    USER = enum.auto()
    # It is observed if its caller is, and so not while it works for the recorder.
    LIBRARY = enum.auto()
    # It is not observed, though user code that it calls is.
    RECORDER = enum.auto()
    # It is not observed, and what it calls is as if its caller had.
    TRANSPARENT = enum.auto()
    # Nothing under it is observed: eager mode too imports and warns only once.
    ONCE = enum.auto()


@functools.cache
def role_of_file(file: str) -> Role:
    if file.startswith(("<frozen importlib", warnings.__file__)):
        return Role.ONCE
    if file.startswith(PACKAGE):
        return Role.RECORDER
    if file in BOOKKEEPING:
        return Role.TRANSPARENT
    if file.startswith(TORCH):
        return Role.USER if file.startswith(TORCH + "nn/modules/") else Role.LIBRARY
    # It patches `typing`, and so runs wherever PyTorch subscripts a type.
    if file.endswith("/typing_extensions.py"):
        return Role.LIBRARY
    is_standard = file.startswith(STANDARD_LIBRARY) and "-packages/" not in file
    return Role.LIBRARY if is_standard else Role.USER


def role_of(frame: FrameType) -> Role:
    file = frame.f_code.co_filename
    # The cache of subscripted types, which PyTorch's calls to `cast` fill.
    if file == typing.__file__ and frame.f_code.co_name == "inner":
        return Role.ONCE
    # A dataclass's methods have no file of their own.
    return role_of_file(frame.f_globals.get("__file__", file) if file == "<string>" else file)


class Routine:
    """What the observer does for each run of one function."""

    __slots__ = ("code", "first", "hides_type", "mutes", "role")

    def __init__(self, frame: FrameType) -> None:
        code = self.code = frame.f_code
        self.role = role_of(frame)
        # The parameter that may be a module.
        self.first = code.co_varnames[0] if code.co_argcount else None
        self.mutes = id(code) in MODULE_ATTRIBUTE_METHODS
        # PyTorch's own code tells fake tensors from real ones on purpose.
        is_users = self.role is Role.USER and not code.co_filename.startswith(TORCH)
        self.hides_type = is_users and calls_type(code)


def caller_of(frame: FrameType) -> FrameType | None:
    caller = frame.f_back
    while caller and caller.f_code.co_filename in BOOKKEEPING:
        caller = caller.f_back
    return caller


def entered(context: AbstractContextManager[Any]) -> AbstractContextManager[Any]:
    context.__enter__()
    return context


@Shared
@contextmanager
def collector_paused() -> Iterator[None]:
    """The finalizers and callbacks that it runs would pass for calls that the code makes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Observer:
    """`in_method` is entered around each method of a module, and `check` sees each builtin.

    Either may raise.
    """

    def __init__(
        self,
        in_method: Callable[[torch.nn.Module, CodeType], AbstractContextManager[Any]],
        check: Callable[[Any], None],
    ) -> None:
        self._in_method = in_method
        self._check = check
        self._followers: list[Follower] = []
        # Each with the contexts that it has entered.
        self._frames: list[tuple[FrameType, list[AbstractContextManager[Any]]]] = []
        # By the id of the code.
        self._routines: dict[int, Routine] = {}
        self._top: FrameType | None = None
        # The frame under which nothing is observed.
        self._muted: FrameType | None = None
        self._fault: BaseException | None = None

    @contextmanager
    def feeding(self, follower: Follower) -> Iterator[None]:
        self._followers.append(follower)
        try:
            yield
        finally:
            self._followers.pop()

    def use_wholly(self, values: list[Any]) -> None:
        """Counts all their attributes as used, though no observed code names them."""
        for follower in self._followers:
            follower.use_wholly(values)

    def add_root(self, name: str, value: Any) -> None:
        """The code is about to get at this, though no name leads there."""
        for follower in self._followers:
            follower.add_root(name, value)

    def watch_flag(self, x: torch.Tensor) -> None:
        """Before its `requires_grad` is set."""
        for follower in self._followers:
            follower.watch_flag(x)

    def call(self, function: Callable[[], Result]) -> Result:
        hook, outer = self._on_event, sys.getprofile()

        def observed() -> Result:
            sys.setprofile(hook)
            try:
                return function()
            finally:
                is_hooked = sys.getprofile() is hook
                sys.setprofile(outer)
                while self._frames:
                    self._pop()
                # Python removes a hook that raises, and the code may have caught the error.
                if not is_hooked:
                    raise self._fault or Unsupported(
                        "Gradatim cannot compile a call to sys.setprofile; make it between steps"
                    )

        with collector_paused:
            # Hooks are off at a debugger's prompt.
            result: Result = sys.call_tracing(observed, ())
        return result

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        try:
            if event == "call":
                if self._muted is None:
                    key = id(frame.f_code)
                    routine = self._routines.get(key)
                    if routine is None:
                        routine = self._routines[key] = Routine(frame)
                    role = routine.role
                    if role is Role.USER or (
                        role is Role.LIBRARY and caller_of(frame) is self._top
                    ):
                        self._enter(frame, routine)
                    elif role is Role.ONCE:
                        self._muted = frame
            elif frame is self._top:
                if event == "return":
                    self._leave(argument)
                elif event == "c_call":
                    self._check(argument)
                    for follower in self._followers:
                        follower.call_builtin(argument)
            elif frame is self._muted and event == "return":
                self._muted = None
        except BaseException as error:
            self._fault = error
            raise

    def _enter(self, frame: FrameType, routine: Routine) -> None:
        contexts: list[AbstractContextManager[Any]] = []
        if routine.first and is_a(first := frame.f_locals.get(routine.first), torch.nn.Module):
            contexts.append(entered(self._in_method(first, routine.code)))
        self._frames.append((frame, contexts))
        self._top = frame
        if routine.mutes:
            self._muted = frame
        with torch._C.DisableTorchFunction():
            for follower in self._followers:
                follower.enter(frame)
        if routine.hides_type:
            contexts.append(entered(exact_types_in(frame)))

    def _leave(self, result: Any) -> None:
        with torch._C.DisableTorchFunction():
            for follower in self._followers:
                follower.leave(result)
        self._pop()
        self._muted = None
        self._top = self._frames[-1][0] if self._frames else None

    def _pop(self) -> None:
        _, contexts = self._frames.pop()
        while contexts:
            contexts.pop().__exit__(None, None, None)
