"""Code that changes a parameter's `requires_grad`, as PEFT's adapters and a GAN's loss do.

The flag is set for real, and a use of the parameter while it is off gets no gradient.
"""

from typing import TYPE_CHECKING

import torch

from gradatim import _C
from gradatim._torch.memory import keeping_history
from gradatim._torch.types import Unsupported

if TYPE_CHECKING:
    from gradatim._torch.recorder import Recorder


class Freezer:
    """That of one capture."""

    def __init__(self, recorder: "Recorder") -> None:
        self._recorder = recorder
        # By id, the tensors whose uses have followed their flag from the first.
        self._followed: set[int] = set()
        # Those that were frozen when the call began, and used before their flag was set.
        self._used_early: dict[int, torch.Tensor] = {}

    def set_flag(self, x: torch.Tensor, flag: bool) -> None:
        memory, observer = self._recorder.memory, self._recorder.observer
        if observer is None or memory.depth > 0:
            if flag != x.requires_grad:
                raise Unsupported(
                    "Gradatim cannot compile a change to requires_grad inside a scan, a pure "
                    f"function or a torch.compile graph, {self._recorder.locations.locate()}"
                )
            return
        if flag and x.requires_grad:
            return
        if id(x) not in self._followed and not x.requires_grad and self._is_used(x):
            self._used_early[id(x)] = x
        self._followed.add(id(x))
        observer.watch_flag(x)
        x.requires_grad_(flag)
        if not x.is_floating_point():
            return
        value, given = memory.read(x), memory.input_of(memory.alias(x))
        assert given
        if not flag:
            memory.set_history(x, _C.stop_gradient(value))
        elif given.is_written():
            memory.set_history(x, keeping_history(value, given.placeholder))
        else:
            memory.set_history(x, given.placeholder)

    def _is_used(self, x: torch.Tensor) -> bool:
        return any(given.real is x for given in self._recorder.memory.inputs)

    def refuse_early_uses(self) -> None:
        """Such a use was recorded with a gradient, which only the final flag can take away."""
        for x in self._used_early.values():
            if x.requires_grad:
                raise Unsupported(
                    f"the code uses a frozen tensor of shape {list(x.shape)}, and then leaves it "
                    "with requires_grad on; set that before its first use, or between steps"
                )
