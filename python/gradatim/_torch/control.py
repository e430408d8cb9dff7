"""`scan`, pure functions and scopes. Outside a compiled step each is plain Python."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import torch
from torch.utils._pytree import tree_map_only

from gradatim._torch.active import active
from gradatim._torch.dynamo import trace_scan
from gradatim._torch.loops import run_scan
from gradatim._torch.modules import call_as_pure, mark_pure
from gradatim._torch.regions import Cell, record_pure, tensors_in

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def length_of(xs: Any, length: int | None) -> int:
    for x in tensors_in(xs):
        if x.dim() == 0 or (length is not None and x.shape[0] != length):
            raise ValueError(
                "scan: all xs must have a first axis of one length, but one is shaped "
                f"{list(x.shape)}"
            )
        length = x.shape[0]
    if length is None or length < 0:
        raise ValueError("scan: with no xs, give a length that is not negative")
    return length


def scan_nothing(cell: Cell, init: Any, xs: Any) -> tuple[Any, Any]:
    """A step on zeros gives the shapes of the ys, and a zero gradient for what the cell uses."""
    _, ys = cell(init, tree_map_only(torch.Tensor, lambda x: x.sum(0).to(x.dtype), xs))
    return init, tree_map_only(torch.Tensor, lambda y: y[None][:0], ys)


def scan(
    cell: Cell, init: Any, xs: Any = None, *, reverse: bool = False, length: int | None = None
) -> tuple[Any, Any]:
    """Runs `carry, ys[t] = cell(carry, xs[t])` for each position on the first axis.

    `init`, `xs` and `ys` are pytrees of tensors. Returns the last carry and the stacked `ys`, which
    are in the order of the inputs even if `reverse`. `length` is needed only if there are no `xs`.
    A compiled scan is one loop, whatever its length.
    """
    length = length_of(xs, length)
    if length == 0:
        return scan_nothing(cell, init, xs)
    # Under `torch.func`, a later step may be batched or differentiated where the first is not.
    if torch.compiler.is_dynamo_compiling() and not torch._C._are_functorch_transforms_active():
        return trace_scan(cell, init, xs, length, reverse)
    return run_scan(cell, init, xs, length, reverse)


def assume_pure(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`function`, captured once for each signature. It may use no tensor but its arguments."""

    # In quotes, since Dynamo cannot guard these annotations.
    @functools.wraps(function)
    def call(*args: "Parameters.args", **kwargs: "Parameters.kwargs") -> Any:
        if torch.compiler.is_dynamo_compiling() or not active.recorder:
            return function(*args, **kwargs)
        return record_pure(active.recorder, function, function, [], (args, kwargs))

    return call


class PureModule(torch.nn.Module):
    """Wraps a module, which is then captured once for each class, settings and signature."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return call_as_pure(self.module, self.module, *args, **kwargs)


def mark_pure_modules(model: torch.nn.Module, names: list[str]) -> None:
    """Treats the modules of these classes as `PureModule` does, and renames nothing."""
    present = sorted({type(module).__name__ for module in model.modules()})
    for name in names:
        if name not in present:
            raise ValueError(
                f"the model has no module of the class {name!r}; its classes are "
                f"{', '.join(present)}"
            )
    for module in model.modules():
        if type(module).__name__ in names:
            mark_pure(module)


@contextmanager
def trace_scope(name: str) -> Iterator[None]:
    """Labels the ops inside it, in our profiles and errors or else in PyTorch's profiler."""
    if torch.compiler.is_dynamo_compiling():
        yield
    elif recorder := active.recorder:
        with recorder.locations.inside(".".join(filter(None, [recorder.locations.scope, name]))):
            yield
    else:
        with torch.profiler.record_function(name):
            yield
