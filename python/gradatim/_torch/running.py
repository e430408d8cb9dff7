"""Running a graph on PyTorch's own memory."""

import threading
from functools import cached_property

import torch
from torch.utils.dlpack import to_dlpack

from gradatim import _C
from gradatim._torch.types import Type


class Shared(threading.local):
    def __init__(self) -> None:
        self.workspace = _C.Workspace()


shared = Shared()


def draw_key() -> torch.Tensor:
    """From PyTorch's generator, so that `torch.manual_seed` decides what a program draws."""
    return torch.randint(-(2**63), 2**63 - 1, (), device="cpu")


class Runner:
    """A graph, compiled for each number of threads that PyTorch is set to when it runs."""

    def __init__(
        self, graph: _C.Graph, memory_budget: int = 0, precision: _C.DType = _C.DType.f32
    ) -> None:
        self.graph = graph
        self.memory_budget = memory_budget
        self.precision = precision
        self.programs: dict[int, _C.Program] = {}

    def program(self) -> _C.Program:
        threads = torch.get_num_threads()
        if threads not in self.programs:
            self.programs[threads] = _C.Program(
                self.graph, threads, self.memory_budget, self.precision
            )
        return self.programs[threads]

    @cached_property
    def output_types(self) -> list[Type]:
        return [Type(*output) for output in self.program().output_types()]

    def run(
        self,
        inputs: list[torch.Tensor],
        outputs: list[torch.Tensor],
        workspace: _C.Workspace | None = None,
    ) -> None:
        """All are contiguous. A run in a `workspace` of the caller's is timed."""
        self.program().run(
            [to_dlpack(x) for x in inputs],
            [to_dlpack(x) for x in outputs],
            workspace or shared.workspace,
            workspace is not None,
        )
