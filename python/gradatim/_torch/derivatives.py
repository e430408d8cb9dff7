"""A compiled function as a node of PyTorch's autograd."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad

from gradatim import _C
from gradatim._torch.running import run
from gradatim._torch.types import Type, has_storage, untraced

if TYPE_CHECKING:
    from gradatim._torch.function import Function

Tensors = list[torch.Tensor]
Gradients = dict[int, torch.Tensor | None]


@dataclass
class Program:
    """The backward pass for one set of results."""

    graph: _C.Graph
    # Positions among the kept arguments, the saved values and the cotangents.
    operands: list[int]
    # For each output, the input whose gradient it is, and its type.
    gradients: list[tuple[int, Type]]


class Backward:
    """The backward passes of a function. All of them can do with what its forward pass saves."""

    def __init__(
        self, graph: _C.Graph, saved: int, reached: dict[int, Type], sources: dict[int, set[int]]
    ) -> None:
        """`graph` takes `saved` values, and then a cotangent for each result in `sources`.

        That has the inputs which each depends on. The graph gives the gradients of `reached`.
        """
        self.saved = saved
        self.sources = sources
        self.whole = Program(
            graph,
            list(range(saved + len(sources))),
            list(reached.items()),
        )
        self.programs = {tuple(sources): self.whole}

    def program_for(self, used: tuple[int, ...]) -> Program:
        if used not in self.programs:
            is_absent = [False] * self.saved + [result not in used for result in self.sources]
            graph, operands, outputs = _C.drop_cotangents(self.whole.graph, is_absent)
            self.programs[used] = Program(
                graph, operands, [self.whole.gradients[i] for i in outputs]
            )
        return self.programs[used]


def is_plain(x: torch.Tensor) -> bool:
    return (
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and has_storage(x)
        and forward_ad.unpack_dual(x).tangent is None
    )


def dense(x: torch.Tensor) -> torch.Tensor:
    return x.clone() if x._is_zerotensor() else x.resolve_neg().contiguous()


class CompiledFunction(torch.autograd.Function):
    """It saves the `held` arguments, and then what the forward program saves."""

    @staticmethod
    def forward(
        ctx: Any, function: "Function", write: Callable[[Tensors], None], *arguments: torch.Tensor
    ) -> Any:
        results, saved = function.run_forward(list(arguments))
        # Not later: a checkpoint around the function stops it as soon as it has saved.
        write(results)
        ctx.function = function
        ctx.save_for_backward(*(arguments[i] for i in function.held), *saved)
        # Only a second derivative needs the others, so they are not kept alive.
        ctx.arguments = [(weakref.ref(x), 0 if x.is_inference() else x._version) for x in arguments]
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(y for i, y in enumerate(results) if i not in function.differentiable)
        )
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor | None) -> Any:
        gradients = gradients_of(ctx, dict(enumerate(given)))
        return None, None, *map(gradients.get, range(len(ctx.arguments)))


@untraced
def gradients_of(ctx: Any, given: Gradients) -> Gradients:
    """From the cotangents of a `CompiledFunction`'s results, to the gradients of its inputs."""
    cotangents = {
        i: x if x.layout == torch.strided else x.to_dense()
        for i in ctx.function.differentiable
        if (x := given.get(i)) is not None
    }
    if not cotangents:
        return {}
    if torch.is_grad_enabled() or not all(map(is_plain, cotangents.values())):
        return eager_gradients(ctx, cotangents)
    return compiled_gradients(ctx, cotangents)


def saved_for(ctx: Any, program: Program) -> Tensors:
    """Autograd refuses a saved tensor that has changed, but not one for an unused result."""
    function: Function = ctx.function
    if program is not function.backward.whole:
        entries = ctx._raw_saved_tensors
        read = {function.kept[i] for i in program.operands if i < len(function.kept)}
        changed = {
            i
            for i, entry in zip(function.held, entries, strict=False)
            if entry.unpack_hook is None and entry.data._version != ctx.arguments[i][1]
        }
        if changed and not changed & read:
            return [entry.data for entry in entries]
    return list(ctx.saved_tensors)


def compiled_gradients(ctx: Any, cotangents: dict[int, torch.Tensor]) -> Gradients:
    function: Function = ctx.function
    program = function.backward.program_for(tuple(cotangents))
    saved = saved_for(ctx, program)
    held = dict(zip(function.held, saved, strict=False))
    available: list[Any] = [
        *(held[i] for i in function.kept),
        *saved[len(held) :],
        *map(cotangents.get, function.differentiable),
    ]
    gradients = {i: like.empty() for i, like in program.gradients}
    operands = [dense(available[i]) for i in program.operands]
    run(function.runner, program.graph, operands, list(gradients.values()))
    reached = set().union(*(function.backward.sources[i] for i in cotangents))
    return {i: gradient for i, gradient in gradients.items() if i in reached}


def refuse(cause: str) -> _C.Error:
    return _C.Error(
        "for a second derivative or a batched gradient, PyTorch must run a function that Gradatim "
        f"compiled again, but {cause}"
    )


def arguments_again(ctx: Any) -> Tensors:
    """The arguments of the forward pass, if they still give what it saved."""
    function: Function = ctx.function
    if function.draws or function.merges_storages:
        cause = "draws random numbers" if function.draws else "writes to inputs that share memory"
        raise refuse(f"this one {cause}; do not compile it")
    saved = ctx.saved_tensors
    held = dict(zip(function.held, saved, strict=False))
    arguments = [held[i] if i in held else weak() for i, (weak, _) in enumerate(ctx.arguments)]
    if any(x is None for x in arguments):
        raise refuse("one of its inputs is gone; keep them in variables, or do not compile it")
    if len(held) < len(arguments):
        with torch.no_grad():
            _, again = function.run_forward([x.detach() for x in arguments])
        if not all(
            torch.allclose(old, new, atol=1e-6, equal_nan=True)
            for old, new in zip(saved[len(held) :], again, strict=True)
        ) or any(
            i not in held and not x.is_inference() and x._version != version
            for i, (x, (_, version)) in enumerate(zip(arguments, ctx.arguments, strict=True))
        ):
            raise refuse("one of its inputs has changed; pass a clone(), or do not compile it")
    return arguments


def eager_gradients(ctx: Any, cotangents: dict[int, torch.Tensor]) -> Gradients:
    """By PyTorch, for what a program cannot do: record a graph, or take a batch or a tangent."""
    function: Function = ctx.function
    creates_graph = torch.is_grad_enabled()
    arguments = arguments_again(ctx)
    with torch.enable_grad():
        # A view of each stops the gradient there, though one may be computed from another.
        inputs = [x.view_as(x) for x in arguments]
        results = function.run_in_pytorch(inputs)
    used = [i for i in cotangents if results[i].requires_grad]
    wanted = [i for i, x in enumerate(inputs) if x.requires_grad]
    if not used:
        return {}
    gradients = torch.autograd.grad(
        [results[i] for i in used],
        [inputs[i] for i in wanted],
        [cotangents[i] for i in used],
        create_graph=creates_graph,
        allow_unused=True,
    )
    return dict(zip(wanted, gradients, strict=True))
