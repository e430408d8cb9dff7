"""ATen's ops whose shapes depend on values, as rewrites that read the count."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradatim._torch.masks.compaction import coordinates_of, spread
from gradatim._torch.numbers import fail_unless
from gradatim._torch.reads import scalar_of

aten = torch.ops.aten
Indices = list[Tensor | None]


def is_mask(index: Any) -> bool:
    return isinstance(index, Tensor) and index.dtype in (torch.bool, torch.uint8)


def nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    mask = x != 0
    if x.dim() == 0:
        return mask.new_zeros(size, 0, dtype=torch.int64)
    padded = torch.stack(coordinates_of(mask), 1)
    padded = torch.cat([padded, padded.new_zeros(max(size - len(padded), 0), x.dim())])[:size]
    is_valid = torch.arange(size, device=x.device) < mask.sum()
    return torch.where(is_valid[:, None], padded, fill_value)


def nonzero(x: Tensor) -> Tensor:
    return nonzero_static(x, size=scalar_of((x != 0).sum()))


def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1).index_select(0, nonzero(mask.reshape(-1))[:, 0])


def check_fit(x: Tensor, axis: int, mask: Tensor) -> None:
    if mask.shape != x.shape[axis : axis + mask.dim()]:
        raise IndexError(
            f"The shape of the mask {list(mask.shape)} does not match the shape of the indexed "
            f"tensor {list(x.shape)} at index {axis}"
        )


def without_masks(x: Tensor, indices: Indices) -> Indices:
    plain: Indices = []
    for index in indices:
        if index is not None and is_mask(index):
            check_fit(x, len(plain), index)
            plain += nonzero(index).unbind(1)
        else:
            plain.append(index)
    return plain


def index(x: Tensor, indices: Indices) -> Any:
    if not any(map(is_mask, indices)):
        return NotImplemented
    return aten.index(x, without_masks(x, indices))


def index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Any:
    """With one mask the count needs no reading: the values say what it must be."""
    if not any(map(is_mask, indices)):
        return NotImplemented
    *skipped, mask = indices
    if mask is None or any(index is not None for index in skipped):
        return aten.index_put(x, without_masks(x, indices), values, accumulate)
    axis, mask = len(skipped), mask.bool()
    check_fit(x, axis, mask)
    before, after = x.shape[:axis], x.shape[axis + mask.dim() :]
    rank = axis + 1 + len(after)
    values = values.to(x.device).reshape(((1,) * rank + values.shape)[-rank:])
    count = values.shape[axis]
    rows = values.expand(*before, count, *after)
    chosen = mask.view(*mask.shape, *[1] * len(after))
    if count == 1:
        rows = rows.unflatten(axis, [1] * mask.dim()).to(x.dtype)
    else:
        fail_unless(mask.sum() == count, f"the mask must choose {count} places, one for each value")
        rows = spread(x, axis, mask, rows)
    return torch.where(chosen, x + rows if accumulate else rows, x)


def repeat_interleave(repeats: Tensor, *, output_size: int | None = None) -> Any:
    if output_size is not None:
        return NotImplemented
    return aten.repeat_interleave(repeats, output_size=scalar_of(repeats.sum()))


def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    if dim is not None and x.dim() > 1:
        return NotImplemented
    values = x.detach().reshape(-1)
    is_first = torch.cat([torch.ones_like(values[:1], dtype=torch.bool), values[1:] != values[:-1]])
    starts = nonzero(is_first)[:, 0]
    inverse = (is_first.cumsum(0) - 1).view(x.shape)
    counts = torch.diff(starts, append=starts.new_full([1], len(values)))
    return values[starts], inverse, counts


def unique(x: Tensor, *_: bool, **__: bool) -> Any:
    values, order = x.detach().reshape(-1).sort(stable=True)
    distinct, inverse, counts = unique_consecutive(values)
    return distinct, torch.zeros_like(inverse).scatter_add(0, order, inverse).view(x.shape), counts


COUNTED: dict[str, Callable[..., Any]] = {
    "nonzero.default": nonzero,
    "nonzero_static.default": nonzero_static,
    "masked_select.default": masked_select,
    "index.Tensor": index,
    "index_put.default": index_put,
    "repeat_interleave.Tensor": repeat_interleave,
    "unique_consecutive.default": unique_consecutive,
    "_unique2.default": unique,
}
