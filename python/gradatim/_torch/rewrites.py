"""Ops in terms of other ATen ops, where PyTorch's own decomposition would not serve."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import scaled_dot_product_flash_attention_for_cpu
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from gradatim import _C
from gradatim._torch.active import active
from gradatim._torch.batch_norm import BATCH_NORMS
from gradatim._torch.ctc import ctc_loss
from gradatim._torch.foreach import FOREACH
from gradatim._torch.lookups import LOOKUPS
from gradatim._torch.masks.counted import COUNTED
from gradatim._torch.reads import SCALAR_READS
from gradatim._torch.recurrent import RECURRENT
from gradatim._torch.rules import distributions
from gradatim._torch.rules.linalg import failure_of
from gradatim._torch.rules.table import cast, conform
from gradatim._torch.types import Type, Unsupported, memory_order


def directly(function: Callable[..., _C.Tensor]) -> Callable[..., Tensor]:
    """A function of our tensors as a rewrite, for an op that PyTorch cannot run on fake ones."""

    def rewrite(first: Tensor, *arguments: Any) -> Tensor:
        assert active.recorder
        memory = active.recorder.memory
        value = function(*tree_map_only(Tensor, memory.read, (first, *arguments)))
        value = value if torch.is_grad_enabled() else _C.stop_gradient(value)
        return memory.add(memory.blank(Type(value.dtype, value.shape, first.device)), value).fake

    return rewrite


def bincount(x: Tensor, weights: Tensor | None = None, least: int = 0) -> Tensor:
    def count(x: _C.Tensor, weights: _C.Tensor | None) -> _C.Tensor:
        if weights is None:
            return _C.bincount(x, length)
        dtype = _C.DType.f32 if weights.dtype == _C.DType.f32 else _C.DType.f64
        return _C.bincount(x, length, _C.stop_gradient(cast(weights, dtype)))

    if x.dim() != 1 or x.is_floating_point():
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs")
    # One value is read, which stays the same while the length does.
    length = int((x.max().long() + 1).clamp(min=least)) if x.numel() else least
    return directly(count)(x, weights if x.numel() else None)


def tensor_split(x: Tensor, at: Tensor, dim: int = 0) -> Any:
    return x.tensor_split([int(index) for index in at.unbind()] if at.dim() else int(at), dim)


def as_strided_scatter(
    x: Tensor, source: Tensor, shape: list[int], strides: list[int], offset: int | None = None
) -> Tensor:
    assert active.recorder
    memory = active.recorder.memory
    # An input's offset is no part of its signature.
    is_input = memory.input_of(memory.alias(x)) is not None
    if memory_order(x) is None or (offset is not None and (is_input or x.storage_offset())):
        raise Unsupported("offsets into the storage of an input or a view")
    result = x.clone()
    result.as_strided(shape, strides, offset).copy_(source)
    return result


def addbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """One product, which sums over the batch too."""
    if a.dim() != 3 or b.dim() != 3 or (a.shape[0], a.shape[2]) != b.shape[:2]:
        raise RuntimeError(f"addbmm cannot multiply {list(a.shape)} and {list(b.shape)}")
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


def bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.dim() != 3 or a.shape[:-1] != b.shape[:-1] or b.shape[-1] != weight.shape[2]:
        raise RuntimeError(f"bilinear cannot combine {[list(x.shape) for x in (a, b, weight)]}")
    halfway = functional.linear(a, weight.transpose(1, 2).flatten(0, 1))
    y = (halfway.unflatten(-1, (weight.shape[0], weight.shape[2])) * b.unsqueeze(-2)).sum(-1)
    return y if bias is None else y + bias


def rrelu(
    x: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: torch.Generator | None = None,
) -> Tensor:
    if not training:
        return functional.leaky_relu(x, (lower + upper) / 2)
    slopes = torch.empty_like(x).uniform_(lower, upper, generator=generator)
    return torch.where(x <= 0, x * slopes, x)


def split_with_sizes(x: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
    if sum(sizes) != x.shape[dim]:
        raise RuntimeError(f"the sizes {sizes} do not add up to the extent {x.shape[dim]}")
    return [
        x.narrow(dim, end - size, size) for size, end in zip(sizes, accumulate(sizes), strict=True)
    ]


def unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, i) for i in range(x.shape[dim])]


def lift_fresh(x: Tensor) -> Tensor:
    """`torch.tensor(...)`. One number becomes part of the graph, and more stay an input."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        # `from_numpy` comes here too, and a write to its result goes to the array.
        if active.recorder and x.is_cpu and not x.untyped_storage().resizable():
            active.recorder.borrowed.append((x, x.numpy().tobytes()))
            return x
        number = None if x.numel() > 1 else x.item() if x.numel() else 0
    if number is None:
        return x.clone()
    assert active.recorder
    like = Type.of(x)
    value = conform(cast(number, like.dtype), like)
    return active.recorder.memory.fresh(value, device=like.device)


def flash_attention(
    q: Tensor, k: Tensor, v: Tensor, dropout: float = 0, causal: bool = False, **options: Any
) -> tuple[Tensor, Tensor]:
    """PyTorch's decomposition gives the weights in place of their log-sum-exp."""
    output, _ = scaled_dot_product_flash_attention_for_cpu(q, k, v, dropout, causal, **options)
    dtype = torch.promote_types(q.dtype, torch.float32)
    keys = k.detach().repeat_interleave(q.shape[1] // k.shape[1], 1)
    scale, mask = options.get("scale"), options.get("attn_mask")
    scores = q.detach().to(dtype) @ keys.to(dtype).mT
    scores = scores * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores + mask.detach()
    if causal:
        scores = scores.where(torch.ones_like(scores, dtype=torch.bool).tril(), -torch.inf)
    total = scores.logsumexp(-1)
    # As in PyTorch's kernel, for a query that sees no key.
    return output, total.masked_fill(total.isneginf(), 0)


# Named as rules are. One that returns NotImplemented leaves those arguments to the rule.
REWRITES: dict[str, Callable[..., Any]] = {
    **SCALAR_READS,
    **FOREACH,
    **COUNTED,
    **LOOKUPS,
    "bincount.default": bincount,
    "tensor_split.tensor_indices_or_sections": tensor_split,
    "as_strided_scatter.default": as_strided_scatter,
    "addbmm.default": addbmm,
    "addbmm_": lambda x, *factors, **scales: x.copy_(addbmm(x, *factors, **scales)),
    "bilinear": bilinear,
    "rrelu": rrelu,
    "rrelu_": lambda x, *settings: x.copy_(rrelu(x, *settings)),
    "_standard_gamma.default": directly(distributions.standard_gamma),
    "_standard_gamma_grad.default": directly(distributions.gamma_derivative),
    "_sample_dirichlet.default": directly(distributions.dirichlet),
    "_dirichlet_grad.default": directly(distributions.dirichlet_derivative),
    "split_with_sizes": split_with_sizes,
    "unbind.int": unbind,
    "lift_fresh": lift_fresh,
    **BATCH_NORMS,
    **RECURRENT,
    "ctc_loss": ctc_loss,
    "_scaled_dot_product_flash_attention_for_cpu": flash_attention,
    "normal_": lambda x, *settings, **options: x.copy_(
        torch.ops.aten.normal_functional(x, *settings, **options)
    ),
    "bernoulli_": lambda x, p=0.5, **options: x.copy_(
        torch.bernoulli(torch.zeros_like(x, dtype=torch.float32) + p, **options)
    ),
    "_linalg_check_errors": lambda info, function, **_: torch._assert_async(
        info == 0, failure_of(function)
    ),
    "cudnn_grid_sampler.default": lambda x, grid: torch.grid_sampler_2d(x, grid, 0, 0, True),
}
