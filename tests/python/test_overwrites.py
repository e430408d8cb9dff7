"""Eager mode's backward pass sees a write through `.data` to a tensor that it has saved."""

import copy
from functools import partial

import gradatim
import pytest
import torch
from eager import compiled
from test_step_custom_backward import sign
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from twins import Twins


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.norm = nn.Linear(4, 4), nn.Linear(4, 4), nn.LayerNorm(4)
        self.conv, self.gru = nn.Conv1d(3, 3, 2), nn.GRU(4, 4)
        self.batch_norm = nn.BatchNorm1d(3)
        self.register_buffer("codes", torch.randn(4, 4))
        self.register_buffer("h", torch.randn(1, 4))


def clamped_after_use(m, x):
    y = m.b(m.a(x))
    m.b.weight.data.clamp_(-0.1, 0.1)
    return y


def binary_while_used(m, x):
    real = m.b.weight.data.clone()
    m.b.weight.data.sign_()
    y = m.b(m.a(x))
    m.b.weight.data.copy_(real)
    return y


def rounded_activation(m, x):
    h = m.a(x).sigmoid()
    h.data.mul_(4).round_().div_(4)
    return m.b(h)


def moving_codebook(m, x):
    h = m.a(x)
    y = h @ m.codes
    m.codes.data[1:].lerp_(h.detach(), 0.5)
    return y


def moving_mask(m, x):
    mask = x > 0
    y = torch.where(mask, m.a(x), 1.0)
    mask.data.logical_not_()
    return y


def through_a_view(m, x):
    h = m.a(x)
    y = h.T[1:].sin()
    h.data[0] = 1
    return y


def all_weights(m, x):
    y = m.batch_norm(m.conv(m.norm(m.a(x))).T).sin()
    for parameter in m.parameters():
        parameter.data.clamp_(-0.2, 0.2)
    return y


def own_backward(m, x):
    h = m.a(x)
    y = sign(h)
    h.data.mul_(0.5)
    return m.b(y)


def in_a_cell(m, x):
    def cell(h, row):
        h = (m.a(row) + h).tanh()
        h.data.mul_(0.5)
        return h, h

    return gradatim.scan(cell, x[0], x)[1]


def after_a_scan(m, x):
    h, _ = gradatim.scan(lambda h, row: (m.b(h).tanh() + row, None), x[0], m.a(x))
    m.b.weight.data.mul_(0.5)
    return h


def carried_state(m, x):
    y, h = m.gru(x, m.h)
    m.h.data.copy_(h.detach())
    return y


def after_pure_calls(m, x):
    layer = gradatim.assume_pure(lambda h, weight: (h @ weight).tanh())
    y = layer(layer(x, m.a.weight), m.b.weight)
    m.b.weight.data.mul_(0.5)
    return y


def not_saved(m, x):
    m.b.weight.data.clamp_(-0.3, 0.3)
    h = m.a(x)
    h.data.sign_()
    m.a.weight.data.mul_(0.5)
    return m.b(h)


def nearest_code(m, x):
    h = m.a(x)
    nearest = torch.cdist(h, m.codes).argmin(1)
    y = h + (m.codes[nearest] - h).detach()
    m.codes.data.index_add_(0, nearest, h.detach(), alpha=0.1)
    return y


def adversarial_input(m, x):
    x = x.clone().requires_grad_()
    for _ in range(2):
        x.data.add_(torch.autograd.grad(m.a(m.norm(x)).sin().sum(), x)[0], alpha=0.1)
    return m.a(m.norm(x))


def in_a_cell_under_no_grad(m, x):
    @torch.enable_grad()
    def cell(h, _):
        h = h.clone().requires_grad_()
        energy = m.a(h).tanh()
        energy.data.mul_(0.5)
        return (h - torch.autograd.grad(energy.sum(), h)[0]).detach(), None

    with torch.no_grad():
        h, _ = gradatim.scan(cell, x[0], x)
    return m.b(h)


def before_use_in_a_checkpoint(m, x):
    def part(h):
        m.b.weight.data.clamp_(-0.3, 0.3)
        return m.b(h).tanh()

    return checkpoint(part, m.a(x), use_reentrant=False)


ANYWHERE = [
    *(clamped_after_use, binary_while_used, rounded_activation, moving_codebook, through_a_view),
    *(all_weights, own_backward, in_a_cell, after_a_scan, carried_state),
    *(after_pure_calls, not_saved, nearest_code, moving_mask),
]


def batches():
    return torch.randn(3, 3, 4, generator=torch.Generator().manual_seed(0)).unbind()


@pytest.mark.parametrize(
    "forward", [*ANYWHERE, adversarial_input, in_a_cell_under_no_grad, before_use_in_a_checkpoint]
)
def test_a_step_follows_eager_mode(forward):
    torch.manual_seed(0)
    twins = Twins(Model(), lambda m, x: forward(m, x).square().sum())
    twins.compare(batches())
    assert twins.step.captures == 1


@pytest.mark.parametrize("forward", ANYWHERE)
def test_the_backend_follows_eager_mode(forward):
    def outcome(function):
        torch.manual_seed(0)
        model = Model()
        function(model, batches()[0]).square().sum().backward()
        return model.state_dict(), [x.grad for x in model.parameters()]

    assert_close(outcome(compiled(forward)), outcome(forward), rtol=1e-4, atol=1e-5)


def test_a_loss_that_passes_the_logits_by_follows():
    def loss(m, x):
        value = functional.cross_entropy(m.b(m.a(x)), torch.arange(3))
        m.b.weight.data.mul_(0.5)
        return value

    torch.manual_seed(0)
    Twins(Model(), loss).compare(batches())


def lstm(h, w, *, both_ways=False):
    state = [h[: 1 + both_ways, None, i, None] for i in range(2)]
    weights = [w, w[:, :1]] * (1 + both_ways)
    return torch.lstm(h[:, None], state, weights, False, 1, 0.0, True, both_ways, False)[0]


LAYERS = {
    "products": lambda h, w: torch.einsum("ij,jk", h.mm(w), w) + torch.addmm(h, h, w),
    "vectors": lambda h, w: torch.outer(w.mv(h[0]), h[1]) * h[0].dot(h[2]),
    "contractions": lambda h, w: torch.tensordot(h, w, 1) + torch.linalg.matmul(h, w) + h.inner(w),
    "more vectors": lambda h, w: torch.addmv(h[0], w, h[1]) + torch.linalg.vecdot(h[2], w),
    "aliases": lambda h, w: h.multiply(w[0]).divide(w[1].exp()).true_divide(w[2].exp()),
    "spread": lambda h, w: h.std(0) + w.var(),
    "robust": lambda h, w: functional.huber_loss(h, w[1:]) + functional.smooth_l1_loss(h, w[:3]),
    "batches": lambda h, w: torch.baddbmm(h, h[None].bmm(w[None]), w[None]),
    "transposed": lambda h, w: functional.conv_transpose2d(h[None], w[None, None]),
    "cell": lambda h, w: torch.lstm_cell(h, [h[:, :1], h[:, 1:2]], w, w[:, :1])[0],
    "lstm": lstm,
    "softmax": lambda h, w: h.softmax(0) + h.log_softmax(1),
    "activations": lambda h, w: sum(f(h) for f in (nn.GELU(), nn.SiLU(), nn.ELU(), nn.Hardtanh())),
    "slopes": lambda h, w: functional.leaky_relu(h) + functional.prelu(h, w[0]),
    "loss": lambda h, w: functional.mse_loss(h, w[1:]) + h.norm(dim=1),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_ops_that_follow(name):
    def loss(m, x):
        h = m(x)
        y = LAYERS[name](h, m.weight).sin().sum()
        for saved in (h, m.weight):
            saved.data.mul_(0.7)
        return y

    torch.manual_seed(0)
    Twins(nn.Linear(4, 4), loss).compare(batches())


def test_a_scan_that_saves_nothing_overwritten_stays_a_loop():
    def cell(model, h, row):
        h = model(row) + h
        h.data.sign_()
        return h, h

    twins = Twins(nn.Linear(4, 4), lambda m, x: gradatim.scan(partial(cell, m), x[0], x)[1].sum())
    twins.compare(batches())
    assert "scan" in twins.step.ir("recorded")


def second_derivative(m, x):
    x = x.clone().requires_grad_()
    y = m.b(m.a(x).tanh())
    m.a.weight.data.mul_(0.5)
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0]


def after_a_derivative(m, x):
    x = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad((x * m.a.bias).sum(), x, create_graph=True)
    m.a.bias.data.mul_(0.5)
    return gradient


def into_a_norm(m, x):
    h = m.a(x)
    y = m.norm(h)
    h.data.mul_(1.5)
    return y


def into_attention(m, x):
    q = m.a(x)[None, None]
    y = functional.scaled_dot_product_attention(q, q, q)
    q.data.neg_()
    return y


def out_of_an_lstm(m, x):
    y = lstm(x, m.a.weight)
    y.data.mul_(0.5)
    return y


def into_a_bidirectional_lstm(m, x):
    h = m.a(x)
    y = lstm(h, m.b.weight, both_ways=True)
    h.data.mul_(0.5)
    return y


def after_a_checkpoint(m, x):
    y = checkpoint(lambda h: m.b(h).tanh(), m.a(x), use_reentrant=False)
    m.b.bias.data.add_(1)
    return y


def after_an_op_in_place(m, x):
    h = m.a(x).relu_()
    h.data.sub_(0.5)
    return h


@pytest.mark.parametrize(
    ("forward", "saver"),
    [
        (after_a_checkpoint, "a checkpoint"),
        (after_an_op_in_place, "relu_"),
        (into_a_norm, "layer_norm"),
        (into_attention, "attention"),
        (out_of_an_lstm, "lstm"),
        (into_a_bidirectional_lstm, "lstm"),
        (second_derivative, "linear"),
        (after_a_derivative, "mul"),
    ],
)
def test_what_cannot_follow_is_refused(forward, saver):
    model, x = Model(), batches()[0]
    before = copy.deepcopy(model.state_dict())
    message = rf"through \.data to a tensor that .*{saver}.* at .*test_overwrites\.py:\d+"
    with pytest.raises(gradatim.Error, match=message):
        Twins(model, lambda m, x: forward(m, x).sum()).step(x)
    if forward not in (second_derivative, after_a_derivative):
        torch._dynamo.reset()
        with pytest.raises(gradatim.Error, match=message):
            torch.compile(forward, backend="gradatim")(model, x)
    assert_close(model.state_dict(), before)


def test_an_op_that_follows_is_still_refused_a_write_that_it_cannot_follow():
    def loss(m, x, writes_input):
        h = m.a(x)
        y = m.norm(h)
        (h if writes_input else m.norm.weight).data.mul_(1.5)
        return y.sin().sum()

    torch.manual_seed(0)
    twins, x = Twins(Model(), loss), batches()[0]
    twins.compare([(x, False)])
    with pytest.raises(gradatim.Error, match="layer_norm"):
        twins.step(x, True)
