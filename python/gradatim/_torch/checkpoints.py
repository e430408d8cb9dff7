"""`torch.utils.checkpoint` under a recorder.

Eager mode runs a checkpointed function again in the backward pass, as far as its last op that saves
a tensor. What it writes on the way, such as a BatchNorm's statistics, is written twice.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch._higher_order_ops.wrap import TagActivationCheckpoint
from torch.utils import checkpoint as torchs
from torch.utils._python_dispatch import TorchDispatchMode

from gradatim import _C
from gradatim._torch.active import active
from gradatim._torch.memory import Storage
from gradatim._torch.process_wide import Shared
from gradatim._torch.regions import is_transformed, record_checkpoint, tensors_in
from gradatim._torch.types import Modes, autocast_as, modes

if TYPE_CHECKING:
    from gradatim._torch.recorder import Recorder

# Beside views, the ops whose gradient needs no tensor. So does a product with a number.
SAVE_NOTHING = {
    *("add", "add_", "sub", "sub_", "rsub", "neg", "sum", "mean", "cat", "stack"),
    *("clone", "copy_", "_to_copy", "_unsafe_view"),
}


class Recomputed(Exception):
    """Ends the second run of a function."""


@dataclass
class Moment:
    """How far a function has come, in ops and in writes to tensors from outside the capture."""

    ops: int = 0
    writes: int = 0


def may_save(op: Any, args: tuple[Any, ...], results: list[torch.Tensor]) -> bool:
    name = op.name().removeprefix("aten::").partition(".")[0]
    if name in ("mul", "div"):
        return all(isinstance(x, torch.Tensor) for x in args)
    changes_nothing = bool(args and results) and results[0] is args[0] and not name.endswith("_")
    return not (name in SAVE_NOTHING or getattr(op, "is_view", False) or changes_nothing)


class Progress(TorchDispatchMode):
    """Follows a run of a function, and ends it after `limit` ops."""

    supports_higher_order_operators = True

    def __init__(self, recorder: "Recorder", limit: int | None = None) -> None:
        super().__init__()
        self.memory = recorder.memory
        self.checkpoints = recorder.checkpoints
        self.limit = limit
        self.depth = self.memory.depth
        self.first_serial = Storage(0).serial
        self.ops = 0
        self.earlier_writes = self._all_writes()
        # The ops that save a tensor if one of these has a gradient.
        self.savers: list[tuple[Moment, list[torch.Tensor]]] = []

    def _all_writes(self) -> int:
        return sum(given.alias.storage.version for given in self.memory.inputs)

    def now(self) -> Moment:
        return Moment(self.ops, self._all_writes() - self.earlier_writes)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.namespace == "prim":
            return result
        # The ops in the body of a pure function are seen in its first call alone.
        self.ops += self.memory.depth == self.depth
        if self.limit is not None:
            if self.ops >= self.limit:
                raise Recomputed
        elif self.checkpoints.open[-1] is self and torch.is_grad_enabled():
            results = tensors_in(result)
            if may_save(op, args, results):
                self.savers.append((self.now(), results))
        return result

    def last_save(self) -> Moment:
        for moment, tensors in reversed(self.savers):
            if any(map(self.memory.has_gradient, tensors)):
                return moment
        return Moment()


@dataclass
class Checkpoint:
    function: Callable[[], Any]
    result: Any
    # It runs again if the gradient reaches one of these: its results, or an outer checkpoint's.
    values: list[_C.Tensor]
    end: Moment
    # Where the second run stops early, if it does.
    stop: Moment | None
    modes: Modes
    random_key: _C.Tensor


class Checkpoints:
    """Those of one capture."""

    def __init__(self, recorder: "Recorder") -> None:
        self.recorder = recorder
        self.open: list[Progress] = []
        self.finished: list[Checkpoint] = []

    def record(self, function: Callable[[], Any], inputs: Any, *, stops_early: bool) -> Checkpoint:
        recorder = self.recorder
        key, progress = _C.next_random_key() or recorder.key, Progress(recorder)
        first_inner = len(self.finished)
        originals: list[_C.Tensor] = []

        def call() -> Any:
            result = function()
            originals.extend(map(recorder.memory.read, tensors_in(result)))
            return result

        self.note_save(tensors_in(inputs))
        self.open.append(progress)
        try:
            with progress:
                result = record_checkpoint(recorder, call)
        finally:
            self.open.pop()
        values = [recorder.memory.read(x) for x in tensors_in(result)]
        # The results are now those of a copy, which no gradient leaves for an inner checkpoint.
        for inner in self.finished[first_inner:]:
            inner.values = [
                value
                for value, original in zip(values, originals, strict=True)
                if _C.has_gradient(original, inner.values)
            ]
        stop = progress.last_save() if stops_early else None
        checkpoint = Checkpoint(function, result, values, progress.now(), stop, modes(), key)
        # The body of a scan or a pure function writes nothing outside itself.
        if recorder.memory.depth == 0:
            self.finished.append(checkpoint)
        return checkpoint

    def note_save(self, tensors: list[torch.Tensor]) -> None:
        """Eager mode saves something here, if one of these has a gradient."""
        if self.open:
            self.open[-1].savers.append((self.open[-1].now(), tensors))

    def repeat_effects(self, loss: torch.Tensor) -> None:
        """Runs each function again, as eager mode would in `loss.backward()`.

        No result is used, so the graph gains only what the functions write.
        """
        if not self.finished:
            return
        value, key = self.recorder.memory.read(loss), _C.next_random_key()
        # What a function writes again here, it has written before its own ops used it.
        self.recorder.overwrites.check([value])
        for checkpoint in self.finished[::-1]:
            limit = checkpoint.stop and checkpoint.stop.ops
            if limit == 0 or not _C.has_gradient(value, checkpoint.values):
                continue
            if key:
                _C.set_random_key(checkpoint.random_key)
            with (
                suppress(Recomputed),
                autocast_as(checkpoint.modes),
                Progress(self.recorder, limit) if limit else nullcontext(),
            ):
                checkpoint.function()
        self.recorder.overwrites.forget_reached([value])
        if key:
            _C.set_random_key(key)


def stops_early(options: dict[str, Any]) -> bool:
    """From the keywords of a call to `checkpoint`."""
    setting = torchs._enable_checkpoint_early_stop
    return options.get("use_reentrant") is False and bool(
        options.get("early_stop", True) if setting is None else setting
    )


def record_call(
    recorder: "Recorder", function: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    options, kwargs = TagActivationCheckpoint.divide_kwargs(kwargs)
    if not torch.is_grad_enabled() or is_transformed():
        return function(*args, **kwargs)
    given = [x for x in args if isinstance(x, torch.Tensor)]
    # In the body of a scan or a pure function, any tensor may come to have a gradient.
    has_gradient = recorder.memory.depth > 0 or any(map(recorder.memory.has_gradient, given))
    if options.get("use_reentrant") is not False and not has_gradient:
        # As in eager mode, which warns, and gives the function's own weights no gradient.
        torchs.check_backward_validity(())
        with torch.no_grad():
            return function(*args, **kwargs)

    def call() -> Any:
        context, _ = options.get("context_fn", torchs.noop_context_fn)()
        # A selective checkpoint's context only chooses what to save.
        with nullcontext() if isinstance(context, torchs._CachingTorchDispatchMode) else context:
            return function(*args, **kwargs)

    inputs = (args, kwargs)
    return recorder.checkpoints.record(call, inputs, stops_early=stops_early(options)).result


original_checkpoint = torch.compiler.disable(torchs.checkpoint.__wrapped__)


def intercept(*args: Any, **kwargs: Any) -> Any:
    if active.recorder:
        return record_call(active.recorder, *args, **kwargs)
    return original_checkpoint(*args, **kwargs)


@Shared
@contextmanager
def checkpoint_intercepted() -> Iterator[None]:
    """Sends a call to `checkpoint`, by whatever name, to the recorder of the thread that makes it.

    That function is a wrapper, which looks up what to call in an attribute.
    """
    attributes = vars(torchs.checkpoint.__wrapped__)
    attributes["__dynamo_disable"] = torch.compiler.disable(intercept)
    try:
        yield
    finally:
        del attributes["__dynamo_disable"]
