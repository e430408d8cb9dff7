"""Tall matrices with short rows get kernels of their own on the CPU."""

import gradatim
import pytest
import torch
from torch.testing import assert_close


class Narrow(torch.nn.Module):
    def forward(self, x, square, wide):
        h = (x @ square + square[0]).tanh()
        return h, h.T @ x, x @ square.T, wide @ x, (h - h.mean(0)).softmax(0), h.amax(0)


@pytest.mark.parametrize(
    ("width", "dtype"),
    [*((width, torch.float32) for width in (1, 3, 13, 20, 24, 50, 64)), (11, torch.float64)],
)
def test_products_and_reductions(width, dtype, tmp_path):
    torch.manual_seed(0)
    inputs = [
        torch.randn(*shape, dtype=dtype) for shape in [(1301, width), (width,) * 2, (70, 1301)]
    ]
    gradatim.export(Narrow(), inputs).save(tmp_path / "narrow.gstep")
    found = gradatim.load(tmp_path / "narrow.gstep", threads=2)(*(x.numpy() for x in inputs))
    assert_close([*map(torch.from_numpy, found)], [*Narrow()(*inputs)], rtol=1e-4, atol=2e-4)
