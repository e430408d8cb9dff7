"""`torch.autograd.grad`, `requires_grad` and `register_hook`, in code that is followed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._C._functorch import is_functorch_wrapped_tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode
from torch.utils.hooks import RemovableHandle

from gradatim import _C
from gradatim._torch.gradients.engine import leave_pure_body
from gradatim._torch.gradients.functions import apply_intercepted
from gradatim._torch.gradients.operators import call_custom_op, custom_op_of
from gradatim._torch.regions import is_transformed, tensors_in
from gradatim._torch.types import Unsupported

if TYPE_CHECKING:
    from gradatim._torch.recorder import Recorder

NO_GRADIENT = "element {} of tensors does not require grad and does not have a grad_fn"
UNUSED = (
    "The differentiated Tensor at index {} appears to not have been used in the graph. "
    "Set allow_unused=True if this is the desired behavior."
)


def refuse(recorder: "Recorder", fault: str) -> Unsupported:
    return Unsupported(f"Gradatim cannot compile {fault}, {recorder.locations.locate()}")


def watched_value(recorder: "Recorder", x: Tensor) -> _C.Tensor:
    """The value whose cotangent is the gradient of `x`."""
    value = recorder.memory.history(x)
    if _C.is_from_outside(value):
        raise refuse(
            recorder,
            "a gradient or a hook, in the cell of a scan, for a tensor from outside; use a clone() "
            "that the cell makes",
        )
    # The loss of a product's result is computed from its factors, and so passes the result by.
    if hasattr(getattr(value, "factors", [None])[-1], "feeds_loss"):
        raise refuse(
            recorder,
            "a gradient or a hook for logits that have gone into cross_entropy; give that a "
            "product such as logits * 1",
        )
    return value


def grad(
    recorder: "Recorder",
    outputs: Sequence[Any],
    inputs: Sequence[Any],
    *,
    grad_outputs: Any,
    create_graph: bool,
    allow_unused: bool,
    is_grads_batched: bool,
    materialize_grads: bool,
    **_: Any,
) -> tuple[Tensor | None, ...]:
    if not all(isinstance(x, Tensor) for x in (*outputs, *inputs)):
        raise refuse(recorder, "a GradientEdge; pass the tensor")
    if is_transformed():
        raise refuse(
            recorder,
            "torch.autograd.grad under a transform of torch.func; use torch.func.vjp, or "
            "is_grads_batched=True",
        )
    leave_pure_body()
    memory = recorder.memory
    given = torch.autograd._tensor_or_tensors_to_tuple(grad_outputs, len(outputs))
    seeds = torch.autograd._make_grads(outputs, given, is_grads_batched=is_grads_batched)
    if len(given) != len(outputs):
        raise RuntimeError(f"got {len(outputs)} tensors and {len(given)} gradients")
    if not inputs:
        raise ValueError("grad requires non-empty inputs.")
    if not all(map(memory.has_gradient, inputs)):
        raise RuntimeError("One of the differentiated Tensors does not require grad")
    for i, y in enumerate(outputs):
        if not memory.has_gradient(y):
            raise RuntimeError(NO_GRADIENT.format(i))
    xs = [watched_value(recorder, x) for x in inputs]

    def backward(seeds: Sequence[Tensor]) -> list[Tensor | None]:
        cotangents = [memory.read(g.to(y.dtype)) for g, y in zip(seeds, outputs, strict=True)]
        recorder.locations.locate()
        found = recorder.engine.gradients(
            [memory.read(y) for y in outputs], xs, cotangents, creates_graph=create_graph
        )
        # Two gradients may be one value, and each needs a history of its own.
        own = (lambda g: _C.reshape(g, g.shape)) if create_graph else _C.stop_gradient
        return [
            g and memory.fresh(own(g), device=x.device) for g, x in zip(found, inputs, strict=True)
        ]

    with torch.set_grad_enabled(create_graph):
        if is_grads_batched:
            rows = [backward(row) for row in zip(*seeds, strict=True)]
            gradients = [None if g[0] is None else torch.stack(g) for g in zip(*rows, strict=True)]
        else:
            gradients = backward(seeds)
    for i, x in enumerate(inputs):
        if gradients[i] is None and not allow_unused:
            raise RuntimeError(UNUSED.format(i))
        if gradients[i] is None and materialize_grads:
            gradients[i] = torch.zeros_like(x).requires_grad_(create_graph)
    return tuple(gradients)


def requires_grad(recorder: "Recorder", x: Tensor) -> bool:
    leave_pure_body()
    return recorder.memory.has_gradient(x)


def is_leaf(recorder: "Recorder", x: Tensor) -> bool:
    return not requires_grad(recorder, x) or recorder.memory.is_leaf(x)


class Node:
    """What `grad_fn` gives, for code that asks whether a tensor has a history."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Unsupported(f"Gradatim cannot compile grad_fn.{name}; use the tensor's register_hook")


def grad_fn(recorder: "Recorder", x: Tensor) -> Node | None:
    return None if is_leaf(recorder, x) else Node()


def set_requires_grad(recorder: "Recorder", x: Tensor, requires_grad: bool = True) -> Tensor:
    leave_pure_body()
    memory = recorder.memory
    if requires_grad == memory.has_gradient(x):
        return x
    if not x.is_floating_point():
        raise RuntimeError("only Tensors of floating point dtype can require gradients")
    if not (requires_grad or memory.is_leaf(x)):
        raise RuntimeError("you can only change requires_grad flags of leaf variables.")
    if memory.alias(x).storage.depth != memory.depth and _C.is_from_outside(memory.read(x)):
        raise refuse(
            recorder,
            "requires_grad_(), in the cell of a scan, on a tensor from outside; clone() it",
        )
    recorder.locations.locate()
    memory.set_history(x, _C.stop_gradient(memory.read(x)))
    if requires_grad:
        memory.leaves.append(memory.read(x))
    return x


def register_hook(recorder: "Recorder", x: Tensor, hook: Callable[..., Any]) -> RemovableHandle:
    if not requires_grad(recorder, x):
        raise RuntimeError("cannot register a hook on a tensor that doesn't require gradient")
    memory, value = recorder.memory, watched_value(recorder, x)
    alias = memory.alias(x)
    if memory.depth > 0 and alias.parent is None and alias.storage.depth != memory.depth:
        raise refuse(recorder, "a hook on an input of a scan's cell; put it on the cell's result")
    if hasattr(value, "factors"):
        recorder.fuses_losses = False
        memory.forget_factors()
    hooks = recorder.engine.hooks_on(value)
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    return handle


# A real tensor has its own flags, and a hook that is put on one would outlast the step.
ON_FAKES: dict[Any, Callable[..., Any]] = {
    Tensor.requires_grad.__get__: requires_grad,
    Tensor.is_leaf.__get__: is_leaf,
    Tensor.grad_fn.__get__: grad_fn,
    Tensor.requires_grad_: set_requires_grad,
    Tensor.requires_grad.__set__: set_requires_grad,
    Tensor.register_hook: register_hook,
}


class GradientCalls(TorchFunctionMode):
    """The transforms of `torch.func` wrap their tensors, and PyTorch differentiates those.

    The recorder then gets the ops of that backward pass as it gets any others.
    """

    def __init__(self, recorder: "Recorder", modes: Sequence[TorchFunctionMode]) -> None:
        super().__init__()
        self._recorder = recorder
        self._modes = modes

    @contextmanager
    def with_modes(self) -> Iterator[None]:
        """A mode is off while it handles a call, but these calls run more of the user's code."""
        with ExitStack() as stack:
            for mode in (self, *self._modes):
                stack.enter_context(mode)
            yield

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, recorder = kwargs or {}, self._recorder
        if function is torch.autograd.grad or function in ON_FAKES:
            if any(map(is_functorch_wrapped_tensor, tensors_in(args[0]))):
                with torch._C.DisableTorchFunction():
                    return function(*args, **kwargs)
            if function is torch.autograd.grad:
                with self.with_modes():
                    return grad(recorder, *args, **kwargs)
            if isinstance(args[0], FakeTensor):
                return ON_FAKES[function](recorder, *args, **kwargs)
        elif function is torch._make_dual and not is_transformed():
            raise refuse(recorder, "torch.autograd.forward_ad; use torch.func.jvp")
        elif (custom := custom_op_of(function)) and not recorder.has_rule(custom._opoverload):
            with self.with_modes():
                return call_custom_op(recorder, custom, args, kwargs)
        return function(*args, **kwargs)


@contextmanager
def gradients_followed(recorder: "Recorder", *modes: TorchFunctionMode) -> Iterator[None]:
    """For code whose Python is observed, and that runs under those modes, as its rules will."""
    # On a GPU, PyTorch would run a backward pass on a thread that has no recording.
    with (
        torch.autograd.set_multithreading_enabled(False),
        apply_intercepted,
        GradientCalls(recorder, modes).with_modes(),
    ):
        yield
