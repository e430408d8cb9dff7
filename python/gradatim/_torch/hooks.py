"""What eager training does beside computing, which a program cannot."""

import operator
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.optim import optimizer as optimizers
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from gradatim._torch import data_parallel
from gradatim._torch.types import Unsupported

backward_hooks = operator.attrgetter("_backward_hooks")
accumulation_hooks = operator.attrgetter("_post_accumulate_grad_hooks")
USE_BACKEND = 'remove it, or train with torch.compile(backend="gradatim")'


def refuse_backward_hook(owner: str) -> None:
    raise Unsupported(
        f"{owner} has a backward hook, which a compiled step cannot call; {USE_BACKEND}"
    )


def refuse_on_module(module: torch.nn.Module) -> None:
    data_parallel.notice(module)
    # One that is being made has no dicts of hooks yet.
    if vars(module).get("_backward_hooks") or vars(module).get("_backward_pre_hooks"):
        refuse_backward_hook(f"a {type(module).__name__}")
    if modules._global_backward_hooks or modules._global_backward_pre_hooks:
        refuse_backward_hook("every module")


class GradientHooks:
    """Those on tensors, which a program has compiled."""

    def __init__(self, leaves: list[torch.Tensor]) -> None:
        self._leaves = leaves
        self._captured = self._tensor_hooks()

    def _tensor_hooks(self) -> list[dict[int, Any]]:
        found = list(map(backward_hooks, self._leaves))
        return [dict(hooks or {}) for hooks in found] if any(found) else []

    def covers(self, x: torch.Tensor) -> bool:
        return id(x) in map(id, self._leaves)

    def have_changed(self) -> bool:
        return self._tensor_hooks() != self._captured


class AccumulatorHooks:
    """Those that run as `.grad` is filled, which libraries for parallelism use."""

    def __init__(self, leaves: list[torch.Tensor]) -> None:
        self._leaves = leaves
        # While a node is held, it is the one that any later hook goes on.
        self._nodes = [torch.autograd.graph.get_gradient_edge(x).node for x in leaves]
        self._node_hooks = []
        for node in self._nodes:
            # A handle is the only way to a node's dict of hooks.
            for register in (node.register_hook, node.register_prehook):
                with register(print) as handle:
                    self._node_hooks.append(handle.hooks_dict_ref())

    def exist(self) -> bool:
        return any(map(accumulation_hooks, self._leaves)) or any(self._node_hooks)


def why_python_must_step(optimizer: torch.optim.Optimizer) -> str | None:
    """What `optimizer.step()` calls beside the method of its class, if anything."""
    attributes = vars(optimizer)
    if (
        attributes.get("_optimizer_step_pre_hooks")
        or attributes.get("_optimizer_step_post_hooks")
        or optimizers._global_optimizer_pre_hooks
        or optimizers._global_optimizer_post_hooks
    ):
        return "the optimizer has a step hook, of its own or a global one"
    # A scheduler wraps the method only to note that it was called.
    step = attributes.get("step")
    is_schedulers = hasattr(step, "_wrapped_by_lr_sched")
    if step and not (is_schedulers and step.__wrapped__ is type(optimizer).step):
        return "the optimizer's step method has been replaced"
    return None


def refuse_on_saved_tensors() -> None:
    if torch._C._autograd._top_saved_tensors_default_hooks(False):
        raise Unsupported(
            "a compiled step cannot call hooks on saved tensors; leave their context, and give a "
            "memory_budget to save memory"
        )


def active_modes() -> tuple[Any, ...]:
    """The modes of this thread, which may change what an op does."""
    if not (torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack()):
        return ()
    return *_get_current_function_mode_stack(), *_get_current_dispatch_mode_stack()
