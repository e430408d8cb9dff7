"""The edges of the arithmetic, against eager PyTorch."""

import copy

import gradatim
import pytest
import torch
from torch import nn, optim
from torch.nn import functional
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(function):
    return torch.compile(function, backend="gradatim", fullgraph=True)


def assert_same_with_gradients(function, *inputs, **tolerances):
    def run(f):
        leaves = [x.clone().requires_grad_() for x in inputs]
        results = f(*leaves)
        return results, torch.autograd.grad(results, leaves, [torch.ones_like(y) for y in results])

    assert_close(run(compiled(function)), run(function), equal_nan=True, **tolerances)


def one_step(model, loss, x):
    """The step, after it has been compared with eager mode."""
    twin = copy.deepcopy(model)
    step = gradatim.training_step(
        model, optim.SGD(model.parameters(), lr=0.1), loss_fn=lambda x: loss(model, x)
    )
    step(x)
    loss(twin, x).backward()
    optim.SGD(twin.parameters(), lr=0.1).step()
    assert_close(model.state_dict(), twin.state_dict())
    return step


@pytest.mark.parametrize("shape", [(0, 3), (2, 3, 0)])
def test_an_empty_batch_leaves_batch_norm_finite(shape):
    def run(wrap):
        norm = nn.BatchNorm1d(3)
        wrap(norm)(torch.zeros(shape)).sum().backward()
        return norm.state_dict(), norm.weight.grad, norm.bias.grad

    assert_close(run(compiled), run(lambda norm: norm))


def test_long_products_are_nearly_exact():
    def products(x, y):
        return x[0] @ y[0], x @ y[0], x[0] @ y.T, x @ y.T

    x, y = torch.rand(2, 2, 3_000_001)
    exact = products(x.double(), y.double())
    assert_close(compiled(products)(x, y), exact, rtol=2e-7, atol=0, check_dtype=False)


@pytest.mark.parametrize(("queries", "keys"), [(5, 9), (9, 5), (1, 4), (4, 1)])
def test_causal_attention_lines_the_first_query_up_with_the_first_key(queries, keys):
    def attend(q, k, v):
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return [y.sin()]

    assert_same_with_gradients(
        attend, torch.randn(2, 4, queries, 8), *torch.randn(2, 2, 2, keys, 8)
    )


def test_causal_attention_of_unequal_lengths_builds_no_mask():
    def peak(queries, keys):
        def loss(model, x):
            y = model(x)
            q, k = y[:, :, :queries], y[:, :, :keys]
            return functional.scaled_dot_product_attention(q, k, k, is_causal=True).square().mean()

        return one_step(nn.Linear(4, 4), loss, torch.randn(1, 1, 2000, 4)).report().peak_bytes

    assert max(peak(1999, 2000), peak(2000, 1999)) < 2 * peak(2000, 2000)


def by_row(out, t, h):
    out[t] = h


def by_column(out, t, h):
    out.transpose(0, 1)[:, t] = h


def by_sum(out, t, h):
    out[t : t + 1] += h + out[t - 1]


def by_halves(out, t, h):
    out[t, :, :4], out[t, :, 4:] = h[:, 4:], h[:, :4]


def by_index(out, t, h):
    out[torch.tensor([t])] = h


def by_stride(out, t, h):
    out[t::23] = h


@pytest.mark.filterwarnings("ignore:a long loop")
@pytest.mark.parametrize("write", [by_row, by_column, by_sum, by_halves, by_index, by_stride])
def test_writes_in_a_loop_take_memory_linear_in_its_length(write):
    def loss(model, x):
        x = model(x)
        h, out = x[0], torch.zeros_like(x)
        for t in range(len(x)):
            h = (h + x[t]).tanh()
            write(out, t, h)
        return out.square().mean()

    x = torch.randn(40, 64, 8)
    assert one_step(nn.Linear(8, 8), loss, x).report().peak_bytes < 10 * x.nbytes


@pytest.mark.parametrize(
    ("first", "change"),
    [
        ({"momentum": 0.9}, {"dampening": 0.5}),
        ({"momentum": 0.9, "dampening": 0.5}, {"dampening": 0}),
        ({"dampening": 0.5}, {"momentum": 0.9}),
        ({"momentum": 0.9}, {"nesterov": True, "maximize": True, "weight_decay": 0.1}),
    ],
)
def test_sgd_follows_settings_that_change_between_steps(first, change):
    def train(compiles):
        model = nn.ParameterList([torch.ones(2)])
        optimizer = optim.SGD(model.parameters(), lr=0.1, **first)
        original = dict(optimizer.param_groups[0])

        def eager():
            optimizer.zero_grad()
            model[0].square().sum().backward()
            optimizer.step()

        step = gradatim.training_step(model, optimizer, loss_fn=lambda: model[0].square().sum())
        for settings in (original, change, change, original, change):
            optimizer.param_groups[0].update(settings)
            (step if compiles else eager)()
        return model[0]

    assert_close(train(True), train(False))


@pytest.mark.parametrize(
    "make",
    [
        lambda parameters: optim.AdamW(parameters, betas=(0.6, 0.6), amsgrad=True),
        lambda parameters: optim.SGD(parameters, momentum=0.6),
    ],
)
def test_moments_are_never_subnormal(make):
    model = nn.ParameterList([torch.ones(2)])
    optimizer = make(model.parameters())
    step = gradatim.training_step(model, optimizer, loss_fn=lambda g: (model[0] * g).sum())
    step(torch.tensor([1e-3, 1e-20]))
    for _ in range(200):
        step(torch.zeros(2))
        for moment in optimizer.state[model[0]].values():
            assert ((moment == 0) | (moment.abs() >= torch.finfo().tiny)).all()


def test_adam_with_no_eps_keeps_the_squares_of_tiny_gradients():
    model = nn.ParameterList([torch.zeros(1)])
    optimizer = optim.Adam(model.parameters(), lr=1, eps=0)
    gradatim.training_step(model, optimizer, loss_fn=lambda: (model[0] * 1e-18).sum())()
    assert_close(model[0].data, torch.tensor([-1.0]))


def test_functions_neither_overflow_nor_cancel_where_eager_mode_does_not():
    def cumprod(x):
        return torch.stack([1 / x.detach(), x, x]).cumprod(0)[2]

    cases = [
        (torch.sinh, [-89.3, -21, 0, 1e-6, 19, 89, 90]),
        (torch.cosh, [-89.3, -21, 0, 1e-6, 19, 89, 90]),
        (torch.acosh, [1.0000001, 1.1, 3, 1e9]),
        (functional.elu, [-30, -10, 0, 1]),
        (lambda x: x**-2, [1e-10, 0, 3]),
        (lambda x: x.std(), [1e30, -1e30]),
        (lambda x: x[None].norm(dim=0), [1e30, -1e-30]),
        (cumprod, [1e30, 1e-30]),
    ]
    inputs = [torch.tensor(values, dtype=torch.float32) for _, values in cases]
    assert_same_with_gradients(
        lambda *xs: [f(x) for (f, _), x in zip(cases, xs, strict=True)], *inputs, rtol=1e-5, atol=0
    )


def test_a_confident_logit_keeps_its_loss_and_gradient():
    x = torch.tensor(-20.0, requires_grad=True)
    loss = compiled(lambda x: functional.binary_cross_entropy_with_logits(x, x.new_zeros(())))(x)
    loss.backward()
    assert_close([loss, x.grad], [x.exp(), x.exp()], rtol=1e-6, atol=0)
