"""A `type` for captured code, under which `type(x) is torch.Tensor` holds as in eager mode.

The code gets fake tensors and stand-ins for numbers. The builtin asks them nothing, so while a
function that calls it runs, a global of that name hides it.
"""

import functools
import types
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from gradatim._torch.numbers import Number
from gradatim._torch.process_wide import Shared
from gradatim._torch.python_state.mentions import instructions_of


class PassesForType(type):
    """Other code of the module may use the name in any way meanwhile."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        kind = type(*args, **kwargs)
        return torch.Tensor if kind is FakeTensor else args[0].kind if kind is Number else kind

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, type)

    def __getitem__(cls, argument: Any) -> Any:
        return types.GenericAlias(type, argument)


class ExactType(type, metaclass=PassesForType):
    pass


# By the id of a module's globals.
HIDING: dict[int, Shared] = {}


@functools.lru_cache(4096)
def calls_type(code: types.CodeType) -> bool:
    return "type" in code.co_names and any(
        one.opname == "LOAD_GLOBAL" and one.argval == "type" for one in instructions_of(code)
    )


@contextmanager
def hiding_builtin(scope: dict[str, Any]) -> Iterator[None]:
    scope.setdefault("type", ExactType)
    try:
        yield
    finally:
        if scope.get("type") is ExactType:
            del scope["type"]


def exact_types_in(frame: types.FrameType) -> AbstractContextManager[None]:
    scope = frame.f_globals
    return HIDING.setdefault(id(scope), Shared(functools.partial(hiding_builtin, scope)))
