"""The ops of PyTorch's backward passes, which `torch.func` runs, as gradients of forward ops.

Most have a decomposition. These have none, or one that reads statistics which have no gradient, so
that a second derivative would be wrong.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradatim import _C
from gradatim._torch.active import active

aten = torch.ops.aten


def vjp(
    forward: Callable[..., Tensor],
    cotangent: Tensor,
    inputs: Sequence[Tensor | None],
    wanted: Sequence[bool] = (True, True, True),
) -> tuple[Tensor | None, ...]:
    assert active.recorder
    memory = active.recorder.memory
    with torch.enable_grad():
        # One input may have been computed from another.
        own = [x if x is None else x.clone() for x in inputs]
        output = memory.read(forward(*own))
    chosen = {i: memory.read(x) for i, x in enumerate(own) if x is not None and wanted[i]}
    found = _C.gradients([output], list(chosen.values()), [memory.read(cotangent)])
    gradients = {
        i: memory.fresh(g if torch.is_grad_enabled() else _C.stop_gradient(g))
        for i, g in zip(chosen, found, strict=True)
        if g
    }
    return tuple(map(gradients.get, range(len(inputs))))


def normalized(x: Tensor, rstd: Tensor, axes: list[int], *, centers: bool = True) -> Tensor:
    """A norm's backward is not told its epsilon, so the divisor takes its value from `rstd`."""
    x = x - x.mean(axes, keepdim=True) if centers else x
    variance = x.square().mean(axes, keepdim=True)
    given = rstd.detach().reshape(variance.shape).pow(-2)
    return (x * (given + (variance - variance.detach())).rsqrt()).to(x.dtype)


def scaled(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: list[int]) -> Tensor:
    y = x if weight is None else x * weight.reshape(shape)
    return (y if bias is None else y + bias.reshape(shape)).to(x.dtype)


def per_channel(x: Tensor) -> list[int]:
    return [-1] + [1] * (x.dim() - 2)


def layer_norm(
    cotangent: Tensor,
    x: Tensor,
    shape: list[int],
    _: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: list[bool],
) -> Any:
    def forward(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        return scaled(normalized(x, rstd, list(range(-len(shape), 0))), weight, bias, shape)

    return vjp(forward, cotangent, (x, weight, bias), wanted)


def rms_norm(
    cotangent: Tensor,
    x: Tensor,
    shape: list[int],
    rstd: Tensor,
    weight: Tensor | None,
    wanted: list[bool],
) -> Any:
    def forward(x: Tensor, weight: Tensor | None) -> Tensor:
        y = normalized(x, rstd, list(range(-len(shape), 0)), centers=False)
        return scaled(y, weight, None, shape)

    return vjp(forward, cotangent, (x, weight), wanted)


def group_norm(cotangent: Tensor, x: Tensor, _: Tensor, rstd: Tensor, *rest: Any) -> Any:
    weight, batch, channels, _, groups, wanted = rest

    def forward(x: Tensor, weight: Tensor | None, bias: Tensor) -> Tensor:
        y = normalized(x.reshape(batch, groups, -1), rstd, [2]).reshape(x.shape)
        return scaled(y, weight, bias, per_channel(x))

    return vjp(forward, cotangent, (x, weight, x.new_zeros(channels)), wanted)


def batch_norm(cotangent: Tensor, x: Tensor, weight: Tensor | None, *rest: Any) -> Any:
    running_mean, running_var, _, _, training, eps, wanted = rest
    statistics = (None, None) if training else (running_mean, running_var)

    def forward(*inputs: Tensor | None) -> Any:
        return aten.batch_norm(*inputs, *statistics, training, 0.0, eps, False)

    return vjp(forward, cotangent, (x, weight, x.new_zeros(x.shape[1])), wanted)


def convolution(cotangent: Tensor, x: Tensor, weight: Tensor, _: Any, *rest: Any) -> Any:
    *settings, wanted = rest
    bias = x.new_zeros(cotangent.shape[1])
    return vjp(lambda *xs: aten.convolution(*xs, *settings), cotangent, (x, weight, bias), wanted)


def attention(
    cotangent: Tensor, q: Tensor, k: Tensor, v: Tensor, *rest: Any, **options: Any
) -> Any:
    _, _, dropout, causal = rest

    def forward(*inputs: Tensor) -> Any:
        return aten.scaled_dot_product_attention(
            *inputs, dropout_p=dropout, is_causal=causal, enable_gqa=True, **options
        )

    return vjp(forward, cotangent, (q, k, v))


def pooling(forward: Callable[..., Tensor]) -> Callable[..., Any]:
    def backward(cotangent: Tensor, x: Tensor, *settings: Any) -> Any:
        return vjp(lambda x: forward(cotangent, x, *settings), cotangent, [x])[0]

    return backward


def storage_size(x: Tensor) -> int:
    return int(x.untyped_storage().nbytes() // x.element_size())


def zero_tangent(x: Tensor, primal: Tensor, *, self_num_batch_dims: int = 0) -> Tensor:
    """Forward mode lays a tangent out as its primal is, behind the batch axes of `x`."""
    zeros = x.new_zeros((*x.shape[:self_num_batch_dims], storage_size(primal)), dtype=primal.dtype)
    shape, strides = zeros.shape[:-1] + primal.shape, zeros.stride()[:-1] + primal.stride()
    return zeros.as_strided(shape, strides, primal.storage_offset())


# Named as rules are.
BACKWARD_OPS: dict[str, Callable[..., Any]] = {
    "native_layer_norm_backward": layer_norm,
    "_fused_rms_norm_backward": rms_norm,
    "native_group_norm_backward": group_norm,
    "native_batch_norm_backward": batch_norm,
    "convolution_backward": convolution,
    "_scaled_dot_product_flash_attention_for_cpu_backward": attention,
    "avg_pool2d_backward": pooling(lambda _, *args: aten.avg_pool2d(*args)),
    "_adaptive_avg_pool2d_backward": pooling(
        lambda y, x: aten.adaptive_avg_pool2d(x, y.shape[-2:])
    ),
    "_has_same_storage_numel": lambda a, b: storage_size(a) == storage_size(b),
    "_new_zeros_with_same_feature_meta": zero_tangent,
    "_efficientzerotensor": torch.zeros,
}
