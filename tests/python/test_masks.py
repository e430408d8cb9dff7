"""Tensors whose shapes depend on a mask, in a whole step, against eager PyTorch."""

import gradatim
import pytest
import torch
from torch import nn
from torch.nn import functional
from twins import Twins

ROWS = 8


def batches(counts):
    generator = torch.Generator().manual_seed(0)
    for count in counts:
        x = torch.randn(ROWS, 4, generator=generator)
        mask = torch.randperm(ROWS, generator=generator) < count
        yield x, torch.where(mask, torch.randint(4, (ROWS,), generator=generator), -7), mask


def spread_back(m, x, y, mask):
    out = x.clone()
    out[mask] = m(x[mask]).tanh()
    out[mask] += 1
    return (out * x).sum()


def experts(m, x, y, mask):
    out = torch.zeros_like(x)
    for expert in range(2):
        rows, slots = torch.where(torch.stack([y, y - 2], 1) == expert)
        out.index_add_(0, rows, m(x[rows]) * x[rows, slots, None])
    return out.square().sum()


def overwritten(m, x, y, mask):
    out, (rows,) = m(x), mask.nonzero(as_tuple=True)
    out[rows] = m(x[rows]).sin()
    out[rows, 0] = 2.0
    return (out * x).sum()


def in_place(m, x, y, mask):
    h = m(x)[mask].clone()
    column = h[:, 0]
    h += 1
    column.mul_(3)
    h[:, 1] = 0.5
    return functional.relu(h, inplace=True).square().sum()


def by_count(m, x, y, mask):
    h = m(x)[mask]
    picked = h * torch.arange(h.shape[0])[:, None] + h.new_ones(h.size(0), 4)
    return picked.view(h.shape[0], 2, 2).square().sum() / (h.numel() + 1)


def nested(m, x, y, mask):
    h = m(x)[mask]
    return h[h[:, 0] > 0].exp().sum()


def mask_token(m, x, y, mask):
    h = x.clone()
    h[mask] = m.bias
    return m(h).square().sum()


def gathered(m, x, y, mask):
    index = mask.nonzero()
    logits = torch.gather(m(x), 0, index.expand(index.size(0), 4))
    return functional.cross_entropy(
        logits.view(-1, 4), y.gather(0, index.view(-1)), reduction="sum"
    )


def filled(m, x, y, mask):
    h = m(x)[mask]
    h[h < 0] = 0.5
    h[h[:, 0] > 0.6] = 2
    return (h * x[mask]).sum()


MASKED = {
    "divisor": lambda m, x, y, mask: (m(x)[mask][:, 0] * (9 // (y + 1)[mask])).sum(),
    "embedding": lambda m, x, y, mask: functional.embedding(y[mask], m.weight).square().sum(),
    "cat": lambda m, x, y, mask: torch.cat([m(x)[mask], x[:2], m(x)[~mask]]).cumsum(0).sin().mean(),
    "cat columns": lambda m, x, y, mask: (
        torch.cat([m(x)[mask].T, x.T], axis=1).softmax(1)[0].square().sum()
    ),
    "cosine": lambda m, x, y, mask: (
        functional.cosine_similarity(m(x)[mask], m.bias[None]).sum()
        + functional.cosine_similarity(m(x)[mask], x[mask], dim=0).sum()
    ),
    "moved": lambda m, x, y, mask: m.to("cpu").float()(x)[mask].square().sum(),
    "sum": lambda m, x, y, mask: m(x)[mask].square().sum(),
    "elements": lambda m, x, y, mask: m(x)[x > 0].exp().mean(),
    "columns": lambda m, x, y, mask: m(x).T[:, mask].softmax(0)[0].sum(),
    "domain": lambda m, x, y, mask: (h := m(x) * mask[:, None])[h > 0].sqrt().log().sum(),
    "select": lambda m, x, y, mask: m(x).masked_select(mask[:, None]).sin().sum(),
    "layers": lambda m, x, y, mask: functional.layer_norm(m(functional.gelu(m(x[mask]))), [4])[
        :, 0
    ].sum(),
    "two masks": lambda m, x, y, mask: (m(x)[y >= 0][:, 0] * y[mask]).sum(),
    "flat": lambda m, x, y, mask: (m(x)[mask].flatten() * x[mask].reshape(-1)).sum(),
    "product": lambda m, x, y, mask: (m(x)[mask].T @ x[mask]).square().sum(),
    "joined": lambda m, x, y, mask: torch.cat(m(x)[mask].chunk(2, -1)[::-1], 1).cumsum(1).sum(),
    "norm": lambda m, x, y, mask: m(x).sum() * x[mask].norm() + m(x)[mask].norm(dim=1).sum(),
    "softmax": lambda m, x, y, mask: (m(x)[mask].softmax(0) * x[mask]).sum(),
    "classes": lambda m, x, y, mask: functional.cross_entropy(
        m(x[mask]), y[mask], reduction="sum", label_smoothing=0.1
    ),
    "distribution": lambda m, x, y, mask: m(x)[mask].sigmoid().log1p().prod(),
    **{f.__name__: f for f in (spread_back, experts, overwritten, in_place, by_count, nested)},
    **{f.__name__: f for f in (mask_token, gathered, filled)},
}
# These are NaN or an error for no rows.
NOT_EMPTY = {
    "mean": lambda m, x, y, mask: m(x)[mask].mean(0).square().sum(),
    "std": lambda m, x, y, mask: m(x)[mask].std() + m(x)[mask].var(0, unbiased=False).sum(),
    "axis": lambda m, x, y, mask: m(x)[mask].var(axis=0, keepdims=True, unbiased=False)[0, 1],
    "max": lambda m, x, y, mask: m(x)[mask].max() + m(x)[mask].min(0).values.sum(),
    "cross entropy": lambda m, x, y, mask: nn.CrossEntropyLoss()(m(x)[mask], y[mask]),
    "mse": lambda m, x, y, mask: functional.mse_loss(m(x)[mask], x[mask]),
    "bce": lambda m, x, y, mask: functional.binary_cross_entropy(
        m(x)[mask].sigmoid(), x[mask].sigmoid()
    ),
    "kl": lambda m, x, y, mask: functional.kl_div(
        m(x)[mask].log_softmax(1), x[mask].softmax(1), reduction="batchmean"
    ),
}


@pytest.mark.parametrize("name", [*MASKED, *NOT_EMPTY])
def test_one_program_serves_every_count(name):
    twins = Twins(nn.Linear(4, 4), (MASKED | NOT_EMPTY)[name])
    twins.compare(batches([3, 8, 1, 5] + [0] * (name in MASKED)))
    assert (twins.step.captures, twins.step.report().compilations) == (1, 1)


def values_given(m, x, y, mask):
    h = x.clone()
    h[mask] = m(x)[: int(mask.sum())]
    return h.square().sum()


def exact_after_padded(m, x, y, mask):
    h = m(x)[mask].clone()
    first = h[:1]
    first += 1
    return (h * 2).square().sum()


def changed_in_place(m, x, y, mask):
    a, b, c = (m(x * i)[mask] for i in (1, 2, 3))
    a.unsqueeze_(0)
    b.t_()
    c.detach_()
    return a.sum(1).square().sum() + (b * c.T).sum()


def listed_columns(m, x, y, mask):
    h = m(x)[mask]
    h[:, [0, 2]] = 0
    return h.square().sum()


def block(m, x, y, mask):
    out, (rows,) = m(x) @ x.T, mask.nonzero(as_tuple=True)
    out = out.index_put((rows[:, None], rows), m(x)[mask][:, 0], accumulate=True)
    return out.square().mean()


def one_row_for_all(m, x, y, mask):
    out = x.clone()
    out[torch.arange(ROWS)] = m(x)[x[:, 0] == x[:, 0].max()]
    return (out * x).sum()


COUNTED = {
    "max norm": lambda m, x, y, mask: (
        functional.embedding(y[mask].clamp(min=1), m.weight, max_norm=0.1).square().sum()
    ),
    "cosine": lambda m, x, y, mask: functional.cosine_similarity(m(x)[mask], x[:1], dim=0).sum(),
    "two dims": lambda m, x, y, mask: m(x)[mask][:, None].squeeze(1, 0).sum(0).square().sum(),
    "room for one": lambda m, x, y, mask: (m(x)[:1][x[:1, 0] > 9].squeeze() + 1).sum(),
    "no eps": lambda m, x, y, mask: functional.layer_norm(m(x)[mask], [4], m.bias, eps=0).sum(),
    "kl": lambda m, x, y, mask: functional.kl_div(
        m.bias.log_softmax(0), x[mask].softmax(1), reduction="batchmean"
    ),
    "first": lambda m, x, y, mask: m(x)[mask][-1].sum() + m(x)[mask][:2].sum(),
    "rows": lambda m, x, y, mask: sum(row.sum() * i for i, row in enumerate(m(x)[mask])),
    "flip": lambda m, x, y, mask: (m(x)[mask].flip(0) * x[mask]).sum(),
    "pairs": lambda m, x, y, mask: (m(x)[mask] @ x[mask].T).square().mean(),
    "cat": lambda m, x, y, mask: (torch.cat([m(x)[mask], x[~mask]]) * x).sum(),
    "squeeze": lambda m, x, y, mask: m(x)[mask.nonzero().squeeze()].sum(0).square().sum(),
    "batch norm": lambda m, x, y, mask: (
        functional.batch_norm(m(x)[mask | (x[:, 0] > 0)], None, None, training=True).sin().sum()
    ),
    "returned": lambda m, x, y, mask: (m(x).sum(), [m(x)[mask], mask.nonzero()]),
    "other count": lambda m, x, y, mask: (m(x)[mask] * x[x[:, 0] == x[:, 0].max()]).sum(),
    "len": lambda m, x, y, mask: m(x)[mask].sum() / len(x[mask]),
    "list": lambda m, x, y, mask: m(x).sum() * sum(y[mask].tolist()),
    "runs": lambda m, x, y, mask: m(x).sum() * y.unique_consecutive(return_counts=True)[1].max(),
    **{f.__name__: f for f in (values_given, exact_after_padded, changed_in_place)},
    **{f.__name__: f for f in (listed_columns, block, one_row_for_all)},
}


@pytest.mark.parametrize("name", COUNTED)
def test_other_functions_read_the_count(name):
    Twins(nn.Linear(4, 4), COUNTED[name]).compare(batches([3, 1, 3]))


def test_the_extreme_of_no_rows_fails():
    twins = Twins(nn.Linear(4, 4), NOT_EMPTY["max"])
    twins.compare(batches([2]))
    with pytest.raises(gradatim.Error, match="chooses none"):
        twins.step(*next(batches([0])))


def test_a_mask_of_another_shape_is_refused():
    twins = Twins(nn.Linear(4, 4), lambda m, x, y, mask: m(x)[mask[1:]].sum())
    with pytest.raises(IndexError, match="shape of the mask"):
        twins.step(*next(batches([2])))


def test_masked_forms_are_exported():
    class Mean(nn.Module):
        def forward(self, x):
            return x[x > 0].mean()

    step = gradatim.export(Mean(), (torch.ones(4),))
    assert step(torch.tensor([1.0, -5, 3, 0]).numpy()) == 2
