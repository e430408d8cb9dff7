"""One program for all captures that differ only in their numbers."""

from collections import OrderedDict
from dataclasses import dataclass

import torch

from gradatim import _C

MAX_OUTLINES = 64


@dataclass
class Program:
    graph: _C.Graph
    # Each constant as text, so that NaN equals itself; None once it is an input.
    constants: list[str | None]


class Programs:
    def __init__(self) -> None:
        self._by_outline: OrderedDict[str, Program] = OrderedDict()

    def choose(self, graph: _C.Graph) -> tuple[_C.Graph, list[torch.Tensor]]:
        """A graph that computes the same, and the further inputs that it takes to do so."""
        outline, values = _C.split_constants(graph)
        texts = list(map(repr, values))
        program = self._by_outline.pop(outline, None) or Program(graph, [*texts])
        kept = [
            old if old == new else None for old, new in zip(program.constants, texts, strict=True)
        ]
        if kept != program.constants:
            program = Program(_C.lift_constants(graph, [text is None for text in kept]), kept)
        self._by_outline[outline] = program
        if len(self._by_outline) > MAX_OUTLINES:
            self._by_outline.popitem(last=False)
        return program.graph, [
            torch.tensor(
                value, dtype=torch.float64 if type(value) is float else torch.int64, device="cpu"
            )
            for value, text in zip(values, kept, strict=True)
            if text is None
        ]
