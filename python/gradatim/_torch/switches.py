"""The nodes of Dynamo's graphs that change a setting of the thread, and compute nothing."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._C import _autograd, _functorch
from torch.autograd import forward_ad, grad_mode
from torch.fx import Node
from torch.nn import attention

# What enters a context, and what takes its result to leave it.
CONTEXTS = (torch.amp._enter_autocast, grad_mode._enter_inference_mode, torch._C._enter_dual_level)
EXITS = (torch.amp._exit_autocast, grad_mode._exit_inference_mode, torch._C._exit_dual_level)
# Every transform of `torch.func`, and forward mode, begins with one of these.
TRANSFORMS = {
    "_grad_increment_nesting",
    "_jvp_increment_nesting",
    "_vmap_increment_nesting",
    "_enter_dual_level",
    "push_dynamic_layer_stack",
    "pop_dynamic_layer_stack",
}


class Entered(threading.local):
    def __init__(self) -> None:
        self.exits: list[Callable[[], None]] = []


entered = Entered()


def enter(kind: int, *settings: Any) -> Any:
    """`kind` is a position in `CONTEXTS`, since a node's argument cannot be a function."""
    context = CONTEXTS[kind](*settings)
    entered.exits.append(partial(EXITS[kind], context))
    return context


def leave() -> None:
    entered.exits.pop()()


def track(node: Node) -> None:
    """Makes a node that enters or leaves a context note that, so that an error can leave it."""
    # By name, since newer versions of PyTorch put wrappers of these functions in the graph.
    name = getattr(node.target, "__name__", None)
    if name in (names := [context.__name__ for context in CONTEXTS]):
        node.target, node.args = enter, (names.index(name), *node.args)
    elif name in (function.__name__ for function in EXITS):
        node.target, node.args, node.kwargs = leave, (), {}


def is_switch(node: Node) -> bool:
    """Whether PyTorch must run it on each call. A compiled function sets grad mode by itself."""
    return node.target in (
        enter,
        leave,
        torch._C._set_deterministic_algorithms,
        attention._backend_from_string,
        attention._sdpa_kernel,
    )


def starts_transform(node: Node) -> bool:
    target = CONTEXTS[node.args[0]] if node.target is enter else node.target
    return getattr(target, "__name__", None) in TRANSFORMS


def is_transforming() -> bool:
    """Whether `torch.func` or forward mode is at work."""
    return bool(torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0)


def leave_down_to(depth: int) -> None:
    while len(entered.exits) > depth:
        leave()


def end_transforms_down_to(depth: int) -> None:
    """PyTorch's own function for this fails an assertion if one of them is `jvp`."""
    while _functorch.get_dynamic_layer_stack_depth() > depth:
        kind = _functorch.peek_interpreter_stack().key().name.lower()
        getattr(_functorch, f"_{kind}_decrement_nesting")()


def restore_hooks(refusal: str | None) -> None:
    if refusal is None:
        _autograd._saved_tensors_hooks_enable()
    else:
        _autograd._saved_tensors_hooks_disable(refusal)


@contextmanager
def undone_on_error() -> Iterator[None]:
    """Puts the thread's settings back after an error, because an FX graph has no `finally`."""
    settings: list[tuple[Callable[[Any], Any], Any]] = [
        (torch._C._set_grad_enabled, torch.is_grad_enabled()),
        (torch._C._set_fwd_grad_enabled, torch._C._is_fwd_grad_enabled()),
        (torch._C._set_deterministic_algorithms, torch._C._get_deterministic_algorithms()),
        (torch._C._set_sdp_use_flash, torch._C._get_flash_sdp_enabled()),
        (torch._C._set_sdp_use_math, torch._C._get_math_sdp_enabled()),
        (torch._C._set_sdp_use_mem_efficient, torch._C._get_mem_efficient_sdp_enabled()),
        (torch._C._set_sdp_use_cudnn, torch._C._get_cudnn_sdp_enabled()),
        (restore_hooks, _autograd._saved_tensors_hooks_get_disabled_error_message()),
        (
            _functorch.set_inplace_requires_grad_allowed,
            _functorch.get_inplace_requires_grad_allowed(),
        ),
        (end_transforms_down_to, _functorch.get_dynamic_layer_stack_depth()),
        (leave_down_to, len(entered.exits)),
    ]
    try:
        yield
    except BaseException:
        for restore, setting in reversed(settings):
            restore(setting)
        raise
