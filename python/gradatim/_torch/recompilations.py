"""Says once what changes between the calls of code that keeps compiling, and what to do."""

import inspect
import math
import reprlib
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node

from gradatim import _C
from gradatim._torch.arguments import Arguments
from gradatim._torch.python_state.values import is_a
from gradatim._torch.source_locations import users_line

# Up to this many sizes of one axis, or values of one argument, are assumed to be intended.
MAX_VALUES = 8
# Sizes that are all multiples of this have been bucketed, and then there may be more.
BUCKET = 8
MAX_COMBINATIONS = 32
# A step keeps no more captures.
MAX_CAPTURED_VALUES = 64
SHOWN = 6

# A name, and an axis if that is a tensor's.
Place = tuple[str, int | None]


def facts_about(named: Iterable[tuple[str, Any]]) -> dict[Place, Any]:
    facts: dict[Place, Any] = {}
    for name, value in named:
        if is_a(value, torch.Tensor):
            facts |= {(name, axis): size for axis, size in enumerate(value.shape)}
        else:
            facts[name, None] = reprlib.repr(value)
    return facts


def listed(values: Iterable[Any]) -> str:
    return ", ".join([*map(str, list(values)[:SHOWN]), "..."])


class Changes:
    """The sizes and values that some calls have had."""

    def __init__(self) -> None:
        self._values: dict[Place, dict[Any, None]] = {}
        self._combinations: set[tuple[Any, ...]] = set()

    def add(self, facts: dict[Place, Any]) -> None:
        sizes = {place: size for place, size in facts.items() if place[1] is not None}
        # New shapes are cause enough, whatever else has changed with them.
        if tuple(sizes.items()) not in self._combinations:
            facts = sizes
        self._combinations.add(tuple(facts.items()))
        for place, value in facts.items():
            self._values.setdefault(place, {})[value] = None

    def most_varied(self, places: Iterable[Place] | None = None) -> tuple[Place, list[Any]] | None:
        place = max(
            self._values if places is None else places,
            key=lambda one: len(self._values[one]),
            default=None,
        )
        return place and (place, list(self._values[place]))

    def excess(self) -> tuple[Place, list[Any]] | None:
        """What to blame, if the calls have had too many programs."""
        if len(self._combinations) > MAX_COMBINATIONS:
            return self.most_varied(one for one, seen in self._values.items() if len(seen) > 1)
        return self.most_varied(
            (name, axis)
            for (name, axis), seen in self._values.items()
            if len(seen) > MAX_VALUES and (axis is None or math.gcd(*seen) < BUCKET)
        )


def warn_of_compiling(subject: str, place: Place, values: list[Any]) -> None:
    name, axis = place
    if axis is None:
        cause = f"value of {name}"
        remedy = "Pass it in a tensor, or round it to a few values"
    else:
        cause = f"size of axis {axis} of {name}"
        multiple = max(2 ** math.ceil(math.log2(max(values) / MAX_VALUES)), BUCKET)
        remedy = (
            f"Bucket it: pad that axis to a multiple of {multiple}, and keep the padding out of "
            "the loss with a mask or the labels' ignore_index. A tokenizer does that with "
            "pad_to_multiple_of"
        )
    warnings.warn_explicit(
        f"{subject} keeps recompiling, once for each {cause}, of which it has seen {len(values)} "
        f"({listed(values)}). {remedy}",
        UserWarning,
        *users_line(),
    )


def positional_names(function: Callable[..., Any]) -> dict[str, str]:
    """By position, as text."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {str(i): one.name for i, one in enumerate(parameters) if one.kind < one.VAR_POSITIONAL}


class StepRecompilations:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compilations = 0
        self._compiled = Changes()
        self._captured = Changes()
        self._has_warned = False

    def note_capture(self, arguments: Arguments, runner: _C.Runner, unsettled: str | None) -> None:
        """Once the runner has its program. An unsettled step gets a warning of its own."""
        if self._has_warned:
            return
        named, compilations = self._named(arguments), runner.report().compilations
        if compilations > self._compilations:
            self._compiled.add(facts_about(named))
        elif not unsettled:
            self._captured.add(
                facts_about(one for one in named if not is_a(one[1], torch.Tensor | int | float))
            )
        self._compilations = compilations
        if excess := self._compiled.excess():
            self._has_warned = True
            warn_of_compiling("this step", *excess)
        elif (varied := self._captured.most_varied()) and len(varied[1]) > MAX_CAPTURED_VALUES:
            self._has_warned = True
            warnings.warn_explicit(
                "this step runs its Python again in every call, which is right but slow, since it "
                f"reads {varied[0][0]}, which keeps changing. Pass it as a tensor",
                UserWarning,
                *users_line(),
            )

    def _named(self, arguments: Arguments) -> list[tuple[str, Any]]:
        positional, named = positional_names(self._function), []
        for path, leaf in (arguments.tree.tensors | arguments.tree.values).items():
            if path not in arguments.hidden:
                first, *keys = arguments.names(path)
                name = ".".join([positional.get(first, first), *keys])
                named.append((f"the argument {name}", leaf))
        return named


def input_name(node: Node) -> str:
    """Dynamo calls the variable x `l_x_`. It passes a float in a tensor, and then reads that."""
    source = node.args[0] if node.target == "item" else node
    return "the input " + str(source.name).removeprefix("l_").rstrip("_")


class GraphRecompilations:
    """Those of one of Dynamo's graphs."""

    # The graphs around a break change together, so one warning serves all that exist by then.
    _warnings = 0

    def __init__(self) -> None:
        self._earlier_warnings = self._warnings
        self._compiled = Changes()

    def note_compilation(self, values: dict[Node, Any], inputs: list[Node]) -> None:
        if self._warnings > self._earlier_warnings:
            return
        self._compiled.add(facts_about((input_name(node), values[node]) for node in inputs))
        if excess := self._compiled.excess():
            GraphRecompilations._warnings += 1
            warn_of_compiling("this compiled function", *excess)
