"""The `_foreach_*` ops against eager PyTorch."""

import pytest
import torch
from eager import assert_as_eager

UNARY = """
    abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 neg
    reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc
"""
BINARY = "add sub mul div pow maximum minimum clamp_min clamp_max"


def calls(a, b):
    for name in UNARY.split():
        yield name, (), {}
    for name in BINARY.split():
        yield from ((name, (other,), {}) for other in (a, 0.5, [0.25, 2]))
    for name in ("mul", "div"):
        yield name, (a[0].sum(),), {}
    yield from (("add", (other,), {"alpha": -2}) for other in (a, a[0].sum()))
    yield from (("lerp", (a, weight), {}) for weight in (b, 0.1, [0.2, 0.9]))
    for name in ("addcmul", "addcdiv"):
        yield from ((name, (a, b, value), {}) for value in (2, [2, -3]))


@pytest.mark.parametrize("suffix", ["", "_"])
def test_each_op_in_place_or_not(suffix):
    def all_ops(*tensors):
        x, a, b = (list(tensors[i : i + 2]) for i in (0, 2, 4))
        results = [torch._foreach_norm(x), torch._foreach_norm(x, 1), torch._foreach_pow(2.0, x)]
        for name, arguments, options in calls(a, b):
            own = [tensor.clone() for tensor in x]
            returned = getattr(torch, f"_foreach_{name}{suffix}")(own, *arguments, **options)
            results.append(own if suffix else returned)
        torch._foreach_copy_(own, a)
        torch._foreach_zero_(own[1:])
        return results, own, torch.ops.aten._foreach_max(x)

    torch.manual_seed(0)
    assert_as_eager(all_ops, *(torch.rand(3) * 0.8 + 0.1 for _ in range(6)))
