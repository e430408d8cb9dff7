"""Shows autograd which inputs each result of a compiled function depends on.

Through one node, autograd would visit all that lies behind an unused result. It would call hooks
with None, and give zeros to a custom backward, which may make NaN of them. So results that depend
on different inputs get nodes of their own, which only collect cotangents. The nodes in front of the
inputs are older, so autograd runs them later, and the first of them runs one backward pass for all.
"""

import weakref
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge

from gradatim._torch.derivatives import Gradients, Tensors, gradients_of
from gradatim._torch.types import untraced


@dataclass
class Task:
    """One call of `backward` or `grad`."""

    cotangents: Gradients = field(default_factory=dict)
    gradients: Gradients = field(default_factory=dict)
    # The ids of the result nodes that have run.
    finished: set[int] = field(default_factory=set)


class Call:
    """One call of the function, as its nodes share it."""

    def __init__(self, edge: GradientEdge) -> None:
        # To the `CompiledFunction`, which holds the saved tensors, and which autograd never runs.
        self.edge: GradientEdge | None = edge
        self.result_nodes: weakref.WeakSet[Any] = weakref.WeakSet()
        self.tasks: dict[int, Task] = {}

    def task(self) -> Task:
        number = torch._C._current_graph_task_id()
        if number not in self.tasks:
            self.tasks[number] = Task()
            torch.autograd.Variable._execution_engine.queue_callback(
                partial(self.tasks.pop, number)
            )
        return self.tasks[number]

    def gradients(self, inputs: list[int]) -> list[torch.Tensor | None]:
        task = self.task()
        if any(x is not None for x in task.cotangents.values()):
            if self.edge is None:
                raise RuntimeError(
                    "Trying to backward through a compiled function a second time, but its saved "
                    "tensors have been freed; pass retain_graph=True the first time"
                )
            for i, gradient in gradients_of(self.edge.node, task.cotangents).items():
                if gradient is not None:
                    earlier = task.gradients.get(i)
                    task.gradients[i] = gradient if earlier is None else earlier + gradient
            task.cotangents.clear()
            # A result's node may yet be waiting for another thread.
            if not torch._C._autograd._get_current_graph_task_keep_graph() and not any(
                id(node) not in task.finished and torch._C._will_engine_execute_node(node)
                for node in self.result_nodes
            ):
                self.edge = None
        return [task.gradients.pop(i, None) for i in inputs]


class CompiledFunctionInputs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, positions: list[int], *_: torch.Tensor) -> torch.Tensor:
        ctx.call, ctx.positions = call, positions
        ctx.set_materialize_grads(False)
        return torch.empty(0, device="cpu")

    @staticmethod
    @untraced
    def backward(ctx: Any, _: None) -> Any:
        return None, None, *ctx.call.gradients(ctx.positions)


class CompiledFunctionResults(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, results: dict[int, torch.Tensor], *_: torch.Tensor) -> Any:
        ctx.call, ctx.positions = call, list(results)
        ctx.set_materialize_grads(False)
        call.result_nodes.add(ctx)
        return tuple(y.detach() for y in results.values())

    @staticmethod
    @untraced
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> Any:
        task = ctx.call.task()
        task.cotangents.update(zip(ctx.positions, cotangents, strict=True))
        task.finished.add(id(ctx))
        return (None,) * len(ctx.needs_input_grad)


def grouped(keys: Mapping[int, Hashable]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for position, key in keys.items():
        groups.setdefault(key, []).append(position)
    return list(groups.values())


class Routes:
    def __init__(self, sources: dict[int, set[int]]) -> None:
        """`sources` has the inputs that each result depends on."""
        self.sources = sources
        self.results = grouped({i: frozenset(inputs) for i, inputs in sources.items()})
        self.inputs = grouped(
            {
                i: tuple(i in inputs for inputs in sources.values())
                for i in sorted(set().union(*sources.values()))
            }
        )

    def connect(self, inputs: Tensors, results: Tensors) -> Tensors:
        """The results of a `CompiledFunction`, with edges to no input but their own."""
        if len(self.results) == 1:
            return results
        call = Call(get_gradient_edge(results[self.results[0][0]]))
        tokens = {
            group[0]: CompiledFunctionInputs.apply(call, group, *(inputs[i] for i in group))
            for group in self.inputs
        }
        connected = dict(enumerate(results))
        for group in self.results:
            own = (token for i, token in tokens.items() if i in self.sources[group[0]])
            made = CompiledFunctionResults.apply(call, {i: results[i] for i in group}, *own)
            connected.update(zip(group, made, strict=True))
        return list(connected.values())
