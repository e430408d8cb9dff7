"""A result has eager mode's strides, so that the same views of it are possible."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from twins import Twins

OPS = {
    "repeat": lambda x: x.repeat(2, 1, 1, 1),
    "one_hot": lambda x: functional.one_hot((x > 0).long(), 2),
    "baddbmm": lambda x: torch.baddbmm(x, x, x),
    "logsigmoid": functional.logsigmoid,
    "isin": lambda x: torch.isin((x > 0).long(), torch.arange(1, 3)),
    "batch_norm": lambda x: functional.batch_norm(x, None, None, training=True),
    "cross_entropy": lambda x: functional.cross_entropy(
        x[None], (x[:1] > 0).long(), reduction="none"
    ),
}


@pytest.mark.parametrize("name", OPS)
def test_a_result_of_a_transposed_tensor_can_be_viewed_flat(name):
    def loss(model, x):
        y = model(x)
        return OPS[name](y.transpose(1, 2)).view(-1)[:5].sum() + y.mean()

    Twins(nn.Linear(3, 3), loss).compare(torch.randn(1, 3, 3, 3))
