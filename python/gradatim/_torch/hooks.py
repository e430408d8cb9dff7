"""What eager training does beside computing, which a program cannot, and so must refuse."""

import operator
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.nn.parallel import DistributedDataParallel
from torch.optim import optimizer as optimizers
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from gradatim._torch.types import Unsupported

backward_hooks = operator.attrgetter("_backward_hooks")
accumulation_hooks = operator.attrgetter("_post_accumulate_grad_hooks")
USE_BACKEND = 'remove it, or train with torch.compile(backend="gradatim")'


def refuse_backward_hook(owner: str) -> None:
    raise Unsupported(
        f"{owner} has a backward hook, which a compiled step cannot call; {USE_BACKEND}"
    )


def refuse_on_module(module: torch.nn.Module) -> None:
    if isinstance(module, DistributedDataParallel):
        raise Unsupported(
            "a compiled step would skip the all-reduce of DistributedDataParallel; "
            'train with torch.compile(backend="gradatim")'
        )
    # One that is being made has no dicts of hooks yet.
    if vars(module).get("_backward_hooks") or vars(module).get("_backward_pre_hooks"):
        refuse_backward_hook(f"a {type(module).__name__}")
    if modules._global_backward_hooks or modules._global_backward_pre_hooks:
        refuse_backward_hook("every module")


class GradientHooks:
    """Those on tensors, and on the nodes that fill `.grad`, which libraries for parallelism use."""

    def __init__(self, leaves: list[torch.Tensor]) -> None:
        self._leaves = leaves
        self._captured = self._tensor_hooks()
        # While a node is held, it is the one that any later hook goes on.
        self._nodes = [torch.autograd.graph.get_gradient_edge(x).node for x in leaves]
        self._node_hooks = []
        for node in self._nodes:
            # A handle is the only way to a node's dict of hooks.
            for register in (node.register_hook, node.register_prehook):
                with register(print) as handle:
                    self._node_hooks.append(handle.hooks_dict_ref())

    def _tensor_hooks(self) -> list[dict[int, Any]]:
        found = list(map(backward_hooks, self._leaves))
        return [dict(hooks or {}) for hooks in found] if any(found) else []

    def covers(self, x: torch.Tensor) -> bool:
        return id(x) in map(id, self._leaves)

    def have_changed(self) -> bool:
        """Whether the tensors have other hooks than those that the program has compiled."""
        return self._tensor_hooks() != self._captured

    def refuse(self) -> None:
        if any(map(accumulation_hooks, self._leaves)):
            x = next(filter(accumulation_hooks, self._leaves))
            refuse_backward_hook(f"a parameter of shape {list(x.shape)}")
        if any(self._node_hooks):
            refuse_backward_hook("the gradient accumulator of a parameter")


def refuse_on_optimizer(optimizer: torch.optim.Optimizer) -> None:
    if (
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or optimizers._global_optimizer_pre_hooks
        or optimizers._global_optimizer_post_hooks
    ):
        raise Unsupported(
            "the optimizer has a step hook, of its own or a global one, which a compiled step "
            "cannot call; do that between steps"
        )
    # A scheduler wraps the method only to note that it was called.
    step = vars(optimizer).get("step")
    is_schedulers = hasattr(step, "_wrapped_by_lr_sched")
    if step and not (is_schedulers and step.__wrapped__ is type(optimizer).step):
        raise Unsupported(
            "the optimizer's step method has been replaced, and a compiled step does not call it; "
            "do that work between steps"
        )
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
