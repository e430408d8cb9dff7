"""Giving a program's gradients to autograd, for PyTorch to finish the step."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gradatim._torch.data_parallel import Forwards, averaging

# By the tensor that each is for.
RealGradients = dict[torch.Tensor, torch.Tensor]


class Computed(torch.autograd.Function):
    """Stands for the loss. Its backward pass gives the gradients that are known already."""

    @staticmethod
    def forward(ctx: Any, gradients: list[torch.Tensor], *leaves: torch.Tensor) -> torch.Tensor:
        ctx.gradients = gradients
        return leaves[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        # Autograd copies a gradient that anything else holds.
        gradients = tuple(ctx.gradients)
        ctx.gradients.clear()
        return None, *gradients


def backward(loss: torch.Tensor, forwards: Forwards) -> None:
    with averaging(forwards):
        for module in forwards:
            loss = type(module)._post_forward(module, loss)
        loss.backward()


def hand_over(gradients: RealGradients, forwards: Forwards) -> None:
    """Adds them to `.grad`, with all that autograd then calls. The dict is left empty."""
    leaves = list(gradients)
    if not leaves:
        return
    loss = Computed.apply(list(map(gradients.pop, leaves)), *leaves)
    # The hooks on the tensors themselves have run in the program.
    hooks = [(held, dict(held)) for x in leaves if (held := x._backward_hooks)]
    try:
        for held, _ in hooks:
            held.clear()
        backward(loss, forwards)
    finally:
        for held, entries in hooks:
            held.update(entries)


@contextmanager
def as_grads(sums: RealGradients, leaves: list[torch.Tensor]) -> Iterator[None]:
    """Within it the sums are the leaves' `.grad`. Afterwards `.grad` is the caller's again."""
    before = {x: x.grad for x in (*leaves, *sums)}
    try:
        for x in before:
            x.grad = sums.pop(x, None)
        yield
    finally:
        for x, grad in before.items():
            if x.grad is not None:
                sums[x] = x.grad
            x.grad = grad
