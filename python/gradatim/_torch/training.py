"""`gradatim.training_step`."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_flatten

from gradatim import _C
from gradatim._loaded import budget_in_bytes, precision_named
from gradatim._torch.active import active
from gradatim._torch.capture import Builder, Call, Captured, assemble
from gradatim._torch.optimizers import Updater
from gradatim._torch.recorder import Recorder, record
from gradatim._torch.regions import with_tensors
from gradatim._torch.running import draw_key, run
from gradatim._torch.types import Unsupported, modes, signature_of

MAX_CAPTURES = 64


def split_result(result: Any) -> tuple[torch.Tensor, Any]:
    """The loss, and what the step returns."""
    if hasattr(result, "loss"):
        result = result.loss
    loss = result[0] if isinstance(result, tuple) and len(result) == 2 else result
    if not isinstance(loss, torch.Tensor) or loss.numel() != 1 or not loss.is_floating_point():
        found = (
            f"a tensor {loss.dtype}{list(loss.shape)}"
            if isinstance(loss, torch.Tensor)
            else type(loss).__name__
        )
        raise _C.Error(
            f"the loss is {found}, but must be one floating-point number. "
            "Return it alone, as (loss, aux) or as the attribute .loss; "
            "pass the labels, or give training_step a loss_fn"
        )
    return loss, result


def refuse_hooks(modules: list[torch.nn.Module], optimizer: torch.optim.Optimizer) -> None:
    hooked = [
        f"a {type(part).__name__}"
        for part in modules
        if part._backward_hooks or part._backward_pre_hooks
    ]
    hooked += [
        f"a parameter of shape {list(x.shape)}"
        for group in optimizer.param_groups
        for x in group["params"]
        if x._backward_hooks or x._post_accumulate_grad_hooks
    ]
    if hooked:
        raise Unsupported(
            f"{hooked[0]} has a backward hook, which a compiled step cannot call; remove it"
        )
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        raise Unsupported(
            "the optimizer has a step hook, which a compiled step cannot call; "
            "do that between steps"
        )


def refuse_lost_gradients(tensors: list[torch.Tensor], what: str) -> None:
    for x in tensors:
        if x.requires_grad:
            raise Unsupported(
                f"{what} of shape {list(x.shape)} requires a gradient, which would not go "
                "beyond the step; compute it inside loss_fn, or detach() it"
            )


class TrainingStep:
    """The loss, the gradients and the update as one program, on PyTorch's own tensors."""

    def __init__(
        self,
        model: torch.nn.Module,
        updater: Updater,
        loss_fn: Callable[..., Any],
        memory_budget: int,
        precision: _C.DType = _C.DType.f32,
    ) -> None:
        self._model = model
        self._updater = updater
        self._loss_fn = loss_fn
        self._runner = _C.Runner(memory_budget, precision, is_step=True)
        # By the signatures of the model and optimizer, and of the arguments. The latest is last.
        self._captures: dict[tuple[Any, Any], Captured] = {}
        # The modules beside the model that `loss_fn` has been seen to call.
        self._others: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
        self._counter = torch.zeros((), dtype=torch.int64, device="cpu")
        self._lock = threading.Lock()
        #: The time spent so far in running the model's Python. `report` has that of compiling.
        self.capture_seconds = 0.0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the loss, or `(loss, aux)`. A step that fails changes no parameter or buffer."""
        if active.recorder:
            raise Unsupported("a training step cannot be called while another is captured")
        with self._lock, torch.inference_mode(False):
            call = Call.of(self._model, (args, kwargs))
            refuse_lost_gradients(call.arguments, "an argument")
            captured = self._select(call, args, kwargs)
            with torch.no_grad():
                return self._run(call, captured)

    def _setting(self, call: Call) -> Any:
        first: dict[int, str] = {}
        state = (
            (name, first.setdefault(id(x), name), x.shape, x.dtype, x.requires_grad)
            for name, x in call.state.items()
        )
        modules = list(self._model.modules())
        others = [module for root in self._others for module in root.modules()]
        refuse_hooks(modules + others, self._updater.optimizer)
        # A module that `loss_fn` makes for itself comes and goes, but is in training mode.
        in_eval = frozenset(id(module) for module in modules + others if not module.training)
        return *state, *map(id, modules), in_eval, self._updater.signature(), modes()[1:]

    def _select(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Captured:
        leaves, structure = tree_flatten((args, kwargs))
        shapes = (
            (x.shape, x.dtype, x.device) if isinstance(x, torch.Tensor) else signature_of(x)
            for x in leaves
        )
        key = self._setting(call), (str(structure), *shapes)
        captured = self._captures.pop(key, None)
        if captured is None:
            captured = self._capture(args, kwargs)
            self._runner.prepare(captured.graph, torch.get_num_threads())
            key = self._setting(call), key[1]
            self._captures.pop(key, None)
        self._captures[key] = captured
        if len(self._captures) > MAX_CAPTURES:
            del self._captures[next(iter(self._captures))]
        return captured

    def _capture(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Captured:
        def capture(recorder: Recorder) -> Captured:
            builder = Builder(recorder, self._model)
            loss, result = split_result(builder.call(self._loss_fn, args, kwargs))
            self._others.update(builder.watch.others())
            computed = [given.real for given in recorder.memory.inputs if not given.real.is_leaf]
            refuse_lost_gradients(computed, "a tensor that was computed beforehand")
            self._updater.record(builder, recorder.memory.read(loss))
            return builder.finish(result, self._counter)

        start = time.perf_counter()
        with torch.enable_grad():
            captured = record(capture)
        self.capture_seconds += time.perf_counter() - start
        return captured

    def _run(self, call: Call, captured: Captured) -> Any:
        tensors = [slot.fetch(call) for slot in captured.slots]
        if tensors[-1] is self._counter:
            self._counter.copy_(draw_key())
        inputs = [x.contiguous() for x in tensors]
        outputs = [like.empty() for _, like in captured.outputs]
        written = [
            (x, dense)
            for slot, x, dense in zip(captured.slots, tensors, inputs, strict=True)
            if slot.is_written
        ]
        try:
            run(self._runner, captured.graph, inputs, outputs)
        finally:
            # Ctrl-C is raised as the program returns, when the rest of the update has been made.
            for x, dense in written:
                if dense is not x:
                    x.copy_(dense)
            # Autograd must notice if it saved one of them.
            torch.autograd.graph.increment_version([x for x, _ in written])
        # A scheduler warns unless it finds this.
        self._updater.optimizer._opt_called = True
        return with_tensors(captured.result, outputs)

    def report(self) -> _C.Report:
        """What the latest call was compiled to."""
        return self._runner.report()

    def ir(self, stage: str) -> str:
        """That program as text: "recorded", "optimized", "fused", "plan" or "stablehlo"."""
        return self._runner.ir(stage)

    def profile(self, path: str | os.PathLike[str]) -> str:
        """Writes the latest call as a Chrome trace, and returns a table of the slowest scopes."""
        with self._lock:
            return self._runner.save_profile(path)

    def save(self, path: str | os.PathLike[str], entry: str = "main") -> None:
        """Writes a step file: the current state, and a graph for each set of shapes that ran."""
        with self._lock, torch.no_grad():
            if not self._captures:
                raise _C.Error("the step has no program yet; call it first")
            setting, _ = next(reversed(self._captures))
            # A file tells calls apart by their tensors alone: if numbers differ, the latest counts.
            by_types = {
                str([slot.like for slot in captured.slots if slot.kind == "user_input"]): captured
                for key, captured in self._captures.items()
                if key[0] == setting
            }
            graphs = list(by_types.values())
            assemble(self._model, entry, graphs, copies=False).save(path)


def training_step(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    *,
    loss_fn: Callable[..., Any] | None = None,
    clip: float | None = None,
    memory_budget: int | str | None = None,
    precision: str = "f32",
) -> TrainingStep:
    """Compiles the loss, its gradients and the update of SGD, Adam or AdamW into one program.

    The step's arguments go to `loss_fn`, or else to `model`, which returns a scalar loss, `(loss,
    aux)` or an object with `.loss`. `clip` bounds the gradients' global norm. `memory_budget` is in
    bytes, or such as "2GiB". With `precision="bf16"`, matrix products and saved activations are
    bf16, and the parameters stay as they are.
    """
    loss_of = model if loss_fn is None else loss_fn
    budget = budget_in_bytes(memory_budget)
    updater = Updater(optimizer, clip)
    return TrainingStep(model, updater, loss_of, budget, precision_named(precision))
