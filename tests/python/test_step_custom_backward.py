"""`torch.autograd.Function`, custom ops and tensor hooks, against eager mode."""

import warnings

import pytest
import torch
from gradatim import assume_pure, scan
from test_step_gradients import follows_eager, leaf, mlp, slope
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from twins import Twins


class Sign(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sign()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (ctx.saved_tensors[0].abs() < 0.5)


sign = Sign.apply


class Exp(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x, rate=0.5):
        return (x * rate).exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.rate = inputs[1]
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0] * ctx.rate, None


class Many(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, name, weight, bias, constant):
        ctx.set_materialize_grads(False)
        ctx.weight, ctx.needs = weight, ctx.needs_input_grad
        mask = (x > 0).float()
        ctx.mark_non_differentiable(mask)
        return x * weight + bias, name, mask, x.argmax(), x.cos(), weight

    @staticmethod
    def backward(ctx, first, name, mask, position, unused, same):
        assert (name, mask, position, unused) == (None,) * 4
        assert ctx.needs == (True, False, True, True, False)
        return first * ctx.weight, None, (first + same).double(), None, None


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 3


class Once(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(ctx, x):
        return x * 2

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    @once_differentiable
    def backward(ctx, gradient):
        return gradient * 5


class Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        x = leaf(ctx.saved_tensors[0])
        with torch.enable_grad():
            return torch.autograd.grad(x.tanh(), x, gradient)


class Reversal(torch.autograd.Function):
    rate = 1.0

    @staticmethod
    def forward(ctx, x, module):
        ctx.module = module
        return x

    @staticmethod
    def backward(ctx, gradient):
        return gradient * -Reversal.rate * ctx.module.rate, None


@torch.library.custom_op("gradatim_tests::mixed", mutates_args=())
def mixed(xs: list[Tensor], shift: float = 1.0, *, scale: float = 2.0) -> Tensor:
    return xs[0] * xs[1] * scale + shift


def keep_inputs(ctx, inputs, keyword_only_inputs, output):
    ctx.scale = keyword_only_inputs["scale"]
    ctx.save_for_backward(*inputs[0])


mixed.register_autograd(
    lambda ctx, g: ([g * ctx.saved_tensors[1], g * ctx.scale], None), setup_context=keep_inputs
)


def many(model, x):
    y, name, mask, position, _, same = Many.apply(
        model[0](x)[:, :2], "name", model[2].bias, model[0].bias[:2], x
    )
    assert (name, mask.requires_grad) == ("name", False)
    return (y * mask).sum() + same.square().sum(), position


def dirty(model, x):
    h = model(x)
    return (Doubled.apply(h).sin() + h).sum()


class Tracked(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        with torch.enable_grad():
            return x.sin()


def under_no_grad(model, x):
    h = model(x)
    with torch.no_grad():
        first, second = Tracked.apply(h), Doubled.apply(h.clone())
    return (h * first * second).sum()


def twice(model, x):
    x = leaf(x)
    return slope(Exp.apply(model(x)), x).square().sum()


def cast(model, x):
    with torch.autocast("cpu"):
        return Once.apply(model[0].bias.bfloat16()).sum()


def in_bodies(model, x):
    def block(x):
        return sign(model(x)) * x

    def cell(h, row):
        return Exp.apply(block(h + row)), None

    h = checkpoint(lambda x: Exp.apply(block(x)), x, use_reentrant=False)
    return scan(cell, x[0], assume_pure(sign)(h - 1))[0].sum()


def hooks(model, x):
    h = model[0](x)
    earlier = h.sin()
    h.register_hook(lambda g: g.clamp(-0.5, 0.5))
    h.register_hook(lambda g: g * x[0, 0])
    h.register_hook(torch.neg).remove()
    logits = functional.linear(earlier + h, model[2].weight)
    logits.register_hook(torch.sign)
    return functional.cross_entropy(logits, torch.zeros(3).long())


def hooks_in_bodies(model, x):
    def block(x):
        h = model(x)
        if h.requires_grad:
            h.register_hook(lambda g: g.clamp(-0.3, 0.3))
        return h

    h = checkpoint(block, x, use_reentrant=False)
    last, hs = scan(lambda h, row: (block(h + row),) * 2, x[0], h)
    return last.sum() + hs.square().sum()


@pytest.mark.parametrize(
    "loss",
    [
        lambda model, x: (sign(model(x)).mul_(2).unfold(0, 2, 1) * sign(model[2].bias)).sum(),
        lambda model, x: Recomputed.apply(model(x)).sum(),
        lambda model, x: mixed([model(x), model[2].bias], 0.5, scale=3).square().sum(),
        lambda model, x: torch.func.vmap(torch.func.grad(Exp.apply))(model(x)[0]).sum(),
        under_no_grad,
        *(many, dirty, twice, cast, in_bodies, hooks, hooks_in_bodies),
    ],
)
def test_a_backward_of_the_code_s_own(loss):
    follows_eager(loss)


def test_the_guards_follow_a_backward(monkeypatch):
    twins = Twins(mlp(), lambda model, x: Reversal.apply(model(x), model).square().sum())
    for outer, inner in [(1, 1), (1, 1), (2, 1), (2, 3), (0.5, 4)]:
        monkeypatch.setattr(Reversal, "rate", outer)
        twins.model.rate = twins.eager.rate = inner
        twins.compare([torch.randn(3, 2)])
    assert twins.step.captures == 4


def test_hooks_on_parameters_come_change_and_go():
    twins, limit = Twins(mlp(), lambda model, x: model(x).square().sum()), 0.1
    twins.compare([torch.randn(3, 2)])
    handles = [
        p.register_hook(lambda g: g.clamp(-limit, limit))
        for p in (*twins.model.parameters(), *twins.eager.parameters())
    ]
    twins.compare(torch.randn(2, 3, 2))
    limit = 0.01
    twins.compare(torch.randn(2, 3, 2))
    for handle in handles:
        handle.remove()
    twins.compare(torch.randn(2, 3, 2))
    assert twins.step.captures == 3


def test_a_hook_has_its_effects():
    def loss(model, x):
        h = model(x)
        h.register_hook(lambda g: model.log.append(g.norm()))
        h.register_hook(lambda g: model.total.add_(g) * 2)
        return h.square().sum()

    model = mlp()
    model.log = []
    model.register_buffer("total", torch.zeros(3, 2))
    twins = Twins(model, loss)
    twins.compare(torch.randn(2, 3, 2))
    assert len(model.log) == 2
    assert_close(model.log, twins.eager.log)


def in_a_cell(hook):
    def loss(model, x):
        def cell(h, row):
            h = model(h + row)
            h.register_hook(hook)
            return h, None

        return scan(cell, x[0], x)[0].sum()

    return loss


def overwritten(model, x):
    h = model(x)
    y = sign(h)
    h.add_(1)
    return y.sum()


def twice_once(model, x):
    x = leaf(x)
    return slope(Once.apply(model(x)).square(), x).sum()


def hook_on_a_copy(model, x):
    kept = []
    y = checkpoint(lambda x: (kept.append(model(x)), kept[0].sin())[1], x, use_reentrant=False)
    kept[0].register_hook(torch.neg)
    return y.sum()


LOG = []


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (in_a_cell(lambda g: LOG.append(1)), "changes"),
        (in_a_cell(lambda g: g + torch.randn_like(g)), "random numbers"),
        (in_a_cell(lambda g: g[0]), "changed the size"),
        (overwritten, "modified by an inplace operation"),
        (twice_once, "once_differentiable"),
        (hook_on_a_copy, "hook would miss"),
    ],
)
def test_a_backward_that_cannot_be_followed(loss, message):
    with pytest.raises(RuntimeError, match=message):
        Twins(mlp(), loss).step(torch.ones(3, 2))
    assert LOG == []


class Noisy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient + torch.rand_like(gradient).floor()


@pytest.mark.parametrize("function", [Exp, Noisy])
def test_the_backend_compiles_a_traced_function_or_leaves_it_alone(function):
    model, x = mlp(), torch.randn(3, 2)

    def loss(x):
        return checkpoint(
            lambda h: sign(h) * h, function.apply(model(x)), use_reentrant=False
        ).sum()

    torch.compiler.reset()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = torch.compile(loss, backend="gradatim")(x)
    assert any("PyTorch runs it" in str(one.message) for one in caught) == (function is Noisy)
    assert_close(*(torch.autograd.grad(y, [*model.parameters()]) for y in (found, loss(x))))
