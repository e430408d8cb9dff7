"""Fake kernels that stand in for PyTorch's, where those refuse what the real kernels take."""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses import fake_tensor

# What a fake kernel raises if it would need values.
DATA_DEPENDENT = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)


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


def quantile(
    x: torch.Tensor,
    q: torch.Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> torch.Tensor:
    """PyTorch's reads the values of `q`."""
    levels = q if isinstance(q, torch.Tensor) else x.new_empty([])
    if x.dtype not in (torch.float32, torch.float64) or x.numel() == 0:
        raise RuntimeError("quantile takes float32 or float64, and at least one element")
    if levels.dtype != x.dtype or levels.dim() > 1:
        raise RuntimeError("quantile takes a number, or a vector of the input's dtype, as q")
    if interpolation not in ("linear", "lower", "higher", "midpoint", "nearest"):
        raise RuntimeError(f"quantile has no interpolation {interpolation!r}")
    return x.new_empty([*levels.shape, *x.sum(dim, keepdim).shape])


# Named as rules are.
FAKES: dict[str, Callable[..., Any]] = {
    "_grouped_mm.default": grouped_mm,
    "quantile": quantile,
    "nanquantile": quantile,
}
