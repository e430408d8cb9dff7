"""Fake kernels that stand in for PyTorch's, where those refuse what the real kernels take."""

from collections.abc import Callable
from typing import Any

import torch


def grouped_mm(
    a: torch.Tensor,
    b: torch.Tensor,
    offs: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """PyTorch 2.10's takes only bfloat16."""
    if {a.dim(), b.dim()} - {2, 3} or (offs is None) != (a.dim() == b.dim() == 3):
        raise RuntimeError(
            "grouped_mm takes operands of 2 or 3 dimensions, and offsets unless both have 3"
        )
    if bias is not None or {b.dtype, out_dtype or a.dtype} != {a.dtype}:
        raise RuntimeError("grouped_mm takes no bias, and its operands and result have one dtype")
    groups = [] if a.dim() != b.dim() else [len(a if offs is None else offs)]
    return a.new_empty([*groups, a.shape[-2], b.shape[-1]])


# Named as rules are.
FAKES: dict[str, Callable[..., Any]] = {"_grouped_mm.default": grouped_mm}
