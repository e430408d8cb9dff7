"""A run of consecutive nodes of a graph, as a function of flat arguments."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.utils._pytree import TreeSpec, tree_unflatten

from gradatim._torch import nodes
from gradatim._torch.recorder import Recorder
from gradatim._torch.types import SETTINGS, Unsupported, autocast_as, modes, storage_of

KNOWN = (torch.Tensor, *SETTINGS, tuple, list, dict, slice, GraphModule)


@dataclass
class Piece:
    body: list[Node]
    # The arguments are the leaves of these nodes' values.
    takes: list[Node]
    structure: TreeSpec
    gives: list[Node]
    # How many nodes the latest run got through.
    reached: int = 0

    def run(self, arguments: list[Any], evaluate: nodes.Evaluate = nodes.run) -> list[Any]:
        values = dict(zip(self.takes, tree_unflatten(arguments, self.structure), strict=True))
        for position, node in enumerate(self.body):
            self.reached = position
            values[node] = evaluate(node, values)
        return [values[node] for node in self.gives]

    def record(self, arguments: list[Any], recorder: Recorder) -> list[Any]:
        outside = set(self.takes)

        def evaluate(node: Node, values: nodes.Values) -> Any:
            for used in outside.intersection(node.all_input_nodes):
                if not isinstance(values[used], KNOWN):
                    raise Unsupported(
                        f"Gradatim cannot compile {node.target}, which takes a "
                        f"{type(values[used]).__name__}"
                    )
            return nodes.record_node(recorder, node, values)

        return self.run(arguments, evaluate)

    def saved_in_eager(self, arguments: list[Any], written: set[int]) -> set[int]:
        """The positions of the arguments that autograd would save, found on fake tensors."""
        saved: list[torch.Tensor] = []
        with (
            FakeTensorMode(),
            autocast_as(modes()),
            torch.set_grad_enabled(torch.is_grad_enabled()),
            torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.detach()), id),
        ):
            fakes = [
                blank_like(x, is_written=i in written) if isinstance(x, torch.Tensor) else x
                for i, x in enumerate(arguments)
            ]
            self.run(fakes, partial(nodes.rehearse_node, saved))
        storages = set(map(storage_of, saved))
        return {
            i
            for i, x in enumerate(fakes)
            if isinstance(x, torch.Tensor) and storage_of(x) in storages
        }


def blank_like(x: torch.Tensor, *, is_written: bool) -> torch.Tensor:
    strides = x.stride() if x.layout == torch.strided else [0] * x.dim()
    blank = torch.empty_strided(
        x.shape, strides, dtype=x.dtype, device=x.device, requires_grad=x.requires_grad
    )
    with torch.enable_grad():
        return blank.clone() if is_written else blank
