"""Running a graph on PyTorch's own memory."""

import torch
from torch.utils.dlpack import to_dlpack

from gradatim import _C
from gradatim._torch.types import CPU, Type


def draw_key() -> torch.Tensor:
    """From PyTorch's generator, so that `torch.manual_seed` decides what a program draws."""
    return torch.randint(-(2**63), 2**63 - 1, (), device="cpu")


def output_types(graph: _C.Graph, device: torch.device = CPU) -> list[Type]:
    return [Type(*output, device) for output in graph.output_types()]


def prepare(runner: _C.Runner, graph: _C.Graph, inputs: list[Type], arguments: int = 0) -> None:
    """Compiles what `run` will need. Any further inputs of the graph are on the CPU."""
    runner.prepare(graph, torch.get_num_threads())


def run(
    runner: _C.Runner,
    graph: _C.Graph,
    inputs: list[torch.Tensor],
    outputs: list[torch.Tensor],
    arguments: int = 0,
) -> None:
    """Runs on contiguous tensors: on their GPU, or with as many threads as PyTorch is set to use.

    The first `arguments` inputs of a whole step lie somewhere else in each call.
    """
    runner.run(
        graph,
        [to_dlpack(x) for x in inputs],
        [to_dlpack(x) for x in outputs],
        torch.get_num_threads(),
    )
