"""Changes to PyTorch's global state, which captures on several threads have to share."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from torch.utils import _python_dispatch

from gradatim._lock import Lock


class Shared:
    """The first thread to come enters the context, and the last to go leaves it."""

    def __init__(self, context: Callable[[], AbstractContextManager[None]]) -> None:
        self._context = context
        self._entered = ExitStack()
        self._users = 0
        self._lock = Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._entered.enter_context(self._context())
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._entered.close()


@Shared
@contextmanager
def mode_flags_restored() -> Iterator[None]:
    """A dispatch mode sets global flags, and on leaving puts back the values that it found.

    If two threads overlap, the flags stay set, and Dynamo then compiles nothing.
    """
    flags = vars(_python_dispatch)
    before = {name: value for name, value in flags.items() if name.startswith("_is_in_")}
    try:
        yield
    finally:
        flags.update(before)
        _python_dispatch.set_is_in_mode_without_ignore_compile_internals(
            _python_dispatch.is_in_any_mode_without_ignore_compile_internals()
        )
