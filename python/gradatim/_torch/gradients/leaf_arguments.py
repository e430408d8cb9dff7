"""The arguments of a step that require a gradient, which is added to their `.grad`."""

from collections.abc import Callable
from functools import partial

import torch

from gradatim._torch.capture import Builder, Call, Slot
from gradatim._torch.types import Unsupported


def check_leaves(arguments: list[torch.Tensor], is_known: Callable[[torch.Tensor], bool]) -> None:
    """`is_known` says whether the step also gets a tensor in some other way."""
    for x in arguments:
        if not x.requires_grad:
            continue
        if not x.is_leaf:
            fault = "which would not go beyond the step; compute it inside loss_fn, or detach() it"
        elif x._backward_hooks or x._post_accumulate_grad_hooks:
            fault = "and has a backward hook; register that inside loss_fn"
        elif is_known(x) or sum(x is one for one in arguments) > 1:
            fault = "and the step also has it under another name; use only one of the two"
        else:
            continue
        raise Unsupported(f"an argument of shape {list(x.shape)} requires a gradient, {fault}")


def grad_of(argument: Slot, call: Call) -> torch.Tensor:
    # A step file gets a buffer that no argument has.
    if not call.arguments:
        return argument.like.empty().zero_()
    x = argument.fetch(call)
    if x.grad is None:
        x.grad = torch.zeros_like(x)
    return x.grad


def store_gradients(builder: Builder) -> None:
    for placeholder, slot in list(builder.slots.items()):
        gradient = builder.recorder.engine.gradient_of(placeholder)
        if slot.kind == "user_input" and gradient:
            total = builder.add_buffer(f"{slot.name}.grad", slot.like, partial(grad_of, slot))
            builder.stores[total] = total + gradient
