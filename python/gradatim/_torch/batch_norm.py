"""Batch normalization. PyTorch's decompositions would give the running statistics a gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from gradatim._torch.active import active
from gradatim._torch.types import Unsupported


def normalize(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and the mean and inverse standard deviation that it used."""
    if x.dim() < 2:
        raise Unsupported("batch normalization of a tensor with no channels")
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    var, mean = running_var, running_mean
    if x.numel() == 0:
        # Any finite statistics will do. Those of no values are NaN, and would reach the gradients.
        var, mean = wide.new_ones(x.shape[1]), wide.new_zeros(x.shape[1])
    elif training:
        var, mean = torch.var_mean(wide, [0, *range(2, x.dim())], correction=0)
        count = x.numel() // x.shape[1]
        for running, seen, factor in (
            (running_mean, mean, 1),
            (running_var, var, count / max(count - 1, 1)),
        ):
            if running is not None and active.recorder:
                # As in PyTorch's kernel, so that an earlier use can still be differentiated.
                with torch.no_grad(), active.recorder.memory.unannounced():
                    running.copy_((1 - momentum) * running + momentum * factor * seen)
    if var is None or mean is None:
        raise RuntimeError("batch_norm needs running statistics in evaluation mode")

    shape = [x.shape[1]] + [1] * (x.dim() - 2)
    inverse = torch.rsqrt(var + eps)
    y = (wide - mean.view(shape)) * (inverse if weight is None else weight * inverse).view(shape)
    y = (y if bias is None else y + bias.view(shape)).to(x.dtype)
    return y.contiguous(memory_format=suggest_memory_format(x)), mean, inverse


def batch_norm(x: Tensor, *arguments: Any) -> Tensor:
    # PyTorch lets an empty tensor have no axis for the channels.
    return x.clone() if x.shape == (0,) else normalize(x, *arguments[:7])[0]


def with_statistics(*arguments: Any) -> tuple[Tensor, ...]:
    x, weight, *_, training, _, _ = arguments
    y, *statistics = normalize(*arguments)
    dtype = x.dtype if weight is None else weight.dtype
    # In evaluation mode the CPU's kernel saves none.
    is_saved = training or not x.is_cpu
    return y, *(
        s.detach().to(dtype, copy=True) if is_saved else s.new_empty(0, dtype=dtype)
        for s in statistics
    )


def with_update(*arguments: Any) -> tuple[Tensor, ...]:
    x, *_, momentum, eps = arguments
    return *with_statistics(*arguments[:5], True, momentum, eps), x.new_empty(0, dtype=torch.uint8)


def instance_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *settings: Any) -> Any:
    """PyTorch's decomposition moves the batch into the channels, which would reorder the image."""
    running_mean, running_var, training, _, eps, *_ = settings
    if not training or running_mean is not None or running_var is not None or x.numel() == 0:
        return NotImplemented
    return torch.group_norm(x, x.shape[1], weight, bias, eps).contiguous()


BATCH_NORMS: dict[str, Callable[..., Any]] = {
    "batch_norm": batch_norm,
    "instance_norm": instance_norm,
    "native_batch_norm.default": with_statistics,
    "_native_batch_norm_legit.default": with_statistics,
    "_native_batch_norm_legit.no_stats": lambda x, weight, bias, *settings: with_statistics(
        x, weight, bias, None, None, *settings
    ),
    "_batch_norm_with_update.default": with_update,
}
