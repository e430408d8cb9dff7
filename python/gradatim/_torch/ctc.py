"""`ctc_loss`. PyTorch's fake kernel reads the lengths, so the arguments are checked here."""

from typing import TypeAlias

import torch

from gradatim import _C
from gradatim._torch.active import active
from gradatim._torch.rules import ctc
from gradatim._torch.rules.table import MEAN, NONE

Lengths: TypeAlias = torch.Tensor | list[int]


def as_tensor(name: str, lengths: Lengths, batch: int) -> torch.Tensor:
    if not isinstance(lengths, torch.Tensor):
        lengths = torch.stack([torch.full((), length) for length in lengths])
    if lengths.is_floating_point() or lengths.numel() != batch:
        raise RuntimeError(f"ctc_loss: {name} must be {batch} integers, one for each sequence")
    return lengths.reshape(batch).long()


def ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: int = MEAN,
    zero_infinity: bool = False,
) -> torch.Tensor:
    assert active.recorder
    memory = active.recorder.memory
    if log_probs.dim() not in (2, 3) or log_probs.numel() == 0 or not log_probs.is_floating_point():
        raise RuntimeError(
            "ctc_loss: log_probs must be floating-point, not empty, and shaped [time, batch, "
            f"classes] or [time, classes], but are {log_probs.dtype} {list(log_probs.shape)}"
        )
    batched = log_probs if log_probs.dim() == 3 else log_probs.unsqueeze(1)
    _, batch, classes = batched.shape
    if targets.dim() != 1 and targets.shape[:-1] != (batch,):
        raise RuntimeError(
            f"ctc_loss: the targets must be one row or {batch}, but are {list(targets.shape)}"
        )
    if not 0 <= blank < classes:
        raise RuntimeError(f"ctc_loss: the blank is {blank}, but there are {classes} classes")

    operands = (
        batched.to(torch.promote_types(batched.dtype, torch.float32)),
        targets.long(),
        as_tensor("input_lengths", input_lengths, batch),
        as_tensor("target_lengths", target_lengths, batch),
    )
    is_known = not isinstance(target_lengths, torch.Tensor)
    longest = max(0, *target_lengths) if is_known else targets.shape[-1]
    x, labels, steps, lengths = map(memory.read, operands)
    value = ctc.ctc_loss(x, labels, steps, lengths, longest, blank, reduction, zero_infinity)
    loss = memory.fresh(value if torch.is_grad_enabled() else _C.stop_gradient(value))
    has_batch = reduction == NONE and log_probs.dim() == 3
    return loss.reshape([batch] if has_batch else []).to(log_probs.device, log_probs.dtype)
