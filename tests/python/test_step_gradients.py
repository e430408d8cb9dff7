"""Gradients that a step's own code takes, against the same training in eager mode."""

from functools import partial

import gradatim
import pytest
import torch
from gradatim import PureModule, assume_pure, scan
from torch import func, nn
from torch.autograd import functional, grad
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from twins import Twins


def mlp(activation=nn.Tanh):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 4), activation(), nn.Linear(4, 2))


def follows_eager(loss, model=None, shape=(3, 2)):
    """The weight decay shows whether a parameter got a gradient of zero, or none."""
    twins = Twins(model or mlp(), loss, weight_decay=0.5)
    twins.compare([torch.randn(shape) for _ in range(2)])
    assert twins.step.captures == 1


def slope(y, x):
    return grad(y, x, torch.ones_like(y), create_graph=True)[0]


def leaf(x):
    return x.detach().requires_grad_()


def third_order(model, x):
    x = leaf(x)
    return slope(slope(slope(model(x), x), x), x).square().sum()


def columns(model, x):
    a, b = x[:, :1], x[:, 1:]
    a.requires_grad = b.requires_grad = True
    u = model(torch.cat([a, b], 1))
    du_a, du_b = grad([u[:, 0], u.sum()], [a, b], [x[:, 0], None], create_graph=True)
    return (du_a * slope(du_b, b)).sum()


def made_as_leaves(model, x):
    a = torch.linspace(0, 1, 2, requires_grad=True)
    b = torch.autograd.Variable(x, requires_grad=True)
    c = torch.tensor(0.5, requires_grad=True)
    return sum(slope(model(a * b + c), one).square().sum() for one in (a, b, c))


def with_no_graph(model, x):
    x = leaf(x)
    (direction,) = grad(model(x).square().sum(), x)
    return model(x + direction.sign() * 0.1).sum(), [direction.requires_grad, x.is_leaf]


def unused(model, x):
    x, other = leaf(x), leaf(x)
    y = model(x).sum()
    assert grad(y, other, allow_unused=True, retain_graph=True) == (None,)
    first, zeros = grad(y, [x, other], create_graph=True, materialize_grads=True)
    return first.square().sum(), zeros


def intermediates(model, x):
    """Copies and views of a tensor have gradients of their own."""
    h = model[0](x)
    copy, view = h.clone(), h.view_as(h)
    h.mul_(2)
    y = (h.sin() + copy.cos() + view.square()).sum()
    found = grad(y, [h, copy, view, model[0].weight], create_graph=True)
    return sum(g.square().sum() for g in found), found


def late_leaf(model, x):
    x = x.clone()
    earlier = model(x)
    x.requires_grad_()
    return slope(earlier * model(x), x).sum()


def descent_under_no_grad(model, x):
    x = leaf(x).clone()
    with torch.no_grad():
        x = leaf(x)
        for _ in range(2):
            with torch.enable_grad():
                energy = model(x).square().sum()
            x -= 0.5 * grad(energy, x)[0]
    return model(x.requires_grad_(False)).sum()


def batched(model, x):
    x = leaf(x)
    rows = torch.eye(6).view(6, 3, 2)
    return grad(model(x), x, rows, create_graph=True, is_grads_batched=True)[0].square().sum()


def functionals(model, x):
    def total(x):
        return model(x).square().sum()

    parts = [
        functional.vjp(model, x, x, create_graph=True)[1],
        functional.jvp(model, x, x, create_graph=True)[1],
        functional.jacobian(model, x[0], create_graph=True),
        functional.jacobian(model, x[0], create_graph=True, vectorize=True),
        functional.hessian(total, x[0], create_graph=True),
    ]
    return sum(part.square().sum() for part in parts), parts


def given_derivatives(model, x):
    x = leaf(x)
    p = model(x).sigmoid()
    y = F.binary_cross_entropy(p, torch.full_like(p, 0.25)) + (p.xlogy(p) + p.logit()).sum()
    return slope(y, x).square().sum()


def through_a_checkpoint(model, x):
    x = leaf(x)
    inside = checkpoint(lambda x: slope(model(x), x), x, use_reentrant=False)
    return (inside * slope(checkpoint(model, x, use_reentrant=False), x)).sum()


def in_a_pure_function(model, x):
    derivative = assume_pure(lambda h: slope(h.sin(), h))
    x = leaf(x)
    return slope(derivative(PureModule(model)(x)), x).sum()


def in_and_through_a_scan(model, x):
    def cell(h, row):
        h = h if h.requires_grad else leaf(h)
        return h + row * slope(model(h).square(), h), h

    x = leaf(x)
    last, hs = scan(cell, torch.ones(2), x)
    return hs.sum() + slope(last, x).square().sum()


def transforms(model, x):
    def u(point):
        return model(point)[0]

    parts = [
        *func.grad_and_value(u)(x[0]),
        func.vjp(model, x)[1](x)[0],
        func.vmap(func.grad(u))(x),
        func.vmap(func.jacrev(model))(x),
        func.vmap(func.hessian(u))(x),
        func.jacfwd(model)(x[0]),
        func.jvp(lambda x: func.jvp(model, (x,), (x,))[1], (x,), (x,))[1],
    ]
    return sum(part.square().sum() for part in parts), parts


def transformed_bodies(model, x):
    def total(x):
        pure = PureModule(model)
        return scan(lambda h, row: (pure(h + row), h), x[0], x)[0].sum()

    return func.grad(total)(x).square().sum()


@pytest.mark.parametrize(
    "loss",
    [
        made_as_leaves,
        *(third_order, columns, with_no_graph, unused, intermediates, late_leaf, batched),
        *(descent_under_no_grad, functionals, given_derivatives, through_a_checkpoint),
        *(in_a_pure_function, in_and_through_a_scan, transforms, transformed_bodies),
    ],
)
def test_gradients_follow_eager_mode(loss):
    follows_eager(loss)


@pytest.mark.parametrize(
    "constant",
    [
        torch.round,
        torch.sign,
        lambda w: torch.eye(3) * w[0, 0].sign(),
        lambda w: w.clone().sgn_(),
        lambda w: torch.ones(3, 3).copysign(w),
        lambda w: w.clone().fill_(2),
        lambda w: w.clone().zero_(),
        lambda w: w.clone().uniform_(1, 1),
        lambda w: torch.bernoulli(w.sigmoid() * 0 + 1),
        lambda w: torch.linalg.matrix_power(w, 0),
        lambda w: torch.cdist(w, w + 1, p=0),
        lambda w: torch.cat([torch.ones(3, 3), w[:0]]),
        lambda w: torch.eye(3) + w.repeat(0, 1).sum(),
        lambda w: gradatim.scan(lambda h, row: (h, row.sign()), w[0].detach(), w)[1],
    ],
)
def test_a_gradient_of_zero_still_decays_its_weight(constant):
    def loss(model, x):
        return (x @ constant(model.weight) + model.bias).square().sum()

    Twins(nn.Linear(3, 3), loss, weight_decay=1.0).compare([torch.ones(2, 3)] * 2)


def test_the_second_derivative_of_relu_is_zero_and_not_unused():
    def loss(model, x):
        x = leaf(x)
        first = slope(model(x), x)
        return first.square().sum(), slope(first, x)

    follows_eager(loss, mlp(nn.ReLU))


def penalty(model, x):
    x = leaf(x)
    return (slope(model(x), x).flatten(1).norm(dim=1) - 1).square().mean()


def maml(model, x):
    def inner(weights, x):
        return func.functional_call(model, weights, x).square().mean()

    weights = dict(model.named_parameters())
    steps = func.grad(inner)(weights, x)
    return inner({name: w - 0.5 * steps[name] for name, w in weights.items()}, x.flip(-1))


@pytest.mark.parametrize("loss", [penalty, maml])
def test_second_derivatives_of_convolutions_pools_and_norms(loss):
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.LeakyReLU(0.2), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 2, 2, 2), nn.BatchNorm2d(2, track_running_stats=False), nn.AvgPool2d(2, 1)),
        *(nn.Flatten(), nn.LayerNorm(8), nn.Linear(8, 3), nn.RMSNorm(3), nn.Linear(3, 1)),
    )
    follows_eager(loss, model, (2, 1, 12, 12))


def test_second_derivatives_of_attention():
    torch.manual_seed(0)
    # PyTorch's other kernels have none.
    with sdpa_kernel(SDPBackend.MATH):
        layer = nn.TransformerEncoderLayer(4, 2, 4, 0, batch_first=True, norm_first=True)
        follows_eager(penalty, layer, (2, 3, 4))


def test_fake_quantization_passes_gradients_that_are_in_range():
    def loss(model, x):
        h, scales, zeros = model(x), torch.tensor([0.1, 0.2]), torch.tensor([0, 1]).int()
        whole = torch.fake_quantize_per_tensor_affine(h, 0.1, 1, -2, 3)
        return (
            (whole + torch.fake_quantize_per_channel_affine(h, scales, zeros, 1, -2, 2)) * x
        ).sum()

    follows_eager(loss)


def test_a_leaf_argument_collects_its_gradient(tmp_path):
    def loss(model, x):
        return slope(model(x), x).square().sum()

    twins = Twins(mlp(), loss)
    ours, theirs = (leaf(torch.ones(3, 2).cumsum(0)) for _ in range(2))
    for _ in range(2):
        twins.step(ours)
        twins.optimizer.zero_grad()
        loss(twins.eager, theirs).backward()
        twins.optimizer.step()
        assert_close(ours.grad, theirs.grad)
    twins.step.save(tmp_path / "step.gstep")
    saved = gradatim.load(tmp_path / "step.gstep")
    assert_close(torch.from_numpy(saved(ours.detach().numpy())), loss(twins.eager, theirs))


def test_arguments_whose_gradient_would_be_lost():
    model, shared, trained = mlp(), leaf(torch.ones(2)), leaf(torch.ones(2))
    optimizer = torch.optim.SGD([*model.parameters(), trained], 0.1)
    step = gradatim.training_step(
        model, optimizer, loss_fn=lambda a, b: model(a * b * shared).sum()
    )
    x, hooked = leaf(shared), leaf(shared)
    hooked.register_hook(torch.neg)
    step(x, leaf(x))
    for other, fault in [
        (x * 2, "beyond the step"),
        (hooked, "has a backward hook"),
        *((known, "another name") for known in (x, shared, trained)),
    ]:
        with pytest.raises(gradatim.Error, match=fault):
            step(x, other)


def test_an_export_computes_gradients():
    class Forces(nn.Sequential):
        def forward(self, x):
            return grad(super().forward(x.requires_grad_()).sum(), x)[0]

    model, x = Forces(*mlp()), torch.randn(3, 2)
    exported = gradatim.export(model, x)
    assert_close(torch.from_numpy(exported(x.numpy())), model(x.clone()))


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (lambda h, x: grad(h.sum(), x), "does not require grad"),
        (lambda h, x: grad(x.sum(), h), "element 0 of tensors does not require grad"),
        (lambda h, x: grad(h.sum(), leaf(x)), "not have been used in the graph"),
        (lambda h, x: grad(h, h), "only for scalar outputs"),
        (lambda h, x: grad(h, h, x[0]), "Mismatch in shape"),
        (lambda h, x: h.requires_grad_(False), "flags of leaf variables"),
        (lambda h, x: x.long().requires_grad_(), "floating point"),
    ],
)
def test_the_errors_of_eager_mode(faulty, message):
    twins = Twins(mlp(), lambda model, x: faulty(model(x), x))
    for call in (twins.step, partial(twins.loss, twins.eager)):
        with pytest.raises(RuntimeError, match=message):
            call(torch.ones(3, 2))


def leapfrog(model, x):
    def cell(carry, _):
        q, p = carry
        q = q + slope(model(q * p), q)
        return (q, p + q), None

    return scan(cell, (leaf(x), leaf(x)), length=3)[0][0].sum()


def weight_in_a_cell(model, x):
    return scan(lambda h, _: (h + slope(model(h), model[2].bias), None), x, length=2)[0]


def fused_logits(model, x):
    logits = F.linear(x, model[0].weight)
    return slope(F.cross_entropy(logits, torch.zeros(3).long()), logits).sum()


def dual_numbers(model, x):
    with torch.autograd.forward_ad.dual_level():
        return model(torch.autograd.forward_ad.make_dual(x, x)).sum()


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (leapfrog, "clone"),
        (weight_in_a_cell, "from outside"),
        (fused_logits, "cross_entropy"),
        (dual_numbers, "torch.func.jvp"),
        (lambda model, x: model(x).grad_fn.register_hook(print), "grad_fn.register_hook"),
    ],
)
def test_gradients_that_could_not_be_right(loss, message):
    with pytest.raises(gradatim.Error, match=message):
        Twins(mlp(), loss).step(torch.ones(3, 2))


def test_only_a_tensor_with_a_history_has_a_grad_fn():
    def loss(model, x):
        y = model(x)
        return y.sum(), [one.grad_fn is None for one in (x, leaf(x), y, y.detach())]

    Twins(mlp(), loss).compare([torch.ones(3, 2)])


@pytest.mark.parametrize(
    "options",
    [{}, {"is_causal": True, "scale": 0.3}, {"attn_mask": torch.ones(3, 5).tril(-1).log()}],
)
def test_flash_attention_gives_its_log_sum_exp(options):
    def loss(model, q, k):
        attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        output, total = attention(model(q), k, k.sin(), **options)
        return (output * total[..., None]).sum(), total

    Twins(nn.Linear(4, 4), loss).compare([(torch.randn(2, 2, 3, 4), torch.randn(2, 2, 5, 4))])
