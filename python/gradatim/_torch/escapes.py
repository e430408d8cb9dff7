"""The tensors that captured code keeps, in an attribute, a cache or anywhere else.

They are fake as it runs. The program computes them, and then they become real.
"""

import gc
import types
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from gradatim import _C
from gradatim._torch.memory import Alias, Memory
from gradatim._torch.python_state.values import is_a
from gradatim._torch.types import Type

Tensors = list[torch.Tensor]
OUTSIDE = (type, types.ModuleType, types.FrameType, torch.Tensor)


def fakes_in(value: Any, memory: Memory, old: Container[int]) -> Iterator[torch.Tensor]:
    """Those that `value` holds at any depth, other than through the objects with the `old` ids."""
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        if type(value) is FakeTensor and value.fake_mode is memory.fake_mode:
            yield value
        if id(value) in seen or id(value) in old or is_a(value, OUTSIDE):
            continue
        seen.add(id(value))
        if is_a(value, types.FunctionType):
            pending += [value.__closure__, value.__defaults__, value.__kwdefaults__]
        else:
            pending += gc.get_referents(value)


class SpentGraph(torch.autograd.Function):
    """A history for a tensor, like the one that eager mode has freed in its backward pass."""

    @staticmethod
    def forward(_: Any, leaf: torch.Tensor, held: Tensors) -> torch.Tensor:
        return held[0].detach()

    @staticmethod
    def backward(*_: Any) -> None:
        raise _C.Error(
            "a gradient cannot go back into a training step that has ended; detach() what it kept"
        )


def with_spent_graph(x: torch.Tensor) -> torch.Tensor:
    with torch.enable_grad():
        return SpentGraph.apply(torch.empty(0, requires_grad=True), [x])


def become(fake: torch.Tensor, real: torch.Tensor) -> None:
    """Turns the one object into the other, and so reaches every place that holds it."""
    is_parameter = vars(fake).get("_is_param", False)
    vars(fake).clear()
    fake.__class__ = torch.nn.Parameter if is_parameter else torch.Tensor
    if is_parameter:
        real = real.detach().requires_grad_(real.is_floating_point())
    torch._C._swap_tensor_impl(fake, real)


@dataclass
class View:
    """A tensor as a part of a storage."""

    base: int
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int
    has_gradient: bool


class Escapes:
    """Tensors that shared a storage, with each other or with an input, still do once real."""

    def __init__(self) -> None:
        # The storages: the position of an input, or the type and strides of an extra output.
        self._bases: list[int | tuple[Type, tuple[int, ...]]] = []
        self._views: list[View] = []
        self.output_types: list[Type] = []

    def add(self, fakes: Tensors, memory: Memory, inputs: list[_C.Tensor]) -> list[_C.Tensor]:
        """Returns the extra outputs that the graph with those inputs needs."""
        positions = {id(placeholder): i for i, placeholder in enumerate(inputs)}
        bases: dict[Alias, int] = {}
        outputs = []
        for fake in fakes:
            root = memory.alias(fake).root()
            if root not in bases:
                bases[root] = len(self._bases)
                if given := memory.input_of(root):
                    self._bases.append(positions[id(given.placeholder)])
                else:
                    self._bases.append((Type.of(root.fake), root.fake.stride()))
                    self.output_types.append(Type.of(root.fake))
                    outputs.append(root.read())
            geometry = fake.shape, fake.stride(), fake.storage_offset()
            self._views.append(View(bases[root], *geometry, memory.has_gradient(fake)))
        return outputs

    def realize(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """New tensor objects, in the order in which the fakes were added."""
        remaining = iter(outputs)
        bases = [
            inputs[base] if isinstance(base, int) else with_strides(next(remaining), base[1])
            for base in self._bases
        ]
        return [realize(view, bases[view.base]) for view in self._views]


def with_strides(x: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    return x if x.stride() == strides else x.new_empty_strided(x.shape, strides).copy_(x)


def realize(view: View, base: torch.Tensor) -> torch.Tensor:
    geometry = view.shape, view.strides, base.storage_offset() + view.offset
    if view.has_gradient and base.requires_grad:
        with torch.enable_grad():
            return base.as_strided(*geometry)
    x = base.detach().as_strided(*geometry).detach()
    return with_spent_graph(x) if view.has_gradient else x
