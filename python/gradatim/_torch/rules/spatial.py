"""Convolution, pooling and resampling."""

from functools import partial
from itertools import zip_longest
from math import prod
from typing import Any

from gradatim import _C
from gradatim._C import Interpolation, Tensor
from gradatim._torch.rules.table import RULES, rule
from gradatim._torch.types import Type

# By ATen's number for each.
GRID_MODES = (Interpolation.linear, Interpolation.nearest, Interpolation.cubic)
GRID_PADDINGS = (_C.GridPadding.zeros, _C.GridPadding.border, _C.GridPadding.reflection)
# The most that its height and width add up to.
SMALL_IMAGE = 128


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
    output_padding: list[int],
    groups: int,
) -> Tensor:
    if transposed:
        return _C.conv_transpose(x, weight, bias, stride, padding, output_padding, dilation, groups)
    return _C.conv(x, weight, bias, stride, padding, dilation, groups)


def batched(x: Tensor, axes: int) -> Tensor:
    """With a batch and channels before its spatial axes. PyTorch's pools need neither."""
    leading = x.shape[:-axes]
    if len(leading) == 2:
        return x
    return _C.reshape(x, [1, prod(leading), *x.shape[-axes:]])


def max_pool(
    out: Type,
    x: Tensor,
    window: list[int],
    stride: list[int] | None = None,
    padding: list[int] | None = None,
    dilation: list[int] | None = None,
    ceil_mode: bool = False,
    *,
    axes: int,
    with_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    pool = _C.max_pool_with_indices if with_indices else _C.max_pool
    return pool(
        batched(x, axes), window, stride or window, padding or [0], dilation or [1], ceil_mode
    )


def avg_pool(
    out: Type,
    x: Tensor,
    window: list[int],
    stride: list[int] | None = None,
    padding: list[int] | None = None,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
    *,
    axes: int,
) -> Tensor:
    x = batched(x, axes)
    return _C.avg_pool(
        x, window, stride or window, padding or [0], ceil_mode, counts_padding, divisor
    )


for axes in (1, 2, 3):
    RULES[f"max_pool{axes}d"] = partial(max_pool, axes=axes)
    RULES[f"max_pool{axes}d_with_indices"] = partial(max_pool, axes=axes, with_indices=True)
    RULES[f"avg_pool{axes}d"] = partial(avg_pool, axes=axes)


@rule("max_pool2d_with_indices_backward")
def max_pool_gradient(out: Type, d_output: Tensor, *arguments: Any) -> Tensor:
    def planes(x: Tensor) -> Tensor:
        return _C.reshape(x, [*x.shape[:-2], prod(x.shape[-2:])])

    zeros = planes(_C.full(out.shape, 0, out.dtype))
    return _C.scatter_add(zeros, -1, planes(arguments[-1]), planes(d_output))


@rule(
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d "
    "_adaptive_avg_pool2d _adaptive_avg_pool3d"
)
def adaptive_avg_pool(out: Type, x: Tensor, size: list[int]) -> Tensor:
    return _C.adaptive_avg_pool(batched(x, len(size)), size)


@rule("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(out: Type, x: Tensor, size: list[int]) -> tuple[Tensor, Tensor]:
    return _C.adaptive_max_pool_with_indices(batched(x, len(size)), size)


def upsample(
    out: Type, x: Tensor, _: list[int] | None, *settings: Any, mode: Interpolation, antialias: bool
) -> Tensor:
    """The settings are `align_corners`, if the mode has that, and then the scale factors.

    The overload `vec` has those in one list, and the plain one has each by itself.
    """
    has_corners = mode in (Interpolation.linear, Interpolation.cubic)
    align_corners, *factors = settings if has_corners else (False, *settings)
    if factors and isinstance(factors[0], list):
        factors = factors[0]
    size = out.shape[2:]
    # For a small image, PyTorch ignores the factor of an axis that it can copy or double.
    is_small = mode == Interpolation.nearest and len(size) == 2 and sum(size) <= SMALL_IMAGE
    given = zip_longest(factors, size, x.shape[2:]) if any(factors) else ()
    factors = [
        new / old if not factor or (is_small and new in (old, 2 * old)) else factor
        for factor, new, old in given
    ]
    return _C.interpolate(x, size, mode, align_corners, antialias, factors)


for names, mode in (
    ("upsample_nearest1d upsample_nearest2d upsample_nearest3d", Interpolation.nearest),
    (
        "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
        Interpolation.nearest_exact,
    ),
    # For u8 these decline, and `vec` alone can then go on to PyTorch's decomposition.
    (
        "upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec",
        Interpolation.linear,
    ),
    ("upsample_bicubic2d.vec", Interpolation.cubic),
):
    rule(names)(partial(upsample, mode=mode, antialias=False))
rule("_upsample_bilinear2d_aa")(partial(upsample, mode=Interpolation.linear, antialias=True))
rule("_upsample_bicubic2d_aa")(partial(upsample, mode=Interpolation.cubic, antialias=True))


@rule("grid_sampler_2d grid_sampler_3d")
def grid_sample(
    out: Type, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool
) -> Tensor:
    return _C.grid_sample(x, grid, GRID_MODES[mode], GRID_PADDINGS[padding], align_corners)
