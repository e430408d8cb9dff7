"""A loss and what follows it as one program, which is captured again when its Python changes."""

import operator
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any, Protocol

import torch
from torch.utils._pytree import tree_map_only

from gradatim import _C
from gradatim._torch import hooks
from gradatim._torch.arguments import Arguments, ChangingValues
from gradatim._torch.assemble import refuse_unless_repeatable
from gradatim._torch.capture import Builder, Call, Captured, used_state
from gradatim._torch.escapes import Tensors, become, with_spent_graph
from gradatim._torch.gradients.leaf_arguments import check_leaves, store_gradients
from gradatim._torch.gradients.overwrites import NewSavers, Site
from gradatim._torch.numbers import settle
from gradatim._torch.overlap import refuse_overlaps
from gradatim._torch.paths import Paths
from gradatim._torch.precedents import Precedents
from gradatim._torch.programs import Programs
from gradatim._torch.python_state.observer import collector_paused
from gradatim._torch.python_state.state import Change, UsedState
from gradatim._torch.python_state.trails import LeftTrail
from gradatim._torch.recompilations import StepRecompilations
from gradatim._torch.recorder import Recorder, record
from gradatim._torch.replays import Replay, Replays
from gradatim._torch.running import prepare, run
from gradatim._torch.speculation import Decision, Prober, Speculation
from gradatim._torch.types import Unsupported, modes

# What a program raises before it has changed anything.
FAILURES = (RuntimeError, TypeError, BufferError, MemoryError)
# What a replay gives for a call that decides otherwise than its capture did.
OTHER_PATH = object()


def split_result(result: Any) -> tuple[torch.Tensor, Any]:
    """The loss, and what the step returns."""
    if hasattr(result, "loss"):
        result = result.loss
    elif isinstance(result, Mapping) and "loss" in result:
        result = result["loss"]
    loss = result[0] if isinstance(result, tuple) and len(result) == 2 else result
    if not isinstance(loss, torch.Tensor) or loss.numel() != 1 or not loss.is_floating_point():
        found = (
            f"a tensor {loss.dtype}{list(loss.shape)}"
            if isinstance(loss, torch.Tensor)
            else type(loss).__name__
        )
        raise _C.Error(
            f"the loss is {found}, but must be one floating-point number. "
            'Return it alone, as (loss, aux), as the attribute .loss or under the key "loss"; '
            "pass the labels, or give training_step a loss_fn"
        )
    return loss, result


def refuse_lost_gradients(tensors: list[torch.Tensor], what: str) -> None:
    for x in tensors:
        if x.requires_grad:
            raise Unsupported(
                f"{what} of shape {list(x.shape)} requires a gradient, which would not go "
                "beyond the step; compute it inside loss_fn, or detach() it"
            )


def argument_types(captured: Captured) -> str:
    return str([slot.like for slot in captured.slots if slot.kind == "user_input"])


def write_back(captured: Captured, targets: Tensors, inputs: Tensors) -> None:
    written = []
    for slot, x, dense in zip(captured.slots, targets, inputs, strict=True):
        if slot.is_written:
            written.append(x if dense is x else x.copy_(dense))
        if assignment := slot.assignment:
            assignment.site.set(with_spent_graph(x) if assignment.has_gradient else x)
    # Autograd must notice if it saved one of them.
    torch.autograd.graph.increment_version(written)


def keep_escapes(captured: Captured, tensors: Tensors, arguments: Arguments) -> None:
    for (_, fake), real in zip(captured.kept, tensors, strict=False):
        become(fake, real)
    if captured.argument_writes:
        captured.argument_writes.repeat(tensors[len(captured.kept) :], arguments)


def settle_numbers(changes: list[Change], old: set[int]) -> None:
    for site, _, new in changes:
        if (plain := settle(new, old)) is not new:
            site.set(plain)


class StandInRefused(Exception):
    """The code has failed after it got a stand-in for a value. `json.dumps` takes none, for one."""


class GuessFailed(Exception):
    """A program has failed, and changed nothing, before probes had shown it to be the right one."""

    @classmethod
    def raise_one(cls) -> None:
        raise cls


class Epilogue(Protocol):
    """What a call does with its loss, such as an update."""

    def signature(self) -> Any:
        """Covers all that decides the ops which `record` adds."""

    def trains(self, x: torch.Tensor) -> bool:
        """Whether it is one of the parameters."""

    def backward(self, builder: Builder, loss: torch.Tensor) -> None:
        """Records the backward pass, if there is one. Its Python is followed as the loss's is."""

    def record(self, builder: Builder, loss: _C.Tensor) -> Callable[[], None]:
        """Adds its buffers and its stores to the graph. Returns what follows a run's success."""

    def run_uncompiled(self, forward: Callable[[], tuple[torch.Tensor, Any]]) -> Any:
        """Does the same in PyTorch. `forward` gives the loss, and the result to return."""


class CapturedLoss:
    def __init__(
        self,
        model: torch.nn.Module,
        loss_fn: Callable[..., Any],
        epilogue: Epilogue,
        runner: _C.Runner,
        memory_budget: int,
    ) -> None:
        self._model = model
        self._loss_fn = loss_fn
        self._epilogue = epilogue
        self._runner = runner
        self._memory_budget = memory_budget
        self._replays = Replays()
        self._precedents = Precedents(partial(used_state, model, loss_fn))
        self._programs = Programs()
        self._changing = ChangingValues()
        self._recompilations = StepRecompilations(loss_fn)
        self._prober = Prober(runner)
        self._defers = True
        self._savers: set[Site] = set()
        self._counter = torch.zeros((), dtype=torch.int64, device="cpu")
        self.captures = 0
        self.capture_seconds = 0.0

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Returns the loss, or `(loss, aux)`. A call that fails changes nothing."""
        arguments = Arguments(args, kwargs)
        setting, signature = self._setting(), arguments.signature()
        call, paths = Call(arguments.tensors), self._replays.paths(signature)
        check_leaves(call.arguments, self._epilogue.trains)
        if not paths.are_abandoned or self._memory_budget:
            # The call's decisions, as far as probes have found them.
            path: list[bytes] = []
            for replay in self._replays.candidates(setting, signature, path):
                try:
                    result = self._replay(replay, arguments, call, path)
                except FAILURES:
                    if not (replay.guards and replay.guards.have_inputs_changed()):
                        raise
                    self._replays.remove(replay)
                    break
                if result is not OTHER_PATH:
                    self._replays.note_use(replay)
                    self._precedents.drop_if_outdated()
                    return result
        if paths.are_too_many:
            paths.report_uncompiled(bool(self._memory_budget))
            return self._run_uncompiled(args, kwargs)
        mode = self._replays.current_mode(setting)
        attempt = partial(self._capture_and_run, setting, mode, call, paths)

        def capture() -> Any:
            while True:
                with suppress(NewSavers, LeftTrail):
                    return self._changing.capture(mode, arguments, attempt)

        with suppress(StandInRefused):
            return capture()
        self._defers = False
        try:
            return capture()
        except BaseException:
            self._defers = True
            raise

    def _replay(self, replay: Replay, arguments: Arguments, call: Call, path: list[bytes]) -> Any:
        check_leaves(call.arguments, replay.hooks.covers)
        if not replay.decisions:
            return self._run(replay, arguments, call)
        is_first_choice = not path
        if is_first_choice and replay.paths.is_steady:
            # Off its path a program can fail in any way, so only the probes can tell why it did.
            with suppress(GuessFailed):
                return self._run(replay, arguments, call, on_failure=GuessFailed.raise_one)
        is_followed = self._prober.follows(replay.decisions, call, path)
        replay.paths.is_steady = is_followed and is_first_choice
        if not is_followed:
            return OTHER_PATH
        with self._prober.on_known_path():
            return self._run(replay, arguments, call)

    def _run_uncompiled(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self._epilogue.run_uncompiled(lambda: split_result(self._loss_fn(*args, **kwargs)))
        return tree_map_only(torch.Tensor, torch.Tensor.detach, result)

    def _setting(self) -> Any:
        """All that decides the graph, beside the arguments and the Python state."""
        return self._epilogue.signature(), modes(), hooks.active_modes()

    def _capture_and_run(
        self, setting: Any, mode: object, call: Call, paths: Paths, arguments: Arguments
    ) -> Any:
        signature, like = arguments.lasting_signature(), arguments.on_devices(repeat("meta"))
        with self._precedents.state_for(arguments) as state:
            # Most of what a capture makes is garbage by its end, and is cheapest to collect young.
            with collector_paused:
                captured, leaves, decisions = self._capture(state, arguments, call)
                guards = self._precedents.guards_for(state, captured)
            gradient_hooks = hooks.GradientHooks(leaves)
            check_leaves(call.arguments, gradient_hooks.covers)
            graph, numbers = self._programs.choose(captured.whole_graph)
            if decisions:
                paths.add(decisions, _C.split_constants(captured.whole_graph)[0])
            types = [slot.like for slot in captured.slots]
            prepare(self._runner, graph, types, len(call.arguments))
            self._recompilations.note_capture(arguments, self._runner, captured.unsettled)
        replay = Replay(
            setting,
            signature,
            mode,
            like,
            captured,
            guards,
            graph,
            numbers,
            gradient_hooks,
            decisions,
            paths,
        )
        with self._prober.on_known_path():
            result = self._run(replay, arguments, call, on_failure=state.undo)
        settle_numbers(captured.changes, set(state.reached.references))
        self._replays.add(replay)
        return result

    def _capture(
        self,
        state: UsedState,
        arguments: Arguments,
        call: Call,
        earlier: list[Decision] | None = None,
    ) -> tuple[Captured, Tensors, list[Decision]]:
        """Also gives the tensors that eager mode would take a gradient for."""

        def capture(recorder: Recorder) -> tuple[Captured, Tensors, list[Decision]]:
            builder = Builder(recorder, self._model, state)
            speculation = recorder.speculation = Speculation(
                recorder.memory,
                builder.sources,
                recorder.key,
                self._prober,
                call,
                earlier,
                defers=self._defers,
            )

            def forward(*args: Any, **kwargs: Any) -> tuple[torch.Tensor, Any]:
                loss, result = split_result(self._loss_fn(*args, **kwargs))
                self._epilogue.backward(builder, loss)
                return loss, result

            try:
                loss, result = builder.call(forward, arguments, hooks.refuse_on_module)
            except Exception as error:
                if speculation.has_deferred:
                    raise StandInRefused from error
                raise
            value, inputs = recorder.memory.read(loss), recorder.memory.inputs
            computed = [given for given in inputs if not given.real.is_leaf]
            refuse_lost_gradients(
                [given.real for given in computed if _C.has_gradient(value, [given.placeholder])],
                "a tensor that was computed beforehand",
            )
            others = [given.real for given in inputs if given.placeholder not in builder.slots]
            leaves = [x for x in others if x.is_leaf and x.requires_grad]
            store_gradients(builder)
            commit = self._epilogue.record(builder, value)
            captured = builder.finish(result, self._counter)
            captured.commit = commit
            recorder.memory.release()
            return captured, leaves, speculation.decisions

        start = time.perf_counter()
        hooks.refuse_on_module(self._model)
        found = record(capture, self._savers)
        self.captures += 1
        self.capture_seconds += time.perf_counter() - start
        return found

    def _run(
        self,
        replay: Replay,
        arguments: Arguments,
        call: Call,
        on_failure: Callable[[], None] = lambda: None,
    ) -> Any:
        captured = replay.captured
        outputs = [like.empty() for _, like in captured.outputs]
        extras = [like.empty() for like in captured.escapes.output_types]
        with torch.no_grad():
            tensors = [slot.fetch(call) for slot in captured.slots]
            if tensors[-1] is self._counter:
                self._counter.copy_(call.key)
            # An assignment leaves the old tensor as it is, for whoever else holds it.
            targets = [
                x.clone() if slot.assignment else x
                for slot, x in zip(captured.slots, tensors, strict=True)
            ]
            inputs = [x.contiguous() for x in targets]
            has_failed = False
            try:
                if any(map(operator.is_not, inputs, targets)):
                    refuse_overlaps(captured.slots, targets, for_file=False)
                run(
                    self._runner,
                    replay.graph,
                    inputs + replay.numbers,
                    outputs + extras,
                    len(call.arguments),
                )
            except FAILURES:
                has_failed = True
                on_failure()
                raise
            finally:
                # Ctrl-C is raised as the program returns, when the update has been made.
                if not has_failed:
                    write_back(captured, targets, inputs)
                    captured.commit()
                    keep_escapes(captured, captured.escapes.realize(tensors, extras), arguments)
        return captured.result.fill(outputs, arguments.value_at)

    def graphs_to_save(self) -> list[Captured]:
        """One for each set of shapes that has run in the latest mode."""
        replays = self._replays.in_latest_mode()
        if not replays:
            raise _C.Error("the step has no program yet; call it first")
        again = map(self._capture_only, self._replays.unsettled())
        # A file tells calls apart by their tensors alone: if numbers differ, the latest counts.
        by_types = {argument_types(one): one for one in again if not one.unsettled}
        for replay in replays:
            refuse_unless_repeatable(replay.captured, partial(self._capture_only, replay))
            by_types[argument_types(replay.captured)] = replay.captured
        return list(by_types.values())

    def _capture_only(self, replay: Replay) -> Captured:
        state = used_state(self._model, self._loss_fn)
        try:
            with torch.enable_grad():
                devices = (slot.like.device for slot in replay.captured.slots)
                arguments = replay.arguments.on_devices(devices)
                return self._capture(state, arguments, Call([]), replay.decisions)[0]
        finally:
            state.undo()
