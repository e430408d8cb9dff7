"""What the ways to record an optimizer's update have in common."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch

from gradatim import _C
from gradatim._torch.capture import Builder, Call
from gradatim._torch.types import TORCH_DTYPES, Type, autocast_as, modes

# By parameter.
Gradients = dict[torch.Tensor, _C.Tensor]
# What is left for Python to do once the program has run. A call that fails does not get to it.
Commit = Callable[[], None]


class Retry(BaseException):
    """A capture has learned something that changes how the call is made.

    It is no `Exception`, so that the user's code lets it pass.
    """


class Update(Protocol):
    # Why PyTorch has to make the update, once a capture has found that it does.
    failure: str | None

    def signature(self) -> Any:
        """Covers all that decides the ops which `record` adds, but for the parameters."""

    def record(self, builder: Builder, gradients: Gradients) -> Commit:
        """Adds the optimizer's state to the graph, and stores to that and to the parameters."""


def without_autocast() -> AbstractContextManager[None]:
    """It is for the forward pass, though it has to be around the whole call."""
    now = modes()
    return autocast_as(now._replace(casts_to=tuple((kind, None) for kind, _ in now.casts_to)))


def parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def names_of(model: torch.nn.Module) -> Callable[[torch.Tensor], str]:
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    return lambda parameter: names.get(id(parameter), "parameter")


class Spare:
    """An input that only the step holds. Each attempt at a call gets the same tensor."""

    def __init__(self, like: Type, strides: tuple[int, ...] | None = None) -> None:
        self.like = like
        self._strides = strides
        self._tensor: torch.Tensor | None = None

    def get(self) -> torch.Tensor:
        if self._tensor is None:
            like = self.like
            self._tensor = (
                like.empty()
                if self._strides is None
                else torch.empty_strided(
                    like.shape, self._strides, dtype=TORCH_DTYPES[like.dtype], device=like.device
                )
            )
        return self._tensor

    def fetch(self, _: Call) -> torch.Tensor:
        return self.get()

    def take(self) -> torch.Tensor:
        """Gives the tensor away, so that the next call gets another."""
        tensor, self._tensor = self.get(), None
        return tensor


class Spares:
    """The graphs of a step share these, as they must in a step file."""

    def __init__(self) -> None:
        self._spares: dict[Hashable, Spare] = {}

    def at(self, key: Hashable, like: Type, strides: tuple[int, ...] | None = None) -> Spare:
        return self._spares.setdefault((key, repr(like), strides), Spare(like, strides))
