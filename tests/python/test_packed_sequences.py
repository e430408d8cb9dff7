"""Recurrent layers over packed sequences, against eager PyTorch."""

from functools import partial

import gradatim
import pytest
import torch
from torch import nn
from torch.nn.utils import rnn
from torch.utils._pytree import tree_leaves
from twins import Twins


@pytest.mark.parametrize(
    "make",
    [
        partial(nn.LSTM, num_layers=2, bidirectional=True, proj_size=2),
        partial(nn.GRU, bias=False, bidirectional=True),
        partial(nn.RNN, nonlinearity="relu"),
    ],
)
def test_lengths_with_one_maximum_and_sum_share_a_program(make):
    def loss(model, x, lengths):
        sequences = rnn.pack_padded_sequence(model[0](x), lengths, True, enforce_sorted=False)
        ys, last = model[1](sequences)
        ys, lengths = rnn.pad_packed_sequence(ys, True, 0.5, total_length=6)
        return sum(y.cumsum(1).square().mean() for y in [ys, *tree_leaves(last)]), (ys, lengths)

    torch.manual_seed(0)
    twins = Twins(nn.ModuleList([nn.Linear(3, 3), make(3, 4)]), loss)
    lengths = torch.tensor([[4, 1, 3], [2, 4, 2], [5, 5, 1]])
    twins.compare(zip(torch.randn(3, 3, 5, 3), lengths, strict=True))
    assert twins.step.captures == 2


@pytest.mark.parametrize("lengths", [[1, 2], [2, 0], [4, 1]])
def test_bad_lengths_fail(lengths):
    twins = Twins(
        nn.Linear(1, 1), lambda model, x: rnn.pack_padded_sequence(model(x), lengths).data.sum()
    )
    with pytest.raises(gradatim.Error, match="must be from 1 to 3, and descend"):
        twins.step(torch.ones(3, 2, 1))
