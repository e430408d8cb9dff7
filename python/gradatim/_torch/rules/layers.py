"""Products, and the ops that map to our composites."""

from math import prod
from typing import Any

import torch

from gradatim import _C
from gradatim._C import Tensor
from gradatim._torch.rules.reductions import squares_about
from gradatim._torch.rules.table import MEAN, SUM, rule, widened
from gradatim._torch.types import TORCH_DTYPES, Declined, Type, working_dtype


@rule("matmul mm bmm mv dot")
def matmul(out: Type, a: Tensor, b: Tensor) -> Tensor:
    return _C.matmul(a, b)


@rule("linear")
def linear(out: Type, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.rank != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        raise Declined("a weight or bias of an unusual shape")
    y = _C.linear(x, weight, bias)
    if bias is None:
        y.factors = (x, weight)
    return y


def keep_factors(x: Tensor, y: Tensor) -> None:
    """Copies a product's factors to `y`, so that a loss of `y` need not compute the logits."""
    factors = getattr(x, "factors", None)
    if (
        factors
        and y.dtype == x.dtype
        and y.shape[-1:] == x.shape[-1:]
        and prod(y.shape) == prod(x.shape)
    ):
        y.factors = factors


@rule("cross_entropy_loss")
def cross_entropy(
    out: Type,
    logits: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    reduction: int = MEAN,
    ignored: int = -100,
    smoothing: float = 0,
) -> Tensor:
    if (
        weight is not None
        or smoothing
        or reduction not in (MEAN, SUM)
        or (logits.rank, labels.rank) != (2, 1)
    ):
        raise Declined("such a loss")
    if factors := getattr(logits, "factors", None):
        x, head = factors
        rows = _C.reshape(x, [labels.shape[0], x.shape[-1]])
        head.feeds_loss = True
        return _C.linear_cross_entropy(rows, head, labels, reduction == MEAN, ignored)
    return _C.cross_entropy(logits, labels, reduction == MEAN, ignored)


def merged(x: Tensor | None, axes: int) -> Tensor | None:
    """With its last `axes` axes as one."""
    if x is None or axes == 1:
        return x
    return _C.reshape(x, [*x.shape[:-axes], prod(x.shape[-axes:])])


@rule("layer_norm")
def layer_norm(
    out: Type,
    x: Tensor,
    shape: list[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *_: Any,
) -> Tensor:
    axes = len(shape)
    return _C.layer_norm(merged(x, axes) or x, merged(weight, axes), merged(bias, axes), eps)


@rule("group_norm")
def group_norm(
    out: Type,
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *_: Any,
) -> Tensor:
    """Sums each channel first, so that the image keeps its shape, its layout and its fusions."""
    if prod(x.shape) == 0:
        raise Declined("an empty tensor")
    x = widened(x, out)
    batch, channels, *extents = x.shape
    per_channel = [channels] + [1] * len(extents)

    def group_means(values: Tensor) -> Tensor:
        shape = [batch, groups, channels // groups]
        means = _C.mean(_C.reshape(_C.mean(values, list(range(2, x.rank))), shape), [2])
        return _C.reshape(_C.broadcast_to(means, shape), [batch, *per_channel])

    mean = group_means(x)
    squares, drift = squares_about(x, mean)
    scale = _C.rsqrt(group_means(squares) - drift + eps)
    if weight is not None:
        scale = scale * _C.reshape(widened(weight, out), per_channel)
    y = (x - mean) * scale
    return y if bias is None else y + _C.reshape(widened(bias, out), per_channel)


@rule("rms_norm")
def rms_norm(
    out: Type, x: Tensor, shape: list[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    eps = torch.finfo(TORCH_DTYPES[working_dtype(x.dtype)]).eps if eps is None else eps
    return _C.rms_norm(merged(x, len(shape)) or x, merged(weight, len(shape)), eps)


@rule("scaled_dot_product_attention")
def attention(
    out: Type,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0,
    causal: bool = False,
    *,
    scale: float | None = None,
    **_: Any,
) -> Tensor:
    if causal and mask is not None:
        raise Declined("a mask beside is_causal")
    q, k, v = (_C.reshape(x, [1, *x.shape]) if x.rank == 2 else x for x in (q, k, v))
    queries, keys = q.shape[-2], k.shape[-2]
    if not causal or queries == keys:
        return _C.attention(q, k, v, mask, causal, dropout, scale)
    # PyTorch lines the first query up with the first key, and we the last with the last. The two
    # agree on a square. No query sees the keys past it, and the queries past it see every key.
    first, k, v = (_C.slice(x, -2, 0, min(queries, keys), 1) for x in (q, k, v))
    y = _C.attention(first, k, v, None, True, dropout, scale)
    if queries < keys:
        return y
    rest = _C.attention(_C.slice(q, -2, keys, queries, 1), k, v, None, False, dropout, scale)
    return _C.concat([y, rest], -2)
