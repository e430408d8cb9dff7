"""Seeing each function that captured code runs, through this thread's profiling hook."""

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

from gradatim import _C
from gradatim._C import Role
from gradatim._torch.process_wide import Shared
from gradatim._torch.python_state.exact_types import calls_type, exact_types_in
from gradatim._torch.python_state.follower import MODULE_ATTRIBUTE_METHODS, TORCH, Follower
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


@functools.cache
def role_of_file(file: str) -> Role:
    if file.startswith(("<frozen importlib", warnings.__file__)):
        return Role.once
    if file.startswith(PACKAGE):
        return Role.recorder
    if file in BOOKKEEPING:
        return Role.transparent
    if file.startswith(TORCH):
        return Role.user if file.startswith(TORCH + "nn/modules/") else Role.library
    # It patches `typing`, and so runs wherever PyTorch subscripts a type.
    if file.endswith("/typing_extensions.py"):
        return Role.library
    is_standard = file.startswith(STANDARD_LIBRARY) and "-packages/" not in file
    return Role.library if is_standard else Role.user


def role_of(frame: FrameType) -> Role:
    file = frame.f_code.co_filename
    # The cache of subscripted types, which PyTorch's calls to `cast` fill.
    if file == typing.__file__ and frame.f_code.co_name == "inner":
        return Role.once
    # A dataclass's methods have no file of their own.
    return role_of_file(frame.f_globals.get("__file__", file) if file == "<string>" else file)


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

    Either may raise. The hook itself is native, and calls the methods from `describe` on.
    """

    def __init__(
        self,
        in_method: Callable[[torch.nn.Module, CodeType], AbstractContextManager[Any]],
        check: Callable[[Any], None],
    ) -> None:
        self._in_method = in_method
        self._check = check
        self.followers: list[Follower] = []
        self.retracer: _C.Retracer | None = None
        # For each running function, the contexts that it has entered.
        self._contexts: list[list[AbstractContextManager[Any]]] = []

    @contextmanager
    def feeding(self, follower: Follower) -> Iterator[None]:
        self.followers.append(follower)
        try:
            yield
        finally:
            self.followers.pop()

    def use_wholly(self, values: list[Any]) -> None:
        """Counts all their attributes as used, though no observed code names them."""
        self._retrace(_C.Event.whole, values)
        for follower in self.followers:
            follower.use_wholly(values)

    def add_root(self, name: str, value: Any) -> None:
        """The code is about to get at this, though no name leads there."""
        self._retrace(_C.Event.root, value)
        for follower in self.followers:
            follower.add_root(name, value)

    def watch_flag(self, x: torch.Tensor) -> None:
        """Before its `requires_grad` is set."""
        self._retrace(_C.Event.flag, x)
        for follower in self.followers:
            follower.watch_flag(x)

    def _retrace(self, event: _C.Event, value: Any) -> None:
        if self.retracer:
            self.retracer.check(event, value, None)

    def call(self, function: Callable[[], Result]) -> Result:
        hook, outer = _C.ProfileHook(self, torch.nn.Module), sys.getprofile()

        def observed() -> Result:
            hook.install()
            try:
                return function()
            finally:
                is_hooked = sys.getprofile() is hook
                sys.setprofile(outer)
                hook.close()
                while self._contexts:
                    self._exit_contexts()
                # A hook that raises is removed, and the code may have caught the error.
                if not is_hooked:
                    raise hook.take_fault() or Unsupported(
                        "Gradatim cannot compile a call to sys.setprofile; make it between steps"
                    )

        with collector_paused:
            # Hooks are off at a debugger's prompt.
            result: Result = sys.call_tracing(observed, ())
        return result

    @staticmethod
    def describe(frame: FrameType) -> _C.Routine:
        code, role = frame.f_code, role_of(frame)
        # PyTorch's own code tells fake tensors from real ones on purpose.
        is_users = role is Role.user and not code.co_filename.startswith(TORCH)
        first = code.co_varnames[0] if code.co_argcount else None
        mutes = id(code) in MODULE_ATTRIBUTE_METHODS
        return _C.Routine(role, first, mutes, is_reported=is_users and calls_type(code))

    def enter(self, frame: FrameType, module: torch.nn.Module | None, hides_type: bool) -> None:
        contexts = [] if module is None else [entered(self._in_method(module, frame.f_code))]
        self._contexts.append(contexts)
        for follower in self.followers:
            with torch._C.DisableTorchFunction():
                follower.enter(frame)
        if hides_type:
            contexts.append(entered(exact_types_in(frame)))

    def leave(self, result: Any) -> None:
        for follower in self.followers:
            with torch._C.DisableTorchFunction():
                follower.leave(result)
        self._exit_contexts()

    def call_builtin(self, builtin: Any) -> None:
        self._check(builtin)
        for follower in self.followers:
            follower.call_builtin(builtin)

    def _exit_contexts(self) -> None:
        for context in reversed(self._contexts.pop()):
            context.__exit__(None, None, None)
