"""Ops whose result does not vary with an operand, to which PyTorch still gives a gradient of zero.

That differs from having none: an optimizer then applies its momentum and weight decay.
"""

from collections.abc import Callable
from typing import Any

import torch

from gradatim import _C
from gradatim._torch.memory import Memory
from gradatim._torch.regions import tensors_in
from gradatim._torch.rules.table import SUM, cast, reduced

ZERO_GRADIENTS = {
    *("sign", "sign_", "sgn", "sgn_", "copysign", "copysign_", "fill", "fill_", "zero_"),
    *("bernoulli", "bernoulli_", "cauchy_", "exponential_", "geometric_", "log_normal_"),
    *("normal_", "uniform_"),
    # With a power or a count of 0.
    *("cdist", "pdist", "matrix_power", "linalg_matrix_power", "repeat", "tile"),
}


def with_zero_gradients(memory: Memory, operands: Any, record: Callable[[], Any]) -> Any:
    """The tensor that `record` gives, with a gradient for each of the operands."""
    # Any tensor in a body may come to have a gradient.
    has_gradient = torch.Tensor.is_floating_point if memory.depth > 0 else memory.has_gradient
    sources = [memory.read(x) for x in tensors_in(operands) if has_gradient(x)]
    result = record()
    if not (sources and result.is_floating_point()):
        return result
    heir = value = memory.read(result)
    for x in sources:
        if not _C.has_gradient(value, [x]):
            heir = heir + cast(_C.reshape(reduced(_C.floor(x), SUM), []), value.dtype)
    if heir is not value:
        memory.write(result, _C.redirect_gradient(value, heir))
    return result
