"""`gradatim.training_step`."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import torch

from gradatim import _C
from gradatim._loaded import budget_in_bytes, precision_named
from gradatim._lock import Lock
from gradatim._torch import hooks
from gradatim._torch.active import active
from gradatim._torch.assemble import assemble
from gradatim._torch.captured_loss import CapturedLoss
from gradatim._torch.data_parallel import Wrappers
from gradatim._torch.evaluation import Evaluation
from gradatim._torch.source_locations import users_line
from gradatim._torch.types import Unsupported
from gradatim._torch.updater import Updater


def refuse_in_capture() -> None:
    if active.recorder:
        raise Unsupported("a training step cannot be called while another is captured")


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
        self._memory_budget = memory_budget
        self._precision = precision
        self._runner = _C.Runner(memory_budget, precision, is_step=True)
        self._training = CapturedLoss(model, loss_fn, updater, self._runner, memory_budget)
        runner = _C.Runner(memory_budget, precision, is_step=False)
        evaluation = Evaluation(model, loss_fn)
        self._evaluation = CapturedLoss(model, loss_fn, evaluation, runner, memory_budget)
        self._evaluated_wrappers = Wrappers(communicates=False)
        self._has_warned = False
        self._lock = Lock()

    @property
    def captures(self) -> int:
        """How often the model's Python has run. `report` has the compilations."""
        return self._training.captures + self._evaluation.captures

    @property
    def capture_seconds(self) -> float:
        return self._training.capture_seconds + self._evaluation.capture_seconds

    @property
    def accumulate(self) -> int:
        """How many calls make one update. It may be set between any two."""
        return self._updater.accumulate

    @accumulate.setter
    def accumulate(self, calls: int) -> None:
        if isinstance(calls, bool) or not isinstance(calls, Integral) or calls < 1:
            raise ValueError(f"accumulate is {calls!r}, but must be an integer of at least 1")
        self._updater.accumulate = int(calls)

    @property
    def grad_norm(self) -> torch.Tensor | None:
        """The global norm of the latest update's gradients, before clipping."""
        with self._lock:
            norm = self._updater.grad_norm
            return None if norm is None else norm.clone()

    @property
    def fallback(self) -> str | None:
        """Why PyTorch has finished the latest call, or None if the update is in the program."""
        return self._updater.fallback

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the loss, or `(loss, aux)`. A program that fails changes nothing."""
        refuse_in_capture()
        if not torch.is_grad_enabled() or torch.is_inference_mode_enabled():
            raise _C.Error(
                "a training step was called under no_grad or inference_mode, but it always trains; "
                "call step.evaluate instead"
            )
        hooks.refuse_on_saved_tensors()
        with self._lock:
            result = self._updater.call(partial(self._training, args, kwargs))
            self._warn_of_fallback()
            return result

    def _warn_of_fallback(self) -> None:
        """Unless the caller has asked for it, as by a hook, and has set no budget."""
        is_news = self._memory_budget or self._updater.has_failed_to_capture
        if self.fallback and is_news and not self._has_warned:
            self._has_warned = True
            message = f"this step fills .grad, and PyTorch makes the update, since {self.fallback}"
            if self._memory_budget:
                message += ". The memory budget does not cover the optimizer"
            warnings.warn_explicit(message, UserWarning, *users_line())

    def flush(self) -> None:
        """Updates with the mean of the gradients so far, if `accumulate` has left any waiting."""
        refuse_in_capture()
        with self._lock, torch.inference_mode(False), torch.enable_grad():
            self._updater.flush()

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Returns what a call would, and changes nothing."""
        refuse_in_capture()
        # The loss may take gradients of its own.
        with self._lock, torch.inference_mode(False), torch.enable_grad():
            return self._evaluated_wrappers.call(partial(self._evaluation, args, kwargs))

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
        with self._lock:
            graphs = self._updater.for_file(self._training.graphs_to_save)
            with torch.no_grad():
                assemble(
                    self._model,
                    entry,
                    graphs,
                    copies=False,
                    memory_budget=self._memory_budget,
                    precision=self._precision,
                ).save(path)


def training_step(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer],
    *,
    loss_fn: Callable[..., Any] | None = None,
    clip: float | None = None,
    accumulate: int = 1,
    memory_budget: int | str | None = None,
    precision: str = "f32",
) -> TrainingStep:
    """Compiles the loss, its gradients and the update of one or more optimizers into one program.

    The step's arguments go to `loss_fn`, or else to `model`, which returns a scalar loss, `(loss,
    aux)`, an object with `.loss` or a dict with "loss". `clip` bounds the gradients' global norm.
    With `accumulate=n`, every nth call updates, with the mean of n gradients. `memory_budget` is in
    bytes, or such as "2GiB". With `precision="bf16"`, matrix products and saved activations are
    bf16, and the parameters stay as they are.
    """
    loss_of = model if loss_fn is None else loss_fn
    budget = budget_in_bytes(memory_budget)
    updater = Updater(list(optimizer) if isinstance(optimizer, Sequence) else [optimizer], clip)
    step = TrainingStep(model, updater, loss_of, budget, precision_named(precision))
    step.accumulate = accumulate
    return step
