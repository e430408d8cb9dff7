"""The epilogue of `step.evaluate`, which keeps nothing that the loss has written."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.nn.parameter import is_lazy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from gradatim import _C
from gradatim._torch.capture import Builder, used_state
from gradatim._torch.python_state.holders import Cache, RandomState
from gradatim._torch.python_state.observer import Observer
from gradatim._torch.regions import tensors_in
from gradatim._torch.types import has_storage, storage_of
from gradatim._torch.update import Commit

# A generator must go on to other numbers, and what a cache keeps is true in any case.
KEPT = (Cache, RandomState)
# The norms write to these arguments, though their schemas do not say so.
STATISTICS = ("running_mean", "running_var")


def storages_in(tree: Any) -> set[int]:
    return {storage_of(x) for x in tensors_in(tree) if has_storage(x)}


class TensorWrites(TorchDispatchMode):
    """Saves what eager code overwrites in the tensors that it did not make."""

    def __init__(self) -> None:
        super().__init__()
        self._made: set[int] = set()
        self._saved: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for i, parameter in enumerate(op._schema.arguments):
            if parameter.is_write or parameter.name in STATISTICS:
                targets = tensors_in(args[i] if i < len(args) else kwargs.get(parameter.name))
                older = (x for x in targets if storages_in(x) - self._made)
                self._saved += [(x.detach(), x.clone()) for x in older]
        result = op(*args, **kwargs)
        # `torch.tensor` passes its new tensor through this op.
        given = () if op is torch.ops.aten.lift_fresh.default else (args, kwargs)
        self._made |= storages_in(result) - storages_in(given)
        return result

    def undo(self) -> None:
        for x, before in reversed(self._saved):
            x.data.copy_(before)


class Evaluation:
    def __init__(self, model: torch.nn.Module, loss_fn: Callable[..., Any]) -> None:
        self._model = model
        self._loss_fn = loss_fn

    def signature(self) -> None:
        return None

    def trains(self, x: torch.Tensor) -> bool:
        return False

    def backward(self, builder: Builder, loss: torch.Tensor) -> None:
        """There is none, so no hook runs."""

    def record(self, builder: Builder, loss: _C.Tensor) -> Commit:
        """The Python's writes go too, since a flag may say that a buffer has been filled."""
        builder.stores.clear()
        builder.state.undo(but=KEPT)
        if any(is_lazy(given.real) for given in builder.recorder.memory.inputs):
            raise _C.Error(
                "step.evaluate changes nothing, so it cannot initialize a lazy module; call the "
                "model or the step once first"
            )
        builder.changes = [one for one in builder.changes if isinstance(one.site.holder, KEPT)]
        return lambda: None

    def run_uncompiled(self, forward: Callable[[], tuple[torch.Tensor, Any]]) -> Any:
        state, writes = used_state(self._model, self._loss_fn), TensorWrites()
        observer = Observer(lambda *_: nullcontext(), lambda _: None)
        try:
            with writes:
                _, result = state.run(observer, forward)
            # It may hold a buffer.
            return tree_map_only(torch.Tensor, torch.Tensor.clone, result)
        finally:
            state.undo(but=KEPT)
            writes.undo()
