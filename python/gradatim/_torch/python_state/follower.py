"""From the functions that run to the state that they can use."""

import datetime
import functools
import io
import operator
import sys
import types
from collections import deque
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from gradatim._torch.python_state.mentions import Chain, Mentions, mentions_in_call, mentions_of
from gradatim._torch.python_state.reach import SHARED, Names, Reach, is_followed
from gradatim._torch.python_state.values import Missing, is_a

TORCH = f"{Path(torch.__file__).parent}/"
# They use the one attribute that they are given, though their code mentions the whole dict.
MODULE_ATTRIBUTE_METHODS = {
    id(vars(torch.nn.Module)[name].__code__)
    for name in ("__getattr__", "__setattr__", "__delattr__")
}
# They take an attribute's name as a string.
BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}
BY_NAME_METHODS = {"__getattribute__", "__getattr__", "__setattr__", "__delattr__"}
# They take attributes whose names the code does not show.
BY_ANY_NAME = {"__reduce_ex__", "__getstate__", "attrgetter", "dir", "MATCH_CLASS"}
STORES = {"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "IMPORT_NAME"}
CONTAINERS = (dict, list, set, deque, ContextVar)
FILLS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "set"}


@dataclass
class Running:
    frame: FrameType
    mentions: Mentions
    # The attributes that it may take from any object that it gets hold of.
    loose: Names
    # What its latest call gave.
    returned: Any = None
    # Whether its own code may make one object lead to another.
    stores: bool = False
    # The count of stores when its names were last followed.
    followed_at: int = -1


def reaches_outside(builtin: Any) -> bool:
    """Whether it uses the clock, a file or the system, which no guard can stand in for."""
    owner, name = builtin.__self__, builtin.__name__
    if is_a(owner, types.ModuleType):
        module = owner.__name__
        return (module in ("time", "posix") and name != "fspath") or builtin in (print, input, open)
    is_clock = is_a(owner, type) and issubclass(owner, datetime.date)
    return is_a(owner, io.IOBase) or (is_clock and name in ("now", "utcnow", "today"))


@functools.lru_cache(4096)
def takes_any_attribute(code: CodeType) -> bool:
    mentions = mentions_of(code)
    return ("__dict__" in mentions.loose and not code.co_filename.startswith(TORCH)) or not (
        BY_ANY_NAME.isdisjoint([*code.co_names, *mentions.strings, *mentions.operations])
    )


def is_final(value: Any, found: list[Any]) -> bool:
    """Whether the last of what an attribute may come from is surely the attribute."""
    runs_code = is_a(type(value).__getattribute__, types.FunctionType)
    return bool(found) and not runs_code and not any(hasattr(type(one), "__get__") for one in found)


class Follower:
    def __init__(self) -> None:
        self.reach = Reach()
        # The first call that reached outside the process, and where.
        self.outside: str | None = None
        self._stack: list[Running] = []

    def enter(self, frame: FrameType) -> None:
        if self._stack and self._stack[-1].stores:
            self.reach.note_store()
        code, mentions = frame.f_code, mentions_of(frame.f_code)
        stores = not (
            STORES.isdisjoint(mentions.operations)
            and mentions.assigned.isdisjoint(code.co_freevars)
        )
        self.reach.ran.add(id(code))
        self._stack.append(Running(frame, mentions, mentions.loose - {"__dict__"}, stores=stores))
        self._visit(self._stack[-1])

    def leave(self, result: Any) -> None:
        running = self._stack.pop()
        if running.stores:
            self.reach.note_store()
        if running.followed_at != self.reach.stores:
            self._visit(running)
        if self._stack:
            self._stack[-1].returned = result
            self.reach.use([result], self._stack[-1].loose)

    def call_builtin(self, builtin: Any) -> None:
        running = self._stack[-1]
        frame, name = running.frame, builtin.__name__
        if id(frame.f_code) in MODULE_ATTRIBUTE_METHODS:
            return
        if name == "setattr" or (name in FILLS and is_a(builtin.__self__, CONTAINERS)):
            running.stores = True
        if builtin is globals:
            self.reach.variable(frame.f_globals, "")
            self.reach.use([frame.f_globals], running.loose)
        elif builtin is vars or (name in BY_NAME and builtin.__module__ == "builtins"):
            self._take_by_name(running, mentions_in_call(frame.f_code, frame.f_lasti, name))
        elif not self.outside and reaches_outside(builtin):
            self.outside = f"{name}() at {frame.f_code.co_filename}:{frame.f_lineno}"

    def _take_by_name(self, running: Running, arguments: Mentions) -> None:
        variables = running.frame.f_locals
        values = [running.returned]
        for chain in arguments.chains:
            values += self._follow(running, chain, variables)
        names = {*arguments.strings, *(value for value in values if is_a(value, str))}
        if not names or not arguments.only_loads():
            self.reach.use(values, running.loose, opens=True)
        for value in values:
            for name in names:
                self.reach.use(self.reach.attribute(value, name), running.loose)

    def _visit(self, running: Running) -> None:
        code, mentions, variables = running.frame.f_code, running.mentions, running.frame.f_locals
        running.followed_at = self.reach.stores
        if id(code) in MODULE_ATTRIBUTE_METHODS:
            running.stores = code.co_name != "__getattr__"
            self.reach.use(self.reach.attribute(variables["self"], variables["name"]))
            return
        # PyTorch's own code looks into `__dict__` only for names that it has at hand.
        if BY_NAME_METHODS & {code.co_name, *mentions.attributes} or (
            "__dict__" in mentions.attributes and code.co_filename.startswith(TORCH)
        ):
            at_hand = [value for value in variables.values() if type(value) is str]
            running.loose |= {*filter(str.isidentifier, [*mentions.strings, *at_hand])} - {
                "__dict__"
            }

        values = [sys.modules.get(name) for name in mentions.imports]
        for chain in mentions.chains:
            values += self._follow(running, chain, variables)
        if "super" in code.co_names and code.co_argcount:
            values.append(variables.get(code.co_varnames[0]))
        if "__setattr__" in code.co_names:
            running.stores = True
        if operator.attrgetter in map(type, values) or takes_any_attribute(code):
            instances = [value for value in values if not is_a(value, SHARED)]
            self.reach.use(instances, running.loose, opens=True)
        self.reach.use(values, running.loose)

    def _follow(self, running: Running, chain: Chain, variables: Any) -> list[Any]:
        """The chain's value, or else the values from which only running code would find it."""
        frame = running.frame
        value = variables.get(chain.variable, Missing)
        if chain.is_global and (value is Missing or variables is frame.f_globals):
            value = self.reach.variable(frame.f_globals, chain.variable)
            if value is Missing:
                value = self.reach.variable(frame.f_builtins, chain.variable)

        for i, (key, is_attribute) in enumerate(chain.steps):
            if not is_followed(value):
                break
            if not is_attribute:
                found = [self.reach.item(value, key)]
            elif key == "__dict__" and frame.f_code.co_filename.startswith(TORCH):
                return [value]
            else:
                found = self.reach.attribute(value, key)
            if not is_final(value, found) or found[-1] is Missing:
                later = {step.key for step in chain.steps[i + 1 :] if step.is_attribute}
                running.loose |= (later if is_attribute else {"get", *later}) - {"__dict__"}
                if "__dict__" in later:
                    self.reach.use(found, running.loose, opens=True)
                return [value, *found]
            value = found[-1]
        return [value]
