"""From the functions that run to the state that they can use."""

import datetime
import functools
import inspect
import io
import operator
import random
import re
import sys
import types
from collections import deque
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from gradatim._torch.python_state.evaluation import evaluate
from gradatim._torch.python_state.exact_types import ExactType
from gradatim._torch.python_state.holders import RequiresGrad
from gradatim._torch.python_state.mentions import Chain, analyze, arguments_at, instructions_of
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
Variables = Mapping[str, Any]
MAX_PATH = 100
STORES = {"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "IMPORT_NAME"}
CONTAINERS = (dict, list, set, deque, ContextVar)
FILLS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "set"}


class Plan:
    """What there is to follow in each run of one function."""

    def __init__(self, code: CodeType) -> None:
        mentions = self.mentions = analyze(instructions_of(code))
        self.code = code
        self.is_torchs = code.co_filename.startswith(TORCH)
        self.takes_one_attribute = id(code) in MODULE_ATTRIBUTE_METHODS
        self.loose = mentions.loose - {"__dict__"}
        self.stores = not (
            STORES.isdisjoint(mentions.operations)
            and mentions.assigned.isdisjoint(code.co_freevars)
        )
        # PyTorch's own code looks into `__dict__` only for names that it has at hand.
        self.takes_names_at_hand = bool(
            BY_NAME_METHODS & {code.co_name, *mentions.attributes}
            or BY_NAME & mentions.passed
            or ("__dict__" in mentions.attributes and self.is_torchs)
        )
        self.takes_any_attribute = bool(
            ("__dict__" in mentions.loose and not self.is_torchs)
            or BY_NAME & mentions.passed
            or BY_ANY_NAME.intersection([*code.co_names, *mentions.strings, *mentions.operations])
        )
        is_function = code.co_flags & inspect.CO_OPTIMIZED
        # Those that lead to the same values in every run, until something is stored.
        self.global_chains = [
            chain
            for chain in mentions.chains
            if is_function and chain.is_global and not any(x.is_parameter for x in chain.steps)
        ]
        self.other_chains = [chain for chain in mentions.chains if chain not in self.global_chains]


plan_of = functools.lru_cache(4096)(Plan)


class Globals(NamedTuple):
    """What a function's global chains have led to."""

    scope: dict[str, Any]
    # The count of stores by then.
    followed_at: int
    values: list[Any]
    loose: Names


@dataclass(slots=True)
class Running:
    frame: FrameType
    plan: Plan
    # The attributes that it may take from any object that it gets hold of.
    loose: Names
    # What its latest call gave.
    returned: Any = None
    # Whether its own code may make one object lead to another.
    stores: bool = False
    # The count of stores when its names were last followed.
    followed_at: int = -1


def reaches_outside(builtin: Any, caller: FrameType) -> bool:
    """Whether it uses the clock, a file or the system, which no guard can stand in for."""
    owner, name = builtin.__self__, builtin.__name__
    if is_a(owner, types.ModuleType):
        module = owner.__name__
        return (module in ("time", "posix") and name != "fspath") or builtin in (print, input, open)
    if caller.f_code is random.Random.seed.__code__:
        return name == "seed" and caller.f_locals["a"] is None
    is_clock = is_a(owner, type) and issubclass(owner, datetime.date)
    return is_a(owner, io.IOBase) or (is_clock and name in ("now", "utcnow", "today"))


def names_in(values: list[Any]) -> Names:
    """The names in the strings among them, which may be paths such as "encoder.rate"."""
    texts = (value for value in values if type(value) is str and len(value) < MAX_PATH)
    return frozenset(name for text in texts for name in re.findall(r"\w+", text)) - {"__dict__"}


def is_final(value: Any, found: list[Any]) -> bool:
    """Whether the last of what an attribute may come from is surely the attribute."""
    if not found or type(type(value).__getattribute__) is types.FunctionType:
        return False
    return not any([hasattr(type(one), "__get__") for one in found])  # noqa: C419


class Follower:
    def __init__(self) -> None:
        self.reach = Reach()
        # The first call that reached outside the process, and where.
        self.outside: str | None = None
        # By the id of each tensor whose `requires_grad` the code has set.
        self.flags: dict[int, RequiresGrad] = {}
        # Gets a running frame, and objects that its code names, calls or is given by a call.
        self.on_use: Callable[[FrameType, list[Any]], None] = lambda *_: None
        self._stack: list[Running] = []
        self._globals: dict[Plan, Globals] = {}

    def enter(self, frame: FrameType) -> None:
        if self._stack and self._stack[-1].stores:
            self.reach.note_store()
        code = frame.f_code
        plan = plan_of(code)
        self.reach.ran.add(id(code))
        self._stack.append(Running(frame, plan, plan.loose, stores=plan.stores))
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
            self.on_use(self._stack[-1].frame, [result])

    def use_wholly(self, values: list[Any]) -> None:
        self.reach.use(values, opens=True)

    def add_root(self, name: str, value: Any) -> None:
        self.reach.add_root(name, value)

    def watch_flag(self, x: torch.Tensor) -> None:
        if id(x) not in self.flags:
            self.flags[id(x)] = RequiresGrad(x)
            self.flags[id(x)].is_whole = True

    def call_builtin(self, builtin: Any) -> None:
        running = self._stack[-1]
        frame, name = running.frame, builtin.__name__
        if running.plan.takes_one_attribute:
            return
        self.on_use(frame, [builtin])
        if is_a(builtin.__self__, CONTAINERS):
            self.reach.called.add(id(builtin.__self__))
        if name == "setattr" or (name in FILLS and is_a(builtin.__self__, CONTAINERS)):
            running.stores = True
        if builtin is globals:
            self.reach.variable(frame.f_globals, "")
            self.reach.use([frame.f_globals], running.loose)
        elif builtin is vars or (name in BY_NAME and builtin.__module__ == "builtins"):
            self._take_by_name(running, name)
        elif not self.outside and reaches_outside(builtin, frame):
            self.outside = f"{name}() at {frame.f_code.co_filename}:{frame.f_lineno}"

    def _take_by_name(self, running: Running, function: str) -> None:
        frame = running.frame
        code = arguments_at(frame.f_code, frame.f_lasti, function)
        arguments = code and evaluate(
            code,
            functools.partial(self._variable, frame, frame.f_locals),
            self._attribute,
            self._text_of,
        )
        if arguments and len(arguments) > 1 and type(arguments[1]) is str:
            running.returned = self.reach.attribute(*arguments[:2])
            self.reach.use(running.returned, running.loose)
            return
        values = [running.returned]
        for chain in (analyze(code) if code else running.plan.mentions).chains:
            values += self._follow(running, chain, frame.f_locals)
        self.reach.use(values, running.loose, opens=True)
        # The name is often at hand, though the object comes from a call.
        running.loose |= names_in([*values, *running.plan.mentions.strings])
        self._visit(running)

    def _variable(self, frame: FrameType, variables: Variables, name: str, is_global: bool) -> Any:
        value = variables.get(name, Missing)
        if is_global and (value is Missing or variables is frame.f_globals):
            if frame.f_globals.get(name) is ExactType:
                return type
            value = self.reach.variable(frame.f_globals, name)
            if value is Missing:
                value = self.reach.variable(frame.f_builtins, name)
        return value

    def _attribute(self, value: Any, name: str) -> Any:
        found = self.reach.attribute(value, name)
        return found[-1] if is_final(value, found) else Missing

    def _text_of(self, value: str | int) -> str:
        self.reach.depends_on_numbers |= type(value) is int
        return str(value)

    def _visit(self, running: Running) -> None:
        plan, variables = running.plan, running.frame.f_locals
        code, mentions = plan.code, plan.mentions
        running.followed_at = self.reach.stores
        if plan.takes_one_attribute:
            running.stores = code.co_name != "__getattr__"
            self.reach.use(self.reach.attribute(variables["self"], variables["name"]))
            return
        if plan.takes_names_at_hand:
            running.loose |= names_in([*mentions.strings, *variables.values()])
        elif "format" in mentions.attributes:
            running.loose |= names_in([text for text in mentions.strings if "{" in text])

        values: list[Any] = [sys.modules.get(name) for name in mentions.imports]
        values += self._follow_globals(running)
        for chain in plan.other_chains:
            if chain.steps or chain.is_global:
                values += self._follow(running, chain, variables)
            else:
                values.append(variables.get(chain.variable))
        if "super" in code.co_names and code.co_argcount:
            values.append(variables.get(code.co_varnames[0]))
        if "__setattr__" in code.co_names:
            running.stores = True
        if getters := [repr(value) for value in values if type(value) is operator.attrgetter]:
            running.loose |= names_in(getters)
        # The `==` of two namespaces compares all their attributes, and runs no Python.
        namespaces = [value for value in values if type(value) is types.SimpleNamespace]
        if len(namespaces) > 1 and "COMPARE_OP" in mentions.operations:
            self.reach.use(namespaces, running.loose, opens=True)
        if plan.takes_any_attribute:
            instances = [value for value in values if not is_a(value, SHARED)]
            self.reach.use(instances, running.loose, opens=True)
        self.reach.use(values, running.loose)
        self.on_use(running.frame, values)

    def _follow_globals(self, running: Running) -> list[Any]:
        plan, scope, stores = running.plan, running.frame.f_globals, self.reach.stores
        known = self._globals.get(plan)
        if running.stores or not (known and known.scope is scope and known.followed_at == stores):
            alone = Running(running.frame, plan, frozenset())
            values = [x for chain in plan.global_chains for x in self._follow(alone, chain, {})]
            known = self._globals[plan] = Globals(scope, stores, values, alone.loose)
        running.loose |= known.loose
        return known.values

    def _follow(self, running: Running, chain: Chain, variables: Variables) -> list[Any]:
        """The chain's value, or else the values from which only running code would find it."""
        value = self._variable(running.frame, variables, chain.variable, chain.is_global)
        for i, (key, is_attribute, is_parameter) in enumerate(chain.steps):
            if not is_followed(value):
                break
            if is_parameter:
                found = [self.reach.item(value, variables.get(key, Missing), is_variable=True)]
            elif not is_attribute:
                found = [self.reach.item(value, key)]
            elif key == "__dict__" and running.plan.is_torchs:
                return [value]
            elif key == "append" and type(value) in (list, deque):
                self.reach.use_length(value)
                return []
            else:
                found = self.reach.attribute(value, key)
            if not is_final(value, found) or found[-1] is Missing:
                later = {step.key for step in chain.steps[i + bool(found) :] if step.is_attribute}
                running.loose |= (later if is_attribute else {"get", *later}) - {"__dict__"}
                if "__dict__" in later:
                    self.reach.use(found, running.loose, opens=True)
                # An observed `__getattr__` says for itself which items of a dict it takes.
                is_observed = is_a(getattr(type(value), "__getattr__", None), types.FunctionType)
                return [] if is_observed and is_a(value, dict) and not found else [value, *found]
            value = found[-1]
        return [value]
