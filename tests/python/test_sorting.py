"""Sorting and order statistics give eager mode's values, positions and gradients."""

import math

import gradatim
import pytest
import torch
from eager import assert_as_eager


def with_ties(*shape, nans=False):
    torch.manual_seed(0)
    x = torch.randint(-3, 4, shape).float()
    if nans:
        x[torch.rand(shape) < 0.2] = math.nan
        x[0] = math.nan
        x[1] = x[1].nan_to_num()
    return x.requires_grad_()


@pytest.mark.parametrize("nans", [False, True])
def test_ties_and_nans_come_in_eager_order(nans):
    def statistics(x):
        return (
            x.sort(stable=True),
            x.sort(dim=0, descending=True, stable=True),
            x.argsort(stable=True),
            x.msort(),
            x.median(1),
            # In a row of NaNs alone, eager mode's position is arbitrary.
            x.detach().nanmedian(1).values,
            x[1:].nanmedian(1, keepdim=True),
            x.median(),
            x.nanmedian(),
        )

    assert_as_eager(statistics, with_ties(5, 200, nans=nans))


def test_selections_of_distinct_values():
    def selections(x):
        return (
            x.topk(3),
            x.topk(2, dim=0, largest=False),
            x.topk(50, sorted=False).values.sum(-1),
            x.kthvalue(40),
            x.kthvalue(2, 0, keepdim=True),
        )

    torch.manual_seed(0)
    assert_as_eager(selections, torch.randn(4, 900, requires_grad=True))


def test_quantiles_in_a_step():
    """Dynamo does not hand them to a backend."""

    def quantiles(x, q):
        ways = ["linear", "lower", "higher", "midpoint", "nearest"]
        return [
            x.quantile(0.3, dim=-1, keepdim=True),
            x[1].quantile(q),
            *(x.nanquantile(q, dim=0, interpolation=way) for way in ways),
        ]

    model = torch.nn.ParameterList([with_ties(6, 9, nans=True)])
    x, q = model[0], torch.tensor([0, 0.37, 0.5, 1])

    def loss_and_quantiles(q):
        found = quantiles(x, q)
        return found[1].sum() + found[2].sum(), found

    loss, expected = loss_and_quantiles(q)
    updated = x - torch.autograd.grad(loss, x)[0]
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    step = gradatim.training_step(model, optimizer, loss_fn=loss_and_quantiles)
    torch.testing.assert_close((step(q)[1], x), (expected, updated), equal_nan=True)
    with pytest.raises(gradatim.Error, match="q from 0 to 1"):
        step(q + 0.5)


def test_the_mode_is_the_smallest_of_the_commonest():
    assert_as_eager(lambda x: (x.mode(), x.long().mode(0, keepdim=True)), with_ties(9, 12))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32, torch.uint8, torch.bool])
def test_other_dtypes(dtype):
    x = with_ties(3, 40).detach().abs().to(dtype)
    assert_as_eager(lambda x: x.sort(descending=True, stable=True), x)


def test_tensors_with_no_axis_or_no_elements():
    def edges(one, none):
        return one.sort(), one.topk(1), one.median(0), one.mode(), none.sort(), none.topk(0)

    assert_as_eager(edges, torch.tensor(2.0, requires_grad=True), torch.ones(3, 0))
