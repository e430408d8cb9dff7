"""`gradatim.training_step`."""

import os
from collections.abc import Callable
from typing import Any

import torch

from gradatim import _C
from gradatim._loaded import budget_in_bytes, precision_named
from gradatim._lock import Lock
from gradatim._torch import hooks
from gradatim._torch.active import active
from gradatim._torch.assemble import assemble
from gradatim._torch.captured_loss import CapturedLoss
from gradatim._torch.optimizers import Updater
from gradatim._torch.types import Unsupported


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
        self._lock = Lock()

    @property
    def captures(self) -> int:
        """How often the model's Python has run. `report` has the compilations."""
        return self._training.captures

    @property
    def capture_seconds(self) -> float:
        return self._training.capture_seconds

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the loss, or `(loss, aux)`. A step that fails changes nothing."""
        if active.recorder:
            raise Unsupported("a training step cannot be called while another is captured")
        if not torch.is_grad_enabled() or torch.is_inference_mode_enabled():
            raise _C.Error(
                "a training step was called under no_grad or inference_mode, but it always trains; "
                "to evaluate, call the model or loss_fn itself"
            )
        with self._lock:
            hooks.refuse_on_optimizer(self._updater.optimizer)
            result = self._training(args, kwargs)
            # A scheduler warns unless it finds this.
            self._updater.optimizer._opt_called = True
            return result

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
            graphs = self._training.graphs_to_save()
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
