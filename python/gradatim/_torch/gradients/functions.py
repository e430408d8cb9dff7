"""`torch.autograd.Function` under a recorder. Its backward runs when a gradient reaches it."""

import copy
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd.function import (
    Function,
    FunctionCtx,
    FunctionMeta,
    _is_setup_context_defined,
    once_differentiable,
)
from torch.utils._pytree import tree_map_only

from gradatim import _C
from gradatim._torch.active import active
from gradatim._torch.gradients.engine import Gradients, Values, leave_pure_body
from gradatim._torch.memory import Memory, Storage
from gradatim._torch.process_wide import Shared
from gradatim._torch.regions import is_transformed, tensors_in
from gradatim._torch.types import Unsupported

if TYPE_CHECKING:
    from gradatim._torch.recorder import Recorder

ONCE_DIFFERENTIABLE = once_differentiable(print).__code__


class Context(FunctionCtx):
    """The `ctx` of a call. PyTorch's own methods set these attributes."""

    to_save: tuple[Tensor | None, ...] = ()
    dirty_tensors: tuple[Tensor, ...] = ()
    non_differentiable: tuple[Tensor, ...] = ()
    materialize_grads = True
    output_grad_dtypes: tuple[torch.dtype | None, ...] | None = None

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad

    @property
    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        return self.to_save


def is_among(x: Any, tensors: Any) -> bool:
    return any(x is one for one in tensors)


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


class Application:
    """One call of a function that has a backward of its own."""

    def __init__(
        self, recorder: "Recorder", name: str, backward: Callable[..., Any], args: tuple[Any, ...]
    ) -> None:
        leave_pure_body()
        self._recorder = recorder
        self._memory: Memory = recorder.memory
        self._name = name
        self._backward = backward
        self._args = args
        needs = (isinstance(x, Tensor) and self._memory.has_gradient(x) for x in args)
        self._ctx = Context(tuple(needs))
        flags = self._ctx.needs_input_grad if torch.is_grad_enabled() else ()
        self._wanted = [i for i, needs in enumerate(flags) if needs]
        self._outputs: list[Any] = []
        # The positions of the outputs that have a gradient.
        self._differentiable: list[int] = []
        # Those outputs, and the other tensors that the backward can get from `ctx`.
        self._results: list[Tensor] = []
        self._held: list[Tensor] = []
        self._versions: list[tuple[Storage, int]] = []

    def run(self, forward: Callable[..., Any]) -> Any:
        """`forward` takes `ctx` and the arguments."""
        memory, ctx, first_serial = self._memory, self._ctx, Storage(0).serial
        inputs = [memory.read(self._args[i]) for i in self._wanted]
        with torch.no_grad():
            result = forward(ctx, *self._args)
        for i, y in enumerate(as_tuple(result)):
            is_tensor = isinstance(y, Tensor)
            if inputs and is_tensor and y.is_floating_point():
                self._differentiable += [] if is_among(y, ctx.non_differentiable) else [i]
            self._outputs.append(y)
            # A tensor that has another name keeps its history under that one.
            if is_tensor and not is_among(y, ctx.dirty_tensors):
                is_new = memory.alias(y).storage.serial > first_serial and type(y) is FakeTensor
                if not is_new or is_among(y, self._outputs[:i]) or memory.has_gradient(y):
                    self._outputs[i] = y.detach()
        if self._differentiable:
            self._attach(as_tuple(result), inputs)
        if not isinstance(result, tuple):
            return self._outputs[0]
        return getattr(type(result), "_make", tuple)(self._outputs)

    def rehearse(self) -> None:
        """Records the backward on zeros. Nothing uses the results."""
        if self._differentiable:
            self._rule([None] * len(self._differentiable), None)

    def _attach(self, returned: tuple[Any, ...], inputs: Values) -> None:
        memory, ctx = self._memory, self._ctx
        results = self._results = [self._outputs[i] for i in self._differentiable]
        # An input that is saved and returned is still the input.
        renamed = {
            id(old): new
            for old, new in zip(returned[::-1], self._outputs[::-1], strict=True)
            if not is_among(old, self._args)
        }
        ctx.to_save = tuple(x if x is None else renamed.get(id(x), x) for x in ctx.to_save)
        self._held = [x for x in tensors_in(vars(ctx)) if not is_among(x, results)]
        values = self._recorder.engine.attach(
            self._name,
            self._rule,
            (self._backward, *vars(ctx).values()),
            [_C.stop_gradient(memory.read(y)) for y in results],
            inputs + [memory.read(x) for x in self._held],
        )
        for i, y, value in zip(self._differentiable, results, values, strict=True):
            if is_among(y, ctx.dirty_tensors):
                memory.write(y, value)
                # PyTorch would take the history from an input that is returned.
                self._outputs[i] = y.view_as(y)
            else:
                memory.set_history(y, value)
        storages = [memory.alias(x).storage for x in tensors_in(ctx.to_save)]
        self._versions = [(storage, storage.counted_writes()) for storage in storages]
        if ctx.to_save:
            self._recorder.checkpoints.note_save(results)

    def _rule(self, cotangents: Gradients, copies: Values | None) -> Gradients:
        if any(storage.counted_writes() != version for storage, version in self._versions):
            raise RuntimeError(
                f"a tensor that {self._name} has saved for its backward has been modified by an "
                "inplace operation"
            )
        memory, ctx = self._memory, self._ctx
        if copies:
            del copies[len(self._results) : len(self._results) + len(self._wanted)]
            twins = {
                id(x): memory.fresh(value, device=x.device)
                for x, value in zip(self._results + self._held, copies, strict=True)
            }
            ctx = copy.copy(ctx)
            ctx.__dict__.update(tree_map_only(Tensor, lambda x: twins[id(x)], vars(ctx)))
        elif memory.depth > 0:
            # A cell's gradient is recorded several times.
            ctx = copy.copy(ctx)

        found = dict(zip(self._differentiable, cotangents, strict=True))
        given = [self._cotangent(i, found.get(i)) for i in range(len(self._outputs))]
        gradients = self._checked(as_tuple(self._backward(ctx, *given)))
        return [None if g is None else memory.read(g) for g in gradients]

    def _cotangent(self, position: int, value: _C.Tensor | None) -> Tensor | None:
        y, dtypes = self._outputs[position], self._ctx.output_grad_dtypes
        if not isinstance(y, Tensor) or not (value or self._ctx.materialize_grads):
            return None
        cotangent = (
            self._memory.fresh(value, device=y.device)
            if value
            else torch.zeros(y.shape, dtype=y.dtype, device=y.device)
        )
        return cotangent.to(dtypes[position] or y.dtype) if dtypes else cotangent

    def _checked(self, gradients: tuple[Any, ...]) -> list[Tensor | None]:
        """Those that are wanted, in the types of their inputs."""
        count = len(self._args)
        if len(gradients) < count or any(g is not None for g in gradients[count:]):
            raise RuntimeError(
                f"the backward of {self._name} returned an incorrect number of gradients "
                f"(expected {count}, got {len(gradients)})"
            )
        for i, (x, g) in enumerate(zip(self._args, gradients, strict=False)):
            if g is not None and not (isinstance(x, Tensor) and isinstance(g, Tensor)):
                raise RuntimeError(
                    f"the backward of {self._name} returned a {type(g).__name__} as the gradient "
                    f"of input {i}, which is a {type(x).__name__}"
                )
        return [self._like_input(i, gradients[i]) for i in self._wanted]

    def _like_input(self, position: int, gradient: Tensor | None) -> Tensor | None:
        x = self._args[position]
        if gradient is None:
            return None
        if not torch._prims_common.is_expandable_to(x.shape, gradient.shape):
            raise RuntimeError(
                f"the backward of {self._name} returned an invalid gradient at index {position} - "
                f"got {list(gradient.shape)} but expected shape compatible with {list(x.shape)}"
            )
        return gradient.sum_to_size(x.shape).to(x.dtype)


class DifferentiatedOnce(Function):
    @staticmethod
    def forward(_: Any, gradient: Tensor, *cotangents: Tensor) -> Tensor:
        return gradient

    @staticmethod
    def backward(*_: Any) -> None:
        raise RuntimeError(
            "trying to differentiate twice a function that was marked with @once_differentiable"
        )


def call_backward(function: type[Function], ctx: Context, *cotangents: Tensor | None) -> Any:
    backward = function.backward if function.vjp is Function.vjp else function.vjp
    given = [list(cotangents)] if getattr(function, "boxed_grads_call", False) else cotangents

    def is_once(wrapper: Any) -> bool:
        return getattr(wrapper, "__code__", None) is ONCE_DIFFERENTIABLE

    if not (torch.is_grad_enabled() and is_once(inspect.unwrap(backward, stop=is_once))):
        return backward(ctx, *given)
    # That decorator leaves its error in a node of PyTorch's graph, which nothing here would reach.
    with torch.no_grad():
        gradients = backward(ctx, *given)
    return tree_map_only(Tensor, lambda g: DifferentiatedOnce.apply(g, *cotangents), gradients)


class Applying(threading.local):
    """How far PyTorch's `apply` has come on this thread."""

    # The function whose `forward` it will look up next, and the one whose `setup_context`.
    starting: type[Function] | None = None
    finishing: type[Function] | None = None
    # The caller's grad mode.
    had_gradients = False


applying = Applying()


def keep_out_of_graph(ctx: Any, result: Any) -> None:
    """PyTorch's own `ctx` would give the results a history, if a parameter is among the inputs."""
    ctx.mark_non_differentiable(*(y for y in as_tuple(result) if type(y) is FakeTensor))


def record_forward(
    recorder: "Recorder", function: type[Function], *args: Any, **kwargs: Any
) -> Any:
    """In the place of `function.forward`, it records the whole call."""
    if tensors_in(kwargs):
        raise Unsupported(f"Gradatim cannot compile a keyword tensor for {function.__qualname__}")
    has_setup = _is_setup_context_defined(function.setup_context)

    def forward(ctx: Context, *inputs: Any) -> Any:
        if not has_setup:
            return function.forward(ctx, *inputs, **kwargs)
        output = function.forward(*inputs, **kwargs)
        function.setup_context(ctx, inputs, output)
        return output

    assert recorder.observer
    recorder.observer.use_wholly([function])
    backward = partial(call_backward, function)
    with (
        torch.set_grad_enabled(applying.had_gradients),
        torch.autograd.forward_ad._set_fwd_grad_enabled(True),
    ):
        inputs = args if has_setup else args[1:]
        result = Application(recorder, function.__qualname__, backward, inputs).run(forward)
    if has_setup:
        applying.finishing = function
    else:
        keep_out_of_graph(args[0], result)
    return result


def attribute_of(function: type[Function], name: str) -> Any:
    recorder = active.recorder
    if recorder and recorder.observer:
        # PyTorch looks this up first, and turns both modes of gradient off for the rest.
        if name == "_backward_cls":
            is_recorded = not (is_transformed() or torch.is_inference_mode_enabled())
            applying.had_gradients = torch.is_grad_enabled()
            applying.starting = function if is_recorded else None
        elif name == "forward" and applying.starting is function:
            if not torch._C._is_fwd_grad_enabled():
                applying.starting = None
                return partial(record_forward, recorder, function)
        elif name == "setup_context" and applying.finishing is function:
            applying.finishing = None
            return lambda ctx, _, result: keep_out_of_graph(ctx, result)
    return type.__getattribute__(function, name)


@Shared
@contextmanager
def apply_intercepted() -> Iterator[None]:
    """Sends each `apply` to the recorder of the thread that calls it.

    That method is a builtin, which code often binds to a name beforehand. So this replaces what it
    looks up on the class.
    """
    FunctionMeta.__getattribute__ = attribute_of
    try:
        yield
    finally:
        del FunctionMeta.__getattribute__
