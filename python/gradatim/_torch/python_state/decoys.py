"""Finding out that code does not read a value, by giving it a decoy which reports any use.

The names that code mentions cannot show that: a file name goes wherever its batch goes.
"""

import dis
import enum
import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

from gradatim._C import Role
from gradatim._torch.python_state.follower import Follower
from gradatim._torch.python_state.mentions import instructions_of, start_of, variables_before
from gradatim._torch.python_state.observer import role_of
from gradatim._torch.python_state.values import held_in, is_a

Result = TypeVar("Result")

# Special methods that do not use an instance's value.
NOT_USES = {
    *("__class__", "__class_getitem__", "__init_subclass__", "__subclasshook__", "__set_name__"),
    *("__new__", "__init__", "__del__", "__getattribute__", "__getattr__", "__get__"),
}
# They tell objects apart, and call no method of theirs.
IDENTIFIERS = {"type", "id", "is_", "is_not"}
# A built-in type's comparisons give `NotImplemented` for a decoy, if they are called by name.
IDENTIFYING_ATTRIBUTES = {
    *("is_", "is_not", "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"),
}
IDENTIFYING_OPS = {"MATCH_SEQUENCE", "MATCH_MAPPING"}
REFUSALS = (TypeError, ValueError, RuntimeError)
# Their C code passes a decoy on, calls its methods or refuses it. That of others, such as json's,
# may take it for an object of an unknown class, and go on.
KNOWN_PACKAGES = {
    *("builtins", "torch", "math", "itertools", "typing", "types", "_abc", "_warnings", "sys"),
    *("collections", "_collections", "functools", "_functools", "operator", "_operator"),
}
SINGLETONS = (type(None), bool, type(...))


class ValuesRead(BaseException):
    """Ends a run that needs the values behind decoys. `except Exception` lets it pass."""

    def __init__(self, keys: Iterable[Any]) -> None:
        self.keys = set(keys)


class Decoy:
    """It shows only its value's class. No built-in function takes it for a string or a number."""

    __slots__ = ("facts",)

    def __getattribute__(self, name: str) -> Any:
        kind, _, _ = facts_of(self)
        if name == "__class__":
            return kind
        if kind.__dictoffset__ or hasattr(kind, name) or hasattr(kind, "__getattr__"):
            report_use(self)
        raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")


def facts_of(decoy: Decoy) -> tuple[type, Any, set[Any]]:
    """The class of the value, its key, and where to note that key if it is used."""
    facts: tuple[type, Any, set[Any]] = object.__getattribute__(decoy, "facts")
    return facts


def report_use(decoy: Decoy, *_: Any, **__: Any) -> NoReturn:
    _kind, key, used = facts_of(decoy)
    # An extension may swallow the exception.
    used.add(key)
    raise ValuesRead(used)


@functools.lru_cache(256)
def decoy_class(kind: type) -> type:
    """It has the same special methods, by which abstract base classes go."""
    members = {name: one for base in reversed(kind.__mro__) for name, one in vars(base).items()}
    methods = {
        name: report_use if callable(member) else None
        for name, member in members.items()
        if name.startswith("__")
        and name not in NOT_USES
        and (callable(member) or name == "__hash__")
    }
    return type("Decoy", (Decoy,), {"__slots__": (), **methods})


def can_be_hidden(value: Any) -> bool:
    return not (is_a(value, (*SINGLETONS, enum.Enum)) or callable(value))


def decoys_for(values: dict[Any, Any]) -> dict[Any, Decoy]:
    used: set[Any] = set()
    kinds: dict[Any, type] = {key: type(value) for key, value in values.items()}
    decoys = {key: decoy_class(kind)() for key, kind in kinds.items()}
    for key, decoy in decoys.items():
        object.__setattr__(decoy, "facts", (type(values[key]), key, used))
    return decoys


def report_uses_in(values: Iterable[Any]) -> None:
    """Counts each decoy that they hold as used."""
    for decoy in (found := list(held_in(values, Decoy))):
        _, key, used = facts_of(decoy)
        used.add(key)
    if found:
        report_use(found[0])


@functools.lru_cache(4096)
def identified_variables(code: types.CodeType) -> set[str]:
    """Those from which a decoy may get to `is`, `type` or the like, which do not report it."""
    instructions = instructions_of(code)
    tests = []
    for before, now in itertools.pairwise(instructions):
        if now.opname in IDENTIFYING_OPS or (now.opname == "IS_OP" and not is_singleton(before)):
            tests.append(now)
        elif (now.opname == "LOAD_GLOBAL" and now.argval in IDENTIFIERS) or (
            now.opname.startswith("LOAD_") and now.argval in IDENTIFYING_ATTRIBUTES
        ):
            # Unless it is called on the spot, it may be called at any later time.
            later = (one for one in instructions if one.offset > now.offset)
            calls = (one for one in later if one.opname == "CALL")
            own = (one for one in calls if start_of(one) == start_of(now))
            tests.append(next(own, instructions[-1]))
    if not tests:
        return set()
    return variables_before(max(tests, key=lambda one: one.offset), instructions)


def is_singleton(instruction: dis.Instruction) -> bool:
    return instruction.opname == "LOAD_CONST" and is_a(instruction.argval, SINGLETONS)


def is_known(module: Any) -> bool:
    return str(module).partition(".")[0] in KNOWN_PACKAGES


@functools.lru_cache(4096)
def is_unknown_c_class(kind: type) -> bool:
    native = (types.BuiltinFunctionType, types.WrapperDescriptorType)
    return not is_known(kind.__module__) and any(
        is_a(vars(base).get(name), native) and not is_known(base.__module__)
        for base in kind.__mro__
        for name in ("__new__", "__call__")
    )


def class_of(value: Any) -> Any:
    """A class stands for itself, as the owner of its constructor and its class methods."""
    return value if is_a(value, type) else type(value)


def runs_unknown_c_code(value: Any) -> bool:
    """If it is called."""
    if is_a(value, functools.partial):
        return runs_unknown_c_code(value.func)
    if is_a(value, types.BuiltinFunctionType):
        if value.__module__:
            return not is_known(value.__module__)
        return is_unknown_c_class(class_of(value.__self__))
    return callable(value) and is_unknown_c_class(class_of(value))


def on_use(frame: types.FrameType, values: list[Any]) -> None:
    """No hook shows the arguments of C code, so it may get whatever its caller has at hand."""
    # `identified_variables` covers these two where the code names them.
    aliased = [one for one in (type, id) if one.__name__ not in frame.f_code.co_names]
    if any(runs_unknown_c_code(value) or any(value is one for one in aliased) for value in values):
        report_uses_in(frame.f_locals.values())


def on_event(frame: types.FrameType, event: str, argument: Any) -> Any:
    """Sees the uses that call no method of a decoy. A built-in refuses it with an error."""
    if event == "call":
        # As for the observer, a library counts only while it works for the user's code.
        role, caller = role_of(frame), frame.f_back
        if not (role is Role.user or (role is Role.library and caller and caller.f_trace)):
            return None
        frame.f_trace_lines = False
    is_refused = event == "exception" and issubclass(argument[0], REFUSALS)
    if is_refused:
        report_uses_in(frame.f_locals.values())
    elif variables := identified_variables(frame.f_code):
        report_uses_in(map(frame.f_locals.get, variables))
    return on_event


def call_without_using(
    decoys: list[Decoy], follower: Follower, function: Callable[[], Result]
) -> Result:
    """Raises `ValuesRead` unless the function goes as it would with any values in their place."""
    if not decoys:
        return function()
    _, _, used = facts_of(decoys[0])
    outer, follower.on_use = sys.gettrace(), on_use
    sys.settrace(on_event)
    try:
        return function()
    except Exception:
        # With the real values it may succeed, or else fail with its own message.
        used.update(() if used else (facts_of(one)[1] for one in decoys))
        raise
    finally:
        sys.settrace(outer)
        if used:
            raise ValuesRead(used)
