"""Products, and the ops that map to our composites."""

from math import prod
from typing import Any

import torch

from gradatim import _C
from gradatim._C import Tensor
from gradatim._torch.rules.table import MEAN, SUM, flat, rule, with_extent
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


def pair(values: list[int], axes: int, filler: int) -> tuple[int, int]:
    """A height and a width. With one spatial axis, the height is `filler`."""
    return values[0] if axes == 2 else filler, values[-1]


def as_images(x: Tensor, axes: int) -> Tensor:
    batch, channels = ([1, *x.shape])[-axes - 2 : -axes]
    return _C.reshape(x, [batch, channels, *pair(x.shape[-axes:], axes, 1)])


def dilate(x: Tensor, axis: int, stride: int) -> Tensor:
    """With zeros between the elements."""
    if stride == 1:
        return x
    extent = x.shape[axis]
    apart = _C.pad(
        _C.reshape(x, [*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]]), axis + 1, 0, stride - 1, 0
    )
    return _C.slice(
        _C.reshape(apart, with_extent(x.shape, axis, extent * stride)),
        axis,
        0,
        (extent - 1) * stride + 1,
        1,
    )


def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    size: tuple[int, int],
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: tuple[int, int],
    groups: int,
) -> Tensor:
    ins, outs, *window = weight.shape
    weight = _C.permute(_C.reshape(weight, [groups, ins // groups, outs, *window]), [0, 2, 1, 3, 4])
    weight = _C.flip(_C.flip(_C.reshape(weight, [groups * outs, ins // groups, *window]), 2), 3)
    for i in range(2):
        reach = dilation[i] * (window[i] - 1)
        x = _C.pad(
            dilate(x, 2 + i, stride[i]), 2 + i, reach, reach + max(stride[i], dilation[i]), 0
        )
        x = _C.slice(x, 2 + i, padding[i], padding[i] + size[i] + reach, 1)
    return _C.conv2d(x, weight, (1, 1), (0, 0), dilation, groups)


@rule("convolution")
def convolution(
    out: Type,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    _: list[int],
    groups: int,
) -> Tensor:
    axes = weight.rank - 2
    if axes > 2:
        raise Declined("three spatial axes")
    x, weight = as_images(x, axes), as_images(weight, axes)
    settings = pair(stride, axes, 1), pair(padding, axes, 0), pair(dilation, axes, 1), groups
    if transposed:
        y = convolve_transposed(x, weight, pair(out.shape[2:], axes, 1), *settings)
    else:
        y = _C.conv2d(x, weight, *settings)
    return y if bias is None else y + _C.reshape(flat(bias), [bias.shape[0], 1, 1])


def register_pools(axes: int) -> None:
    def settings(
        window: list[int], stride: list[int] | None, padding: list[int] | None
    ) -> tuple[tuple[int, int], ...]:
        return pair(window, axes, 1), pair(stride or window, axes, 1), pair(padding or [0], axes, 0)

    def overhangs(out: Type, x: Tensor, *settings: tuple[int, int]) -> list[int]:
        """How far the last window reaches past the padding, in height and in width."""
        return [
            max((count - 1) * step + size - extent - 2 * margin, 0)
            for count, extent, size, step, margin in zip(
                pair(out.shape[-axes:], axes, 1), x.shape[2:], *settings, strict=True
            )
        ]

    @rule(f"max_pool{axes}d")
    def max_pool(
        out: Type,
        x: Tensor,
        window: list[int],
        stride: list[int] | None = None,
        padding: list[int] | None = None,
        dilation: list[int] | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        if set(dilation or [1]) != {1}:
            raise Declined("dilation")
        size, step, margin = settings(window, stride, padding)
        x = as_images(x, axes)
        for i, missing in enumerate(overhangs(out, x, size, step, margin) if ceil_mode else ()):
            x = _C.pad(x, 2 + i, 0, missing, float("-inf"))
        return _C.max_pool2d(x, size, step, margin)

    @rule(f"avg_pool{axes}d")
    def avg_pool(
        out: Type,
        x: Tensor,
        window: list[int],
        stride: list[int] | None = None,
        padding: list[int] | None = None,
        ceil_mode: bool = False,
        counts_padding: bool = True,
        divisor: int | None = None,
    ) -> Tensor:
        size, step, margin = settings(window, stride, padding)
        x = as_images(x, axes)
        if not ceil_mode and not divisor and (counts_padding or margin == (0, 0)):
            return _C.avg_pool2d(x, size, step, margin)
        counted = _C.full([1, 1, *x.shape[2:]], 1, x.dtype)
        for i, missing in enumerate(overhangs(out, x, size, step, margin)):
            x = _C.pad(x, 2 + i, margin[i], margin[i] + missing, 0)
            counted = _C.pad(
                _C.pad(counted, 2 + i, margin[i], margin[i], counts_padding), 2 + i, 0, missing, 0
            )
        share = divisor / prod(size) if divisor else _C.avg_pool2d(counted, size, step, (0, 0))
        return _C.avg_pool2d(x, size, step, (0, 0)) / share


register_pools(1)
register_pools(2)
