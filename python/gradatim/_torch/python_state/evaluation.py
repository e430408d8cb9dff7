"""Working out the arguments of a call such as `getattr(self, f"layer{i}")` without running code."""

import dis
from collections.abc import Callable
from typing import Any

from gradatim._torch.python_state.mentions import (
    CONSTANT_OPS,
    GLOBAL_OPS,
    PADDING_OPS,
    Instructions,
    variables_of,
)
from gradatim._torch.python_state.values import Missing


def is_plain_format(instruction: dis.Instruction) -> bool:
    name = instruction.opname
    return name == "FORMAT_SIMPLE" or (name == "FORMAT_VALUE" and instruction.arg == 0)


def evaluate(
    code: Instructions,
    variable: Callable[[str, bool], Any],
    attribute: Callable[[Any, str], Any],
    text_of: Callable[[str | int], str],
) -> list[Any] | None:
    """The stack after the instructions, or None if they do more than load values and join strings.

    `variable` takes a name and whether that is a global. Both functions may give Missing.
    """
    stack: list[Any] = []
    for instruction in code:
        name, argument = instruction.opname, instruction.argval
        loaded, stored = variables_of(instruction)
        if name in CONSTANT_OPS:
            stack.append(argument)
        elif loaded and not stored:
            stack += [variable(one, name in GLOBAL_OPS) for one in loaded]
        elif name == "LOAD_ATTR" and stack:
            stack[-1] = attribute(stack[-1], argument)
        elif is_plain_format(instruction) and stack and type(stack[-1]) in (str, int):
            stack[-1] = text_of(stack[-1])
        elif name == "BUILD_STRING" or (name == "BINARY_OP" and instruction.argrepr == "+"):
            count = argument if name == "BUILD_STRING" else 2
            if any(type(part) is not str for part in stack[-count:]):
                return None
            stack[-count:] = ["".join(stack[-count:])]
        elif name not in PADDING_OPS:
            return None
    return None if any(value is Missing for value in stack) else stack
