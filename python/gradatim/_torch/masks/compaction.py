"""Moving the elements that a mask chooses to the front, and back."""

import math

import torch
from torch import Tensor


def ranks_of(mask: Tensor) -> Tensor:
    """For each true element, how many come before it. The others get some rank in range."""
    return (mask.reshape(-1).cumsum(0) - 1).clamp_min(0).view(mask.shape)


def coordinates_of(mask: Tensor) -> list[Tensor]:
    """`nonzero(as_tuple=True)`, padded with zeros to the size of the mask."""
    chosen, size = mask.reshape(-1), mask.numel()
    places = torch.where(chosen, torch.arange(size, device=mask.device), 0)
    places = torch.zeros_like(places).scatter_add(0, ranks_of(chosen), places)
    return [
        places // max(math.prod(mask.shape[axis + 1 :]), 1) % max(extent, 1)
        for axis, extent in enumerate(mask.shape)
    ]


def spread(x: Tensor, axis: int, mask: Tensor, rows: Tensor) -> Tensor:
    """`x`, where the mask from `axis` on is true, with successive rows along that axis."""
    if rows.shape[axis] == 0:
        return x
    ranks = ranks_of(mask).clamp_max(rows.shape[axis] - 1)
    values = rows.index_select(axis, ranks.reshape(-1)).unflatten(axis, mask.shape)
    after = x.dim() - axis - mask.dim()
    return torch.where(mask.view(*mask.shape, *[1] * after), values.to(x.dtype), x)
