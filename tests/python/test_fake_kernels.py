"""What a pattern says of an op's result is what PyTorch says, whichever extents have taught it."""

import itertools
import random

import pytest
import torch
from gradatim._torch.fake_kernels import FakeKernels
from gradatim._torch.types import CPU

aten = torch.ops.aten
# Each op with its operands: in a shape, a letter is an extent.
CASES = [
    (aten.mul.Tensor, "abc", "abc"),
    (aten.mul.Tensor, "abcd", "1d"),
    (aten.add.Tensor, "a1c", "b1"),
    (aten.add.Tensor, "ab", "ac"),
    (aten.lt.Scalar, "ab", 2),
    (aten.silu.default, "abc"),
    (aten.clone.default, "abcd"),
    (aten._to_copy.default, "abc"),
    (aten.mean.dim, "abc", [-1], True),
    (aten.softmax.int, "abc", 1),
    (aten.linear.default, "abc", "dc", "d"),
    (aten.linear.default, "ab", "cd"),
    (aten.matmul.default, "abcd", "abdc"),
    (aten.matmul.default, "ab", "cbd"),
    (aten.layer_norm.default, "ab", [3]),
    (aten.cat.default, ("abc", "adc"), 1),
    (aten.cat.default, ("0", "ab"), -1),
    (aten.scaled_dot_product_attention.default, "abcd", "abcd", "abcd"),
    (aten.transpose.int, "abc", 0, 2),
    (aten.slice.Tensor, "ab", 1, 1),
]
EXTENTS = [(2, 3, 4, 5), (7, 6, 5, 3), (3, 3, 2, 2), (5, 5, 9, 9), (1, 4, 3, 2), (1, 3, 5, 8)]


def operand(kernels, spec, extents, draws):
    if isinstance(spec, tuple):
        return [operand(kernels, part, extents, draws) for part in spec]
    if not isinstance(spec, str):
        return spec
    shape = [int(x) if x.isdigit() else extents["abcd".index(x)] for x in spec]
    order = draws.choice([range(len(shape)), draws.sample(range(len(shape)), len(shape))])
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step * draws.choice([1, 1, 1, 1, 2, 0])
        step = (strides[axis] or step) * max(shape[axis], 1)
    return kernels.blank(shape, strides, torch.float32, CPU)


def outcome(call, op, args):
    try:
        y = call(op, args, {})
    except (RuntimeError, ValueError):
        return "refused"
    return y.dtype, y.device, y.shape, y.stride(), y.storage_offset()


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_result_is_as_pytorch_gives_it(case):
    (op, *specs), kernels = case, FakeKernels()
    for layout, extents in itertools.product(range(6), EXTENTS):
        draws = random.Random(layout)
        args = tuple(operand(kernels, spec, extents, draws) for spec in specs)
        assert outcome(kernels.call, op, args) == outcome(kernels.ask_pytorch, op, args)


def test_pytorch_is_asked_once_for_all_lengths(monkeypatch):
    kernels = FakeKernels()

    def linear(length):
        x, weight = (kernels.blank(s, None, torch.float32, CPU) for s in ([2, length, 3], [4, 3]))
        return kernels.call(aten.linear.default, (x, weight), {})

    linear(5)
    monkeypatch.delattr(FakeKernels, "ask_pytorch")
    assert linear(70).shape == (2, 70, 4)
