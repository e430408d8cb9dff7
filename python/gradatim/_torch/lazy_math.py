"""`math`, `min` and `max` for numbers of the graph. Python's own would read their values."""

import builtins
import functools
import math
import types
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from gradatim._torch.numbers import fail_unless, is_lazy, number_of

# They have the same names in `torch`.
FUNCTIONS = ("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tanh", "pow")


def is_in_graph(x: Any) -> bool:
    return is_lazy(x) or (type(x) is FakeTensor and x.dim() == 0)


def are_scalars(values: tuple[Any, ...]) -> bool:
    """Whether all are real numbers, and some are the graph's."""
    others = [x for x in values if not is_in_graph(x)]
    return len(others) < len(values) and all(type(x) in (int, float) for x in others)


def as_tensor(x: Any) -> torch.Tensor:
    if is_in_graph(x):
        return x.tensor if is_lazy(x) else x
    return torch.full((), x, dtype=torch.int64 if type(x) is int else torch.float64, device="cpu")


def recorded(name: str) -> Callable[..., Any]:
    def function(*args: Any) -> Any:
        if len(args) != (2 if name == "pow" else 1) or not are_scalars(args):
            return getattr(math, name)(*args)
        operands = [as_tensor(x).double() for x in args]
        result = getattr(torch, name)(*operands)
        fail_unless(result.isfinite() | ~sum(operands).isfinite(), f"math.{name}: domain error")
        return number_of(result)

    return function


def extremum(plain: Callable[..., Any], wins: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) < 2 or not are_scalars(args):
            return plain(*args, **kwargs)
        # As in Python, the first of two stays unless the second beats it.
        best = functools.reduce(lambda a, b: torch.where(wins(b, a), b, a), map(as_tensor, args))
        tensors = [x for x in args if type(x) is FakeTensor]
        if not tensors:
            return number_of(best)
        return best.to(tensors[0].dtype) if tensors[0].is_floating_point() else best

    return function


LAZY = {name: recorded(name) for name in FUNCTIONS}
# By the id of what each stands for.
STAND_INS = {
    id(math): types.SimpleNamespace(**vars(math) | LAZY),
    id(min): extremum(min, torch.lt),
    id(max): extremum(max, torch.gt),
    **{id(getattr(math, name)): function for name, function in LAZY.items()},
}


def lazy_globals(scope: dict[str, Any]) -> dict[str, Any]:
    """What to put among a module's globals. On plain numbers its code then does as before."""
    visible = vars(builtins) | scope
    return {name: STAND_INS[id(x)] for name, x in visible.items() if id(x) in STAND_INS}
