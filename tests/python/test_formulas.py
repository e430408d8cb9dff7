"""Ops that are formulas of others, where OpInfo's samples do not reach."""

import math

import gradatim
import pytest
import torch
from eager import assert_as_eager, compiled, results_and_gradients
from torch import special
from torch.nn import functional

F64 = torch.float64


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def between(low, high):
    return torch.empty(500, dtype=F64).uniform_(low, high)


def magnitudes(low, high, *, signed=False):
    sizes = 10 ** between(low, high)
    return sizes * between(-1, 1).sign() if signed else sizes


def curves(dtype):
    """Each function with arguments from all of its domain that the dtype has."""
    most = math.log10(torch.finfo(dtype).max) - 0.3
    wide = torch.cat([magnitudes(-most, most, signed=True), between(-12, 12)])
    positive = torch.cat([magnitudes(-most / 6, most - 3), between(0, 12)])
    exponents = torch.cat([between(-most * 2.3, most * 2.3), magnitudes(-30, 1.5, signed=True)])
    unit = torch.cat([magnitudes(-30, 0, signed=True), 1 - magnitudes(-7, 0)])
    return [
        *((f, wide) for f in (torch.tan, torch.atan, torch.asinh, special.i0e)),
        *((f, unit) for f in (torch.asin, torch.acos, torch.atanh, torch.erfinv)),
        *((f, exponents) for f in (torch.sinh, torch.cosh, torch.i0, special.i1, special.i1e)),
        *((f, positive) for f in (torch.lgamma, special.erfcx)),
        (lambda x: x.polygamma(3), magnitudes(-5, 5)),
        (torch.acosh, 1 + positive),
        (torch.digamma, 2 + positive),
        (torch.erfc, between(-6, math.sqrt(most * 2))),
        (special.log_ndtr, torch.cat([-magnitudes(-3, most / 2), between(0, 3)])),
        (special.ndtri, torch.cat([magnitudes(1 - most, 0), between(0, 1)])),
        (lambda x: torch.hypot(x, x.flip(0)), wide),
        (lambda x: torch.hypot(x, x * 0.75), wide),
    ]


@pytest.mark.parametrize(("dtype", "ulps"), [(torch.float32, 4), (F64, 16)])
def test_functions_are_accurate(dtype, ulps):
    functions, xs = zip(*curves(dtype), strict=True)
    xs = [x.to(dtype) for x in xs]
    results = compiled(lambda *xs: [f(x) for f, x in zip(functions, xs, strict=True)])(*xs)
    for function, x, result in zip(functions, xs, results, strict=True):
        expected, limits = function(x.double()), torch.finfo(dtype)
        errors = (result - expected).abs() / (expected.abs() * limits.eps + limits.tiny)
        assert errors.max() < ulps, function


def test_functions_agree_at_poles_and_infinities():
    functions = [torch.lgamma, torch.digamma, torch.erfc, torch.erfinv, torch.asin, torch.acos]
    functions += [torch.sinh, torch.cosh, torch.asinh, torch.signbit]
    functions += [special.ndtri, special.log_ndtr, special.erfcx, special.i0e, special.i1e]
    x = torch.tensor([-math.inf, -2.3, -2, -1, -0.6, -0.0, 0, 0.5, 1, 2, math.inf, math.nan])
    assert_as_eager(lambda x: [function(x) for function in functions], x)


def test_second_derivatives_of_ops_with_their_own_gradients():
    model = torch.nn.Linear(3, 4).double()
    x = torch.randn(5, 3, dtype=F64)

    def penalty(x):
        x = x.detach().requires_grad_()
        p = model(x).sigmoid()
        terms = torch.xlogy(p, p.flip(1)) + special.xlog1py(p, p) + special.entr(p) + p.logit()
        total = (terms + p.digamma()).sum() + functional.binary_cross_entropy(p, p.flip(0))
        return torch.autograd.grad(total, x, create_graph=True)[0].square().sum()

    (expected,) = torch.autograd.grad(penalty(x), model.weight)
    before = model.weight.detach().clone()
    gradatim.training_step(model, torch.optim.SGD(model.parameters(), 1), loss_fn=penalty)(x)
    torch.testing.assert_close(before - model.weight.detach(), expected)


def test_searches_of_long_tables():
    def searches(table, x):
        found = [torch.searchsorted(table, x, side=side) for side in ("left", "right")]
        among = torch.cat([table, torch.tensor([math.nan] * 700)])
        return found, torch.searchsorted(table, 2.5), torch.isin(x, among), torch.isin(x, table[:3])

    x = torch.cat([torch.arange(-1, 502.0), torch.tensor([math.nan, math.inf])])
    assert_as_eager(searches, torch.randint(500, (1000,)).sort().values.float(), x)


def test_histc_puts_borders_where_eager_does():
    def counts(x):
        experts = [torch.histc(x, count, 0, count - 1) for count in (1, 7, 60, 128, 160)]
        return experts, torch.histc(x / 10, 30, 0.1, 3.1), torch.histc(x, 13), torch.histc(x * 0, 4)

    assert_as_eager(counts, torch.arange(200.0))


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, math.inf])
def test_distances_between_equal_rows_and_with_ties(p):
    x = torch.tensor([[0, 1, 2], [0, 1, 2], [1, 0, 2], [3, 3, 0.0]], requires_grad=p != 0)
    assert_as_eager(lambda x: (torch.cdist(x, x[:3], p), functional.pdist(x, p)), x)


def test_distances_between_many_rows():
    assert_as_eager(torch.cdist, leaf(2, 30, 4), leaf(5, 4), rtol=1e-4, atol=1e-4)


def test_running_reductions_of_extreme_values():
    x = torch.tensor([[-math.inf, -200, -200, 0, 300, 299], [1, 0, 0, 2, 2, -3]])
    assert_as_eager(lambda x: (x.logcumsumexp(1), x.cummax(1), x.cummin(1)), x)
    finite = x.nan_to_num(neginf=1).requires_grad_()
    assert_as_eager(lambda x: (x.logcumsumexp(1), x.cummax(1)), finite, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("include_self", [False, True])
def test_messages_of_a_graph_with_ties_and_zeros(include_self):
    def aggregate(x, messages, targets):
        index = targets[:, None].expand_as(messages)
        return [
            x.scatter_reduce(0, index, messages, how, include_self=include_self)
            for how in ("sum", "mean", "prod", "amax", "amin")
        ]

    x, messages = (torch.randint(-1, 3, (n, 3)).float().requires_grad_() for n in (9, 21))
    assert_as_eager(aggregate, x, messages, torch.randint(8, (21,)))


def test_masked_scatter_of_rows_and_of_elements():
    def scatters(x, mask, source):
        masks = [mask[..., None].expand_as(x), mask[0, :, None], x > 1, (mask & False)[..., None]]
        return [x.masked_scatter(chosen, source) for chosen in masks]

    mask = torch.tensor([[True, False, True], [False, True, False]])
    assert_as_eager(scatters, leaf(2, 3, 5), mask, leaf(23))


def test_lookups():
    def look_up(weight, index, repeats):
        bags = [
            functional.embedding_bag(index, weight, repeats.cumsum(0) - 2, mode=mode, padding_idx=1)
            for mode in ("sum", "mean", "max")
        ]
        by_frequency = functional.embedding(index, weight, scale_grad_by_freq=True)
        repeated = weight.repeat_interleave(repeats, 0, output_size=6)
        return bags, by_frequency, repeated, functional.one_hot(index, 5)

    assert_as_eager(
        look_up, leaf(4, 3), torch.tensor([3, 3, 1, 0, 2, 1]), torch.tensor([2, 0, 3, 1])
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.masked_scatter(x > 0, x[:2]), "fewer values"),
        (lambda x: functional.one_hot(x.long(), 3), "out of range"),
        (lambda x: x.repeat_interleave(x.long(), output_size=9), "add up to output_size"),
        (lambda x: torch.multinomial(1 - x, 2), "not negative"),
        (lambda x: torch.histc(1 / (x - 1)), "must be finite"),
    ],
)
def test_bad_values_are_errors(function, message):
    with pytest.raises(gradatim.Error, match=message):
        results_and_gradients(compiled(function), [torch.tensor([1.0, 2, 3])])


def test_a_length_that_depends_on_values_follows_them():
    model = torch.nn.Linear(1, 1)

    def counts(x):
        return [x.bincount(minlength=4), x.bincount(x / 2), functional.one_hot(x)]

    def loss(x):
        return model.weight.sum(), counts(x)

    step = gradatim.training_step(model, torch.optim.SGD(model.parameters(), 0.1), loss_fn=loss)
    for values in ([0, 2, 2], [2, 1, 0], [5, 0, 5]):
        x = torch.tensor(values)
        torch.testing.assert_close(step(x)[1], counts(x))
    assert step.captures == 2
