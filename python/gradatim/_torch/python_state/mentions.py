"""The names that a function's bytecode mentions."""

import dis
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

Instructions = Sequence[dis.Instruction]

ATTRIBUTE_OPS = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"}
CONSTANT_OPS = {"LOAD_CONST", "LOAD_SMALL_INT"}
GLOBAL_OPS = {"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"}
LOCAL_OPS = {"LOAD_FAST", "LOAD_FAST_BORROW"}
CALL_OPS = {"PRECALL", "CALL"}
PADDING_OPS = {"EXTENDED_ARG", "NOP", "PUSH_NULL"}


class Step(NamedTuple):
    """`.key`, or else `[key]`."""

    key: Any
    is_attribute: bool
    # Whether `key` names a parameter of the function, which holds the key itself.
    is_parameter: bool = False


class Chain(NamedTuple):
    """An expression such as `self.options["rate"]`."""

    variable: str
    is_global: bool
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Mentions:
    chains: tuple[Chain, ...]
    # Attributes of a value that no chain gives, such as a call's result. They may be any object's.
    loose: frozenset[str]
    # Those, and the attributes in the chains.
    attributes: frozenset[str]
    strings: frozenset[str]
    imports: frozenset[str]
    operations: frozenset[str]
    # The variables that it assigns.
    assigned: frozenset[str]
    # The globals that it uses other than by calling them, as in `reduce(getattr, ...)`.
    passed: frozenset[str]


def is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname.endswith("_SUBSCR") or instruction.argrepr == "[]"


def next_step(code: Instructions, at: int, assigned: set[str]) -> tuple[Step, int] | None:
    """What the instructions from `at` take from the value on the stack, and where they end."""
    ahead = code[at : at + 4]
    # Another path, with another value, may join at a jump's target.
    joins = (i for i, instruction in enumerate(ahead) if instruction.is_jump_target)
    ahead = ahead[: next(joins, None)]
    kinds = ["constant" if one.opname in CONSTANT_OPS else one.opname for one in ahead]
    if len(ahead) > 1 and kinds[0] == "constant" and is_subscript(ahead[1]):
        return Step(ahead[0].argval, is_attribute=False), at + 2
    if len(ahead) > 1 and kinds[0] in LOCAL_OPS and is_subscript(ahead[1]):
        is_fixed = ahead[0].argval not in assigned
        return (Step(ahead[0].argval, False, is_parameter=True), at + 2) if is_fixed else None
    if not ahead or kinds[0] not in ATTRIBUTE_OPS:
        return None
    if ahead[0].argval == "get" and kinds[1:2] == ["constant"]:
        end = 3 if kinds[2:3] == ["constant"] else 2
        if CALL_OPS.intersection(kinds[end : end + 1]):
            return Step(ahead[1].argval, is_attribute=False), at + end
    return Step(ahead[0].argval, is_attribute=True), at + 1


def variables_of(instruction: dis.Instruction) -> tuple[list[str], list[str]]:
    """Those that it loads, and those that it assigns. Newer Pythons join two such operations."""
    name, argument = instruction.opname, instruction.argval
    if not (name in GLOBAL_OPS or "_FAST" in name or name.endswith("_DEREF")):
        return [], []
    variables = list(argument) if isinstance(argument, tuple) else [argument]
    if name == "STORE_FAST_LOAD_FAST":
        return variables[1:], variables[:1]
    return (variables, []) if name.startswith("LOAD_") else ([], variables)


def analyze(instructions: Instructions) -> Mentions:
    code = [one for one in instructions if one.opname not in PADDING_OPS or one.is_jump_target]
    assigned = {variable for one in code for variable in variables_of(one)[1]}
    chains: list[Chain] = []
    loose: set[str] = set()
    at = 0
    while at < len(code):
        instruction, at = code[at], at + 1
        is_global = instruction.opname in GLOBAL_OPS
        loaded, stored = variables_of(instruction)
        if instruction.opname in (*ATTRIBUTE_OPS, "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            loose.add(instruction.argval)
        if is_global:
            chains += [Chain(variable, is_global, ()) for variable in stored]
        if not loaded:
            continue
        start, steps = at, []
        while found := next_step(code, at, assigned):
            step, at = found
            steps.append(step)
            if not code[at - 1].opname.startswith(("LOAD_", "BINARY_")):
                break
        chains += [Chain(variable, is_global, ()) for variable in loaded[:-1]]
        chains.append(Chain(loaded[-1], is_global, tuple(steps)))
        if loaded[-1] in assigned:
            loose.update(attributes_in(code[start:at]))

    constants = (one.argval for one in code if one.opname == "LOAD_CONST")
    return Mentions(
        tuple(dict.fromkeys(chains)),
        frozenset(loose),
        frozenset(loose | attributes_in(code)),
        frozenset(constant for constant in constants if isinstance(constant, str)),
        frozenset(one.argval for one in code if one.opname == "IMPORT_NAME"),
        frozenset(one.opname for one in code),
        frozenset(assigned),
        frozenset(one.argval for one in code if is_passed(one)),
    )


def is_passed(instruction: dis.Instruction) -> bool:
    return instruction.opname == "LOAD_GLOBAL" and "NULL" not in instruction.argrepr


def attributes_in(code: Instructions) -> set[str]:
    return {instruction.argval for instruction in code if instruction.opname in ATTRIBUTE_OPS}


@functools.lru_cache(16)
def instructions_of(code: CodeType) -> Instructions:
    """They take much memory, and are needed only while a function is new."""
    return list(dis.get_instructions(code))


@functools.lru_cache(4096)
def arguments_at(code: CodeType, offset: int, function: str) -> Instructions | None:
    """The instructions for the arguments of the call at `offset`, if that names the function."""
    *before, call = (one for one in instructions_of(code) if one.offset <= offset)
    for i, one in reversed(list(enumerate(before))):
        # An argument may hold another call of the same function.
        if variables_of(one)[0] == [function] and start_of(one) == start_of(call):
            return [one for one in before[i + 1 :] if one.opname != "PRECALL"]
    return None


def start_of(instruction: dis.Instruction) -> Any:
    return instruction.positions and (
        instruction.positions.lineno,
        instruction.positions.col_offset,
    )


def variables_before(last: dis.Instruction, code: Instructions) -> set[str]:
    """Those that the code may have loaded by the time that it runs `last`."""
    end = last.offset
    for one in code:
        if "BACKWARD" in one.opname and one.argval <= end:
            end = max(end, one.offset)
    return {
        variable
        for one in code
        if one.offset <= end and one.opname not in GLOBAL_OPS
        for variable in ([one.argval] if one.opname == "LOAD_CLOSURE" else variables_of(one)[0])
    }
