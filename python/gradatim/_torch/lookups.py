"""Rewrites of ops that look rows up, or write them, at integer indices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradatim._torch.types import Unsupported

# How a bag is reduced.
SUM, MEAN, MAX = 0, 1, 2


def one_hot(x: Tensor, classes: int = -1) -> Tensor:
    if x.dtype is not torch.int64:
        raise RuntimeError("one_hot is only applicable to index tensor of type LongTensor")
    if classes == -1:
        classes = int(x.max()) + 1
    torch._assert_async(((x >= 0) & (x < classes)).all(), "a class of one_hot is out of range")
    return (x.unsqueeze(-1) == torch.arange(classes, device=x.device)).long()


def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    if index.dtype is not torch.int64 or index.numel() != source.numel():
        raise IndexError("put needs a long index with as many elements as the source")
    return (
        x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate).view(x.shape)
    )


def renormalize_rows(weight: Tensor, index: Tensor, limit: float, p: float) -> Tensor:
    is_used = weight.new_zeros(len(weight), 1, dtype=torch.bool).index_fill(
        0, index.flatten(), True
    )
    norms = torch.linalg.vector_norm(weight, p, dim=1, keepdim=True)
    return weight.copy_(
        torch.where(is_used & (norms > limit), weight * limit / (norms + 1e-7), weight)
    )


def largest_in_bags(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """Of equal elements the first gets the gradient. An empty bag gives zeros."""
    entries, shape = len(rows), (count, rows.shape[1])
    largest = rows.new_zeros(shape).index_reduce(0, bags, rows.detach(), "amax", include_self=False)
    is_largest = (rows == largest.index_select(0, bags)) | rows.isnan()
    places = torch.arange(entries, device=rows.device).unsqueeze(1).where(is_largest, entries)
    first = places.new_full(shape, entries).index_reduce(0, bags, places, "amin")
    return functional.pad(rows, (0, 0, 0, 1)).gather(0, first)


def embedding_bag(
    weight: Tensor,
    index: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = SUM,
    sparse: bool = False,
    factors: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int | None = None,
) -> tuple[Tensor, ...]:
    """PyTorch's other three results are for its own backward pass, and are empty here."""
    if by_frequency or sparse:
        raise Unsupported("scale_grad_by_freq or sparse gradients")
    count, entries = len(offsets) - has_last_offset, len(index)
    ends = functional.pad(offsets, (0, 1), value=entries)
    are_valid = (offsets[:1] == 0).all() & (ends.diff() >= 0).all()
    torch._assert_async(are_valid, "the offsets must ascend from 0 to at most the input's length")

    # One more bag takes the padding, and whatever follows the last offset.
    places = torch.arange(entries, device=index.device)
    bags = torch.searchsorted(ends[1 : count + 1], places, right=True)
    if padding is not None:
        bags = bags.masked_fill(index == padding % len(weight), count)
    rows = weight.index_select(0, index)
    if factors is not None:
        rows = rows * factors.unsqueeze(1)
    if mode == MAX:
        reduced = largest_in_bags(rows, bags, count + 1)
    else:
        reduced = rows.new_zeros(count + 1, weight.shape[1]).index_add(0, bags, rows)
    if mode == MEAN:
        sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))
        reduced = reduced / sizes.clamp(min=1).unsqueeze(1)
    return reduced[:count].clone(), *(index.new_empty(0) for _ in range(3))


LOOKUPS: dict[str, Callable[..., Any]] = {
    "one_hot": one_hot,
    "put.default": put,
    "put_": lambda x, *arguments: x.copy_(put(x, *arguments)),
    "embedding_renorm_": renormalize_rows,
    "embedding_bag": embedding_bag,
}
