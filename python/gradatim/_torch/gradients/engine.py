"""The backward passes of one capture, which call the code's own rules and hooks."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gradatim import _C
from gradatim._torch.python_state.state import UsedState
from gradatim._torch.rules.table import cast
from gradatim._torch.types import Unsupported

if TYPE_CHECKING:
    from gradatim._torch.recorder import Recorder

Values = list[_C.Tensor]
Gradients = list[_C.Tensor | None]
# From the cotangents to the gradients. In a checkpoint it also gets the copies that stand for its
# outputs and then for its arguments.
Rule = Callable[[Gradients, Values | None], Gradients]


class Unshareable(BaseException):
    """Ends the recording of a pure body that depends on its call. It then runs as plain code."""


def leave_pure_body() -> None:
    """A pure body's inputs have no history, and its gradient is derived once for all calls."""
    if _C.is_in_pure_body():
        raise Unshareable


@dataclass
class Origin:
    """Where a rule or a hook was made."""

    name: str
    scope: str
    depth: int


@dataclass
class Custom:
    rule: Rule
    origin: Origin
    first_output: int
    # What its Python starts from.
    roots: Any


@dataclass
class Hooks:
    origin: Origin
    functions: dict[int, Callable[..., Any]] = field(default_factory=OrderedDict)


class NoRandomNumbers(TorchDispatchMode):
    supports_higher_order_operators = True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()):
            raise Unsupported(
                "Gradatim cannot draw random numbers in this backward pass; draw them in the "
                "forward pass"
            )
        return op(*args, **(kwargs or {}))


class Engine:
    def __init__(self, recorder: "Recorder") -> None:
        self._recorder = recorder
        self._memory = recorder.memory
        self._customs: list[Custom] = []
        # By the id of a value.
        self.hooks: dict[int, Hooks] = {}
        self._hooked_leaves: Values = []
        # The outputs and inputs of the gradients that the cells of scans have taken.
        self._taken_in_cells: list[tuple[Values, Values]] = []
        self._final: dict[int, _C.Tensor | None] = {}

    def origin(self, name: str) -> Origin:
        return Origin(name, self._recorder.locations.scope, self._memory.depth)

    def attach(
        self, name: str, rule: Rule, roots: Any, outputs: Values, arguments: Values
    ) -> Values:
        """The values of `outputs`, with that rule for their gradient."""
        self._recorder.locations.locate()
        results = _C.with_callback(len(self._customs), outputs, arguments)
        self._customs.append(Custom(rule, self.origin(name), _C.id_of(results[0]), roots))
        return results

    def hooks_on(self, value: _C.Tensor) -> dict[int, Callable[..., Any]]:
        if self._memory.depth == 0 and value in self._memory.leaves:
            self._hooked_leaves.append(value)
        return self.hooks.setdefault(_C.id_of(value), Hooks(self.origin("a hook"))).functions

    def gradients(
        self, outputs: Values, xs: Values, cotangents: Values, *, creates_graph: bool = False
    ) -> Gradients:
        """None for an x that no gradient reaches. The recorder must be listening."""
        self._recorder.overwrites.check(outputs, creates_graph=creates_graph)
        if self._memory.depth > 0:
            self._taken_in_cells.append((outputs, xs))
        self._adopt_hooks()
        with torch.set_grad_enabled(creates_graph):
            return _C.gradients_with_callbacks(
                outputs, xs, cotangents, self._call_rule, self._call_hooks, list(self.hooks)
            )

    def backward(self, loss: torch.Tensor, scale: _C.Tensor | None) -> None:
        """As `(loss * scale).backward()`, while the Python that it runs can still be followed."""
        value = self._memory.read(loss)
        xs = [given.placeholder for given in self._memory.trained_inputs()]
        xs += self._hooked_leaves
        seed = _C.full(value.shape, 1, value.dtype)
        if scale is not None:
            seed = seed * cast(scale, value.dtype)
        found = self.gradients([value], xs, [seed])
        self._final = dict(zip(map(_C.id_of, xs), found, strict=True))

    def gradient_of(self, placeholder: _C.Tensor) -> _C.Tensor | None:
        """What `backward` found for an input."""
        return self._final.get(_C.id_of(placeholder))

    def check_carries(self, firsts: Values, carries: Values, nexts: Values) -> None:
        """In a cell a gradient covers one step. In the plain loop it can go through the last."""
        for outputs, xs in self._taken_in_cells:
            for i in (i for i, carry in enumerate(carries) if carry in xs):
                others = {j for y in outputs for j in _C.gradient_sources(y, carries)} - {i}
                if any(_C.has_gradient(t[j], [t[i]]) for j in others for t in (firsts, nexts)):
                    raise Unsupported(
                        "Gradatim cannot compile a scan whose cell takes the gradient for a carry "
                        "that another carry was computed from; take it for a clone() of the carry"
                    )

    def _adopt_hooks(self) -> None:
        """Those that tensors had before the step. Under Dynamo, PyTorch calls them."""
        observer = self._recorder.observer
        with torch._C.DisableTorchFunction():
            hooks = [(given, given.real._backward_hooks) for given in self._memory.inputs]
        for i, (given, functions) in enumerate(hooks):
            if observer and functions:
                origin = Origin("a hook", f"hooks.{i}", 0)
                self.hooks[_C.id_of(given.placeholder)] = Hooks(origin, functions)
                for function in functions.values():
                    observer.add_root("a hook", function)

    def _call_rule(
        self, number: int, arguments: Values, outputs: Values, cotangents: Gradients
    ) -> Gradients:
        custom = self._customs[number]
        is_copy = _C.id_of(outputs[0]) != custom.first_output
        with self._called_from(custom.origin, custom.roots, is_copy=is_copy):
            return custom.rule(cotangents, outputs + arguments if is_copy else None)

    def _call_hooks(self, value: int, cotangent: _C.Tensor) -> _C.Tensor:
        hooks = self.hooks[value]
        functions = tuple(hooks.functions.values())
        with self._called_from(hooks.origin, functions) if functions else nullcontext():
            gradient = self._memory.fresh(cotangent)
            for function in functions:
                gradient = checked_result(function, gradient, function(gradient))
            return self._memory.read(gradient)

    @contextmanager
    def _called_from(self, origin: Origin, roots: Any, *, is_copy: bool = False) -> Iterator[None]:
        is_in_body = is_copy or origin.depth > self._memory.depth
        with (
            self._recorder.locations.inside(origin.scope),
            self._in_body(origin.name, roots) if is_in_body else nullcontext(),
        ):
            yield

    @contextmanager
    def _in_body(self, name: str, roots: Any) -> Iterator[None]:
        """The gradient of a body is recorded apart from the step, and not once for each run."""

        def refuse(fault: str) -> Unsupported:
            return Unsupported(
                f"Gradatim cannot compile {name} inside a scan or a checkpoint, as it {fault}; "
                "use a plain loop or a plain call there"
            )

        if torch.is_grad_enabled():
            raise refuse("would be differentiated twice")
        observer, inputs = self._recorder.observer, len(self._memory.inputs)
        state = UsedState({"": roots})
        with (
            self.without_effects(),
            observer.feeding(state.follower) if observer else nullcontext(),
        ):
            yield
        if len(self._memory.inputs) > inputs:
            raise refuse("uses a tensor that the forward pass does not")
        if changes := state.changes():
            raise refuse(f"changes {changes[0].site}")
        if use := state.hidden_use():
            raise refuse(use)

    @contextmanager
    def without_effects(self) -> Iterator[None]:
        """Refuses random numbers, and writes to the tensors that exist by now."""
        with self._memory.body(), NoRandomNumbers():
            yield


def checked_result(hook: Callable[..., Any], given: torch.Tensor, result: Any) -> torch.Tensor:
    if result is None:
        return given
    name = getattr(hook, "__name__", repr(hook))
    if not isinstance(result, torch.Tensor):
        raise TypeError(f"hook '{name}' returned {type(result).__name__}, not a tensor or None")
    if (result.shape, result.dtype) != (given.shape, given.dtype):
        raise RuntimeError(
            f"hook '{name}' has changed the size or type of the gradient, from "
            f"{given.dtype}{list(given.shape)} to {result.dtype}{list(result.shape)}"
        )
    return result
