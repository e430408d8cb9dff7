"""The functions of PyTorch that have a masked form, by name and by what their padding needs."""

import functools
import math
from typing import Any

import torch

from gradatim._torch.number_operands import TAKE_TENSORS


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# PyTorch takes these in place of its own.
NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
# They tell nothing of the extents.
FACTS = names("""
    dtype device layout ndim dim ndimension requires_grad is_floating_point is_complex is_cpu
    is_cuda is_meta is_sparse is_nested is_leaf element_size result_type get_device hash
""")
# They change a tensor's shape or history in place, so they need the one that the code holds.
CHANGES = names("requires_grad_ detach_ squeeze_ unsqueeze_ t_ transpose_")
# They compute nothing from the padding, and their result may share its memory.
VIEWS = names("""
    unsqueeze squeeze view reshape flatten unflatten view_as reshape_as expand expand_as
    broadcast_to broadcast_tensors t T mT transpose permute movedim contiguous detach data clone to
    type type_as float double half bfloat16 long int bool cpu cuda getitem select narrow chunk split
    unbind
""")
# They may merge the ragged axis with those after it.
RESHAPES = names("view reshape flatten view_as reshape_as")
# They take extents, among which a count may be.
SHAPED = names("""
    view reshape expand broadcast_to zeros ones empty full rand randn new_zeros new_ones new_empty
    new_full arange
""")
# Each row of their result comes from the same row of their operands.
ROW_WISE = names("""
    where masked_fill fill zero copy lerp clip and or xor iand ior ixor invert neg abs dropout relu
    relu6 leaky_relu elu selu celu gelu silu mish softplus softsign logsigmoid log_sigmoid hardtanh
    hardswish hardsigmoid prelu glu zeros_like ones_like empty_like full_like rand_like randn_like
    isfinite isclose linear layer_norm rms_norm one_hot gather take_along_dim index_select
    stack repeat topk pairwise_distance cdist
""")
# For those of them that are not row-wise along a `dim`: its position, and its default.
DIMS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("chunk", "split"), (2, 0)),
    **dict.fromkeys(("unbind", "gather", "index_select", "narrow", "select"), (1, 0)),
    "take_along_dim": (2, None),
    "topk": (2, -1),
    "glu": (1, -1),
}

# They may reduce the ragged axis, and this padding changes nothing in their result.
NEUTRAL: dict[str, float] = {
    **dict.fromkeys(names("sum nansum count_nonzero any is_any_true cumsum"), 0),
    **dict.fromkeys(names("matmul rmatmul mm bmm mv dot einsum cosine_similarity"), 0),
    **dict.fromkeys(names("norm linalg_vector_norm normalize"), 0),
    **dict.fromkeys(names("all is_all_true prod cumprod"), 1),
    **dict.fromkeys(names("max amax argmax softmax log_softmax logsumexp"), -math.inf),
    **dict.fromkeys(names("min amin argmin"), math.inf),
}
NORMS = names("norm linalg_vector_norm normalize")
# An error over no rows.
EXTREMES = names("max amax argmax min amin argmin")

# They add to, or overwrite, a whole tensor at ragged indices.
ADDS = names("index_add scatter_add")
OVERWRITES = names("setitem index_put index_copy index_fill scatter")
CLASS_LOSSES = names("cross_entropy nll_loss")
LOSSES = CLASS_LOSSES | names("""
    mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy kl_div soft_margin_loss
    binary_cross_entropy_with_logits poisson_nll_loss margin_ranking_loss hinge_embedding_loss
    cosine_embedding_loss triplet_margin_loss
""")


@functools.cache
def is_pointwise(name: str) -> bool:
    op = getattr(torch.ops.aten, name, None)
    overloads = op.overloads() if isinstance(op, torch._ops.OpOverloadPacket) else []
    is_tagged = any(torch.Tag.pointwise in getattr(op, one).tags for one in overloads)
    return (is_tagged or name in TAKE_TENSORS) and name not in {*NEUTRAL, *VIEWS, "equal"}


def padding_for(neutral: float | None, dtype: torch.dtype) -> Any:
    """By default a value on which row-wise functions are finite, and which is a valid index."""
    if neutral is None:
        return int(dtype.is_floating_point)
    if dtype.is_floating_point or math.isfinite(neutral):
        return neutral
    if dtype is torch.bool:
        return neutral > 0
    return torch.iinfo(dtype).max if neutral > 0 else torch.iinfo(dtype).min
