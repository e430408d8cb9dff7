"""Running a graph on PyTorch's own memory."""

import torch
from torch.utils.dlpack import to_dlpack

from gradatim import _C
from gradatim._torch.types import Type


def draw_key() -> torch.Tensor:
    """From PyTorch's generator, so that `torch.manual_seed` decides what a program draws."""
    return torch.randint(-(2**63), 2**63 - 1, (), device="cpu")


def output_types(graph: _C.Graph) -> list[Type]:
    return [Type(*output) for output in graph.output_types()]


def run(
    runner: _C.Runner, graph: _C.Graph, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
) -> None:
    """Runs on contiguous tensors, with as many threads as PyTorch is set to use."""
    runner.run(
        graph,
        [to_dlpack(x) for x in inputs],
        [to_dlpack(x) for x in outputs],
        torch.get_num_threads(),
    )
