"""The epilogue of `step.evaluate`, which keeps nothing that the loss has written."""

from collections.abc import Callable
from typing import Any

import torch

from gradatim import _C
from gradatim._torch.capture import Builder
from gradatim._torch.python_state.holders import Cache, RandomState
from gradatim._torch.update import Commit

# A generator must go on to other numbers, and what a cache keeps is true in any case.
KEPT = (Cache, RandomState)


class Evaluation:
    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model

    def signature(self) -> None:
        return None

    def trains(self, x: torch.Tensor) -> bool:
        return False

    def record(self, builder: Builder, loss: _C.Tensor) -> Commit:
        """The Python's writes go too, since a flag may say that a buffer has been filled."""
        # Those that have slots by now are the `.grad` of arguments.
        for placeholder in builder.stores:
            builder.slots.pop(placeholder, None)
        builder.stores.clear()
        builder.state.undo(but=KEPT)
        builder.changes = [one for one in builder.changes if isinstance(one.site.holder, KEPT)]
        return lambda: None

    def run_uncompiled(self, forward: Callable[[], tuple[torch.Tensor, Any]]) -> Any:
        modules = list(self._model.modules())
        attributes = [(one, dict(one)) for part in modules for one in (vars(part), part._buffers)]
        copies = {x: x.detach().clone() for x in self._model.buffers()}
        try:
            return forward()[1]
        finally:
            for one, before in attributes:
                one.clear()
                one.update(before)
            for x, before in copies.items():
                x.data.copy_(before)
