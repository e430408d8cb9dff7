"""From a loss to new parameters: the gradients, their sums, clipping, and who makes the update."""

import inspect
import weakref
from array import array
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.optim import Optimizer

from gradatim import _C
from gradatim._torch import hooks
from gradatim._torch.capture import Builder, Captured
from gradatim._torch.data_parallel import Forwards, Wrappers, before_forward
from gradatim._torch.hand_over import RealGradients, as_grads, backward, hand_over
from gradatim._torch.optimizer_capture import CapturedUpdate
from gradatim._torch.optimizers import Formulas
from gradatim._torch.rules.table import cast
from gradatim._torch.types import Type, working_dtype
from gradatim._torch.update import (
    Commit,
    Gradients,
    Retry,
    Spares,
    Update,
    names_of,
    parameters_of,
    without_autocast,
)

# Each set of parameters with sums takes a program of its own. Past this many, PyTorch updates.
MAX_SUMMED_SETS = 4
# How the error of a program names the scope of the update.
IN_UPDATE = "in optimizer (update)"


@dataclass
class LeftToPyTorch:
    """An update that there is no way to record."""

    failure: str | None

    def signature(self) -> None:
        return None

    def record(self, builder: Builder, gradients: Gradients) -> Commit:
        raise Retry


def needs_closure(optimizer: Optimizer) -> bool:
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


def update_for(optimizer: Optimizer, name: str) -> Update:
    kind = type(optimizer)
    if kind in Formulas.KINDS:
        return Formulas(optimizer, name)
    if not (hasattr(optimizer, "param_groups") and hasattr(optimizer, "step")):
        raise _C.Error(
            f"training_step takes an optimizer or a list of them, and got a {kind.__name__}"
        )
    if not {"state", "param_groups"} <= vars(optimizer).keys():
        return LeftToPyTorch(f"{kind.__name__} wraps another optimizer")
    if needs_closure(optimizer):
        return LeftToPyTorch(f"{kind.__name__}.step needs a closure")
    return CapturedUpdate(optimizer, name)


def skips_batch(builder: Builder, loss: _C.Tensor) -> bool:
    """Whether it is a constant such as `torch.tensor(0.0, requires_grad=True)`."""
    is_constant = _C.make_probe(loss, []) is not None
    return is_constant and _C.requires_gradient(loss, builder.recorder.memory.leaves)


def norm_of(gradients: list[_C.Tensor]) -> _C.Tensor:
    if not gradients:
        return _C.full([], 0, _C.DType.f32)
    dtype = max((g.dtype for g in gradients), key=lambda dtype: dtype == _C.DType.f64)
    squares = [cast(_C.reshape(_C.sum(g * g, list(range(g.rank))), [1]), dtype) for g in gradients]
    return _C.reshape(_C.sqrt(_C.sum(_C.concat(squares, 0), [0])), [])


class Updater:
    """The epilogue of a training step."""

    def __init__(self, optimizers: list[Optimizer], clip: float | None) -> None:
        if clip is not None and not clip > 0:
            raise ValueError(f"clip is {clip}, but must be above 0, or None")
        self.accumulate = 1
        # Why PyTorch has finished the latest call, if it has.
        self.fallback: str | None = None
        self.grad_norm: torch.Tensor | None = None
        self.wrappers = Wrappers(communicates=True)
        self._optimizers = optimizers
        self._clip = clip
        self._updates = [
            update_for(optimizer, f"optimizer{i or ''}") for i, optimizer in enumerate(optimizers)
        ]
        self._needs_closure = any(map(needs_closure, optimizers))
        self._spares = Spares()
        # The calls since the last update, and the sum of their gradients.
        self.count = 0
        self._sums: RealGradients = {}
        # Each loss is divided by the length that its group began with. Hooks can tell.
        self._divisor = 1
        self._summed_sets: set[frozenset[int]] = set()
        # By the ids of its leaves. Each lives as long as a graph that has those.
        self._hooks: weakref.WeakValueDictionary[str, hooks.AccumulatorHooks] = (
            weakref.WeakValueDictionary()
        )
        # This one lives on when a capture starts again.
        self._latest_hooks: hooks.AccumulatorHooks | None = None
        self._needs_autograd: str | None = None
        # Of the latest call that has succeeded.
        self._has_accumulated = False
        self._has_fallen_back: str | None = None
        # What is left of the latest call's backward pass: its leaves, and how to fill `.grad`.
        self._backward: tuple[list[torch.Tensor], Callable[[Forwards], None], Forwards] | None = (
            None
        )

    @property
    def has_failed_to_capture(self) -> bool:
        return any(isinstance(one, CapturedUpdate) and one.failure for one in self._updates)

    def _parameters(self) -> list[torch.Tensor]:
        return [x for optimizer in self._optimizers for x in parameters_of(optimizer)]

    def _is_last(self) -> bool:
        return self.count + 1 >= self.accumulate

    def _summed(self) -> frozenset[int]:
        return frozenset(map(id, self._sums))

    def _why_sums_are_left(self) -> str | None:
        if self._sums and self._is_last() and self._summed() not in self._summed_sets:
            if len(self._summed_sets) >= MAX_SUMMED_SETS:
                return (
                    f"the accumulated calls have reached over {MAX_SUMMED_SETS} sets of parameters"
                )
            self._summed_sets.add(self._summed())
        return None

    def _choose_route(self) -> None:
        if self.wrappers.used:
            self._needs_autograd = "DistributedDataParallel averages the gradients"
        elif any(one.exist() for one in self._hooks.values()):
            self._needs_autograd = "a hook runs as a parameter's .grad is filled"
        else:
            self._needs_autograd = None
        reasons = (
            self._needs_autograd,
            *map(hooks.why_python_must_step, self._optimizers),
            *(update.failure for update in self._updates),
            self._why_sums_are_left(),
        )
        self.fallback = next(filter(None, reasons), None)

    # ---- A call

    def call(self, run: Callable[[], Any]) -> Any:
        """`run` computes the loss, with this as its epilogue."""
        if self._needs_closure:
            return self._call_as_closure(run)
        result = self._add_gradients(run)
        if self.count >= self.accumulate:
            self._update_in_pytorch()
        return result

    def _add_gradients(self, run: Callable[[], Any]) -> Any:
        failed_check: str | None = None

        def attempt() -> Any:
            nonlocal failed_check
            self._choose_route()
            self.fallback = self.fallback or failed_check
            try:
                return run()
            except _C.Error as error:
                if self.fallback or IN_UPDATE not in str(error) or error.code != "check_failed":
                    raise
                # In Python this is an exception, which the optimizer's code may catch.
                failed_check = f"in the compiled update, a {str(error).splitlines()[0]}"
                raise Retry from error

        is_first, is_last, self._backward = self.count == 0, self._is_last(), None
        if is_first:
            # A backward pass that failed in a hook may have left some.
            self._sums, self._divisor = {}, self.accumulate
        result = self.wrappers.call(attempt, averages=is_last)
        self._has_accumulated, self._has_fallen_back = not (is_first and is_last), self.fallback
        if self._backward:
            (leaves, fill, forwards), self._backward = self._backward, None
            with as_grads(self._sums, [*leaves, *self._parameters()]), without_autocast():
                fill({module: averages and is_last for module, averages in forwards.items()})
            self.count += 1
        return result

    def flush(self) -> None:
        if self.count == 0:
            return
        if self.wrappers.used:
            forwards = {module: module.require_backward_grad_sync for module in self.wrappers.used}
            for module, averages in forwards.items():
                before_forward(module, averages)
            gradients, self._sums = self._sums, {}
            with as_grads(self._sums, [*gradients, *self._parameters()]):
                hand_over(gradients, forwards)
        self._update_in_pytorch()

    def _update_in_pytorch(self) -> None:
        sums, count = self._end_group()
        with as_grads(sums, self._parameters()), without_autocast():
            self._average_and_clip(count)
            for optimizer in self._optimizers:
                optimizer.step()

    def _end_group(self) -> tuple[RealGradients, int]:
        group = self._sums, self.count
        self._sums, self.count = {}, 0
        return group

    def _average_and_clip(self, count: int) -> None:
        parameters = [x for x in self._parameters() if x.grad is not None]
        gradients = [x.grad for x in parameters]
        if count != self._divisor and gradients:
            torch._foreach_mul_(gradients, self._divisor / count)
        self.grad_norm = torch.nn.utils.get_total_norm(gradients)
        if self._clip is not None:
            torch.nn.utils.clip_grads_with_norm_(parameters, self._clip, self.grad_norm)

    def _call_as_closure(self, run: Callable[[], Any]) -> Any:
        """As `optimizer.step(closure)` does, it returns the first result."""
        if self.accumulate > 1 or len(self._optimizers) > 1:
            raise _C.Error(
                "an optimizer that needs a closure computes the whole loss several times, so it "
                "must be the step's only one, with accumulate=1"
            )
        results: list[Any] = []

        def closure() -> torch.Tensor:
            with torch.enable_grad():
                result = self._add_gradients(run)
            results[1:] = [result]
            sums, count = self._end_group()
            for x in self._parameters():
                x.grad = sums.get(x)
            self._average_and_clip(count)
            return result[0] if isinstance(result, tuple) else result

        with as_grads({}, self._parameters()):
            self._optimizers[0].step(closure)
        return results[0]

    def for_file(self, graphs: Callable[[], list[Captured]]) -> list[Captured]:
        """Gets them, which may capture again, if a file can hold the whole step."""
        if self.accumulate > 1 or self._has_accumulated:
            raise _C.Error(
                "a step file updates in every call; to save one, set step.accumulate = 1, and call "
                "the step until it has made an update from one batch"
            )
        if not (self.fallback or self._has_fallen_back):
            with suppress(Retry), self.wrappers.bypassed():
                return graphs()
            self._choose_route()
        raise _C.Error(
            "a step file cannot hold an update that PyTorch makes, as it does here since "
            f"{self.fallback or self._has_fallen_back}; save the state_dict() of the model and of "
            "the optimizer instead"
        )

    # ---- The epilogue

    def signature(self) -> Any:
        parameters = [
            array("Q", map(id, group["params"]))
            for optimizer in self._optimizers
            for group in optimizer.param_groups
        ]
        common = parameters, self._divisor > 1
        if self.fallback:
            return common, "hand over", bool(self._needs_autograd), self.wrappers.signature()
        if not self._is_last():
            return common, "accumulate"
        return common, "update", self._summed(), [update.signature() for update in self._updates]

    def trains(self, x: torch.Tensor) -> bool:
        return id(x) in map(id, self._parameters())

    def run_uncompiled(self, forward: Callable[[], tuple[torch.Tensor, Any]]) -> Any:
        loss, result = forward()
        self.fallback = self.fallback or "the call has run uncompiled"
        self._backward = [], partial(backward, loss / self._divisor), self.wrappers.forwards
        return result

    def backward(self, builder: Builder, loss: torch.Tensor) -> None:
        builder.recorder.checkpoints.repeat_effects(loss)
        scale = None
        if self._divisor > 1:
            scale = self._add_number(builder, "loss_scale", lambda: 1 / self._divisor)
        builder.recorder.engine.backward(loss, scale)

    def _add_number(self, builder: Builder, name: str, value: Callable[[], float]) -> _C.Tensor:
        spare = self._spares.at(name, Type(_C.DType.f64, []))
        return builder.add_buffer(
            f"optimizer.{name}", spare.like, lambda _: spare.get().fill_(value())
        )

    def record(self, builder: Builder, loss: _C.Tensor) -> Commit:
        state = [
            one for one in builder.recorder.memory.inputs if one.placeholder not in builder.slots
        ]
        leaves = {
            x: one.placeholder for one in state if (x := one.real).is_leaf and x.requires_grad
        }
        watched = self._watch(list(leaves))
        gradients = self._gradients(builder, loss, leaves)
        _C.locate("optimizer", "", 0, True)
        if self.fallback:
            commit = self._record_hand_over(builder, gradients)
        elif self._is_last():
            commit = self._record_update(builder, gradients)
        else:
            commit = self._record_sums(builder, gradients)

        def after_run() -> None:
            self._latest_hooks = watched
            commit()

        return after_run

    def _watch(self, leaves: list[torch.Tensor]) -> hooks.AccumulatorHooks:
        key = repr([(id(x), x.dtype, x.device) for x in leaves])
        watched = self._hooks.get(key) or hooks.AccumulatorHooks(leaves)
        self._latest_hooks = self._hooks[key] = watched
        if watched.exist() and not self._needs_autograd:
            raise Retry
        return watched

    def _gradients(self, builder: Builder, loss: _C.Tensor, leaves: Gradients) -> Gradients:
        own = [x for x in self._parameters() if x in leaves]
        if len(set(own)) < len(own):
            raise _C.Error("the optimizer lists a parameter twice; list each once")
        # A reducer waits for all of its parameters, and a hook may be on any.
        chosen = list(leaves) if self._needs_autograd else own
        gradients = {x: g for x in chosen if (g := builder.recorder.engine.gradient_of(leaves[x]))}
        # A reducer would wait for this rank's gradients.
        may_lack = not self.wrappers.used and skips_batch(builder, loss)
        if gradients.keys().isdisjoint(own) and not may_lack:
            raise _C.Error(
                "the loss depends on none of the optimizer's parameters that require a gradient"
            )
        return gradients

    def _record_hand_over(self, builder: Builder, gradients: Gradients) -> Commit:
        name_of, forwards = names_of(builder.model), self.wrappers.forwards
        spares = {x: self._spares.at(id(x), Type.of(x)) for x in gradients}
        for x, spare in spares.items():
            slot = builder.add_buffer(f"grad.{name_of(x)}", spare.like, spare.fetch)
            builder.stores[slot] = gradients[x]

        def commit() -> None:
            computed = {x: spare.take() for x, spare in spares.items()}
            self._backward = list(spares), partial(hand_over, computed), forwards

        return commit

    def _add_sum(self, builder: Builder, parameter: torch.Tensor, name: str) -> _C.Tensor:
        spare = self._spares.at(id(parameter), Type.of(parameter))

        def fetch(_: object) -> torch.Tensor:
            return self._sums[parameter] if parameter in self._sums else spare.get().zero_()

        return builder.add_buffer(f"grad.{name}", spare.like, fetch)

    def _record_sums(self, builder: Builder, gradients: Gradients) -> Commit:
        name_of = names_of(builder.model)
        spares = {x: self._spares.at(id(x), Type.of(x)) for x in gradients}
        for x, gradient in gradients.items():
            old = self._add_sum(builder, x, name_of(x))
            builder.stores[old] = old + gradient

        def commit() -> None:
            self._sums |= {x: spare.take() for x, spare in spares.items() if x not in self._sums}
            self.count += 1

        return commit

    def _record_update(self, builder: Builder, gradients: Gradients) -> Commit:
        gradients = {x: cast(g, working_dtype(g.dtype)) for x, g in gradients.items()}
        if self._sums:
            gradients = self._means(builder, gradients)
        norm = norm_of(list(gradients.values()))
        spare = self._spares.at("norm", Type(norm.dtype, [], builder.recorder.memory.device))
        builder.stores[builder.add_buffer("optimizer.grad_norm", spare.like, spare.fetch)] = norm
        if self._clip is not None:
            shrink = _C.minimum(self._clip / (norm + 1e-6), 1.0)
            gradients = {x: g * cast(shrink, g.dtype) for x, g in gradients.items()}
        commits = [
            update.record(builder, {x: gradients[x] for x in parameters_of(one) if x in gradients})
            for one, update in zip(self._optimizers, self._updates, strict=True)
        ]

        def commit() -> None:
            for one in commits:
                one()
            self._end_group()
            self.grad_norm = spare.get()
            for optimizer in self._optimizers:
                # A scheduler warns unless it finds this.
                optimizer._opt_called = True

        return commit

    def _means(self, builder: Builder, gradients: Gradients) -> Gradients:
        """Over this call and the earlier ones of its group, which may reach other parameters."""
        name_of = names_of(builder.model)
        share = self._add_number(builder, "share", lambda: self._divisor / (self.count + 1))
        means = {}
        for x in self._parameters():
            total = gradients.get(x)
            if x in self._sums:
                builder.recorder.memory.alias(x)
                earlier = self._add_sum(builder, x, name_of(x))
                earlier = cast(earlier, working_dtype(earlier.dtype))
                total = earlier + total if total else earlier
            if total:
                means[x] = total * cast(share, total.dtype)
        return means
