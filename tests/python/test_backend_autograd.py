"""To autograd, a function that the backend compiled is as it would be in eager mode."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gradatim
import numpy as np
import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

left_to_pytorch = pytest.mark.filterwarnings("ignore:Gradatim cannot compile")


def strictly(function):
    return torch.compile(function, backend="gradatim", options={"strict": True}, fullgraph=True)


def leniently(function):
    return torch.compile(function, backend="gradatim")


def assert_as_eager(program, way=strictly):
    """`program` takes what to compile its functions with."""
    torch._dynamo.reset()
    outcomes = []
    for wrap in (way, lambda function: function):
        torch.manual_seed(0)
        outcomes.append(program(wrap))
    assert_close(*outcomes, rtol=1e-4, atol=1e-5)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def gradients_of(model):
    return [p.grad for p in model.parameters()]


def test_a_metric_that_is_only_logged_makes_no_nan():
    def program(wrap):
        model, illegal = nn.Linear(4, 3), torch.tensor([False, False, True])

        def forward(x):
            logits = model(x).masked_fill(illegal, -1e9)
            loss = functional.cross_entropy(logits, torch.zeros(6, dtype=torch.long))
            return loss, torch.special.entr(logits.softmax(-1)).sum()

        wrap(forward)(torch.randn(6, 4))[0].backward()
        return gradients_of(model)

    assert_as_eager(program)


def two_heads(x, a, b):
    h = x.tanh()
    return h @ a, (h @ b * 0).sqrt()


def in_checkpoint(x, a, b):
    return checkpoint(two_heads, x, a, b, use_reentrant=False)


def in_ys(x, a, b):
    return gradatim.scan(lambda h, x: ((h @ a + x).tanh(), (h @ b * 0).sqrt()), x[0], x)


def in_carry(x, a, b):
    """Only the last carry has an infinite slope."""
    xs = x.square() * torch.tensor([1.0, 1, 1, 0])[:, None]
    carry, ys = gradatim.scan(lambda h, x: ((h * x).sqrt(), h @ a), x[0].exp(), xs)
    return ys, carry @ b


def in_layers(x, a, b):
    image, heads = x.view(1, 1, 4, 4), (x @ b).view(1, 1, 4, 4)
    attended = functional.scaled_dot_product_attention(heads, heads, image)
    rest = functional.conv2d(attended, b.view(1, 1, 4, 4)) + functional.layer_norm(x, [4], b[0])
    return functional.conv2d(image, a.view(1, 1, 4, 4)), (rest * 0).sqrt()


@pytest.mark.parametrize("function", [two_heads, in_checkpoint, in_ys, in_carry, in_layers])
def test_an_unused_result_gives_none(function):
    def program(wrap):
        leaves = [leaf(4, 4) for _ in range(3)]
        used, _ = wrap(function)(*leaves)
        found = torch.autograd.grad(used.sin().sum(), leaves, allow_unused=True)
        assert found[2] is None
        return found

    assert_as_eager(program)


class Root(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sqrt()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (2 * ctx.saved_tensors[0].sqrt())


def test_autograd_does_not_visit_what_only_an_unused_result_depends_on():
    def program(wrap):
        x, w, zero, calls = leaf(3), leaf(3), torch.zeros(3, requires_grad=True), []
        w.register_hook(calls.append)
        root = Root.apply(zero)
        loss, _ = wrap(lambda: (x.sin().sum(), x * w * root))()
        loss.backward()
        assert (calls, zero.grad, w.grad) == ([], None, None)
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()
        return x.grad, torch.autograd.grad(root.sum(), zero)

    assert_as_eager(program)


def test_results_that_are_used_together_share_one_backward_pass():
    x, a, b = leaves = [leaf(3, 3) for _ in range(3)]

    def function():
        return (x @ a).sin(), (x @ b).cos()

    packed, unpacked = [], []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: packed.append(weakref.ref(copy := x.detach())) or copy,
        lambda x: unpacked.append(None) or x,
    ):
        y, z = strictly(function)()
    found = torch.autograd.grad((y.exp().exp() + z).sum(), leaves)
    assert len(unpacked) == len(packed)
    assert all(saved() is None for saved in packed)
    y, z = function()
    assert_close(found, torch.autograd.grad((y.exp().exp() + z).sum(), leaves))


def test_each_set_of_results_from_one_forward_pass():
    def program(wrap):
        x, a, b = leaves = [leaf(3, 3) for _ in range(3)]
        ys = wrap(lambda: ((x @ a).sin(), (x @ a @ b).cos(), b.exp()))()
        return [
            torch.autograd.grad(
                sum(ys[i].sum() for i in used), leaves, allow_unused=True, retain_graph=True
            )
            for used in ([0], [1], [2], [0, 2], [0, 1, 2])
        ]

    assert_as_eager(program)


@pytest.mark.parametrize("around", [partial, partial(partial, checkpoint, use_reentrant=False)])
def test_a_gradient_for_one_result_through_another(around):
    def program(wrap):
        w = leaf(3, 3)

        def forward(x):
            features = (x @ w).tanh()
            return features, (features @ w).square().sum()

        call = around(forward)
        features, loss = wrap(lambda x: call(x))(torch.randn(2, 3))
        features.retain_grad()
        features.register_hook(lambda gradient: -gradient)
        loss.backward()
        return features.grad, w.grad

    assert_as_eager(program)


@pytest.mark.parametrize("through_numpy", [False, True])
@pytest.mark.parametrize(
    "forward",
    [
        lambda w, x: (w @ x.clone().detach()).logsumexp(1),
        lambda w, x: functional.linear(x / 255, w).square(),
        lambda w, x: (w + x).sin(),
        lambda w, x: (w[0] + x[1]).sin(),
        lambda w, x: w.masked_fill(x > 0, 0),
        lambda w, x: gradatim.scan(lambda h, x: ((h @ w + x).sin(), h), w[0], x)[1],
    ],
)
def test_an_input_that_eager_mode_does_not_save_may_change(forward, through_numpy):
    def program(wrap):
        w, array = leaf(4, 4), np.linspace(-99, 99, 16, dtype=np.float32).reshape(4, 4)
        x = torch.from_numpy(array)
        loss = wrap(forward)(w, x).sum()
        (array if through_numpy else x)[:] = 1
        return torch.autograd.grad(loss, w)

    assert_as_eager(program)


def test_an_input_that_eager_mode_saves_may_not_change():
    w, x, z = leaf(2, 3), torch.randn(3, 2), torch.randn(2, 3)
    first, second = strictly(lambda x: ((w * x).sum(), (w * z).sum()))(x.t())
    x += 1
    for loss in (first, first + second):
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            loss.backward(retain_graph=True)
    assert_close(torch.autograd.grad(second, w), (z,))


def test_it_saves_no_more_than_eager_mode():
    model = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 16))
    weights = {p.data_ptr() for p in model.parameters()}

    def saved_by(function):
        sizes, x = {}, torch.randn(64, 16)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: sizes.update({x.data_ptr(): x.nbytes}) or x.detach(), lambda x: x
        ):
            y = function(x)
        gone = weakref.ref(x)
        del x
        gc.collect()
        assert gone() is None
        assert y.requires_grad
        return sum(size for place, size in sizes.items() if place not in weights)

    def forward(x):
        return model(x / 255)

    assert saved_by(strictly(forward)) < saved_by(forward)


def test_hooks_may_change_what_is_saved():
    def program(wrap):
        x, w = leaf(3, 4), leaf(4, 4)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: x.double().t().contiguous(), lambda x: x.float().t()
        ):
            y, _ = wrap(lambda: ((x @ w).sin() @ w, x.exp()))()
        return torch.autograd.grad(y.sum(), [x, w])

    assert_as_eager(program)


def test_a_gradient_penalty():
    def program(wrap):
        critic = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 1))
        x = leaf(6, 3)
        (slope,) = torch.autograd.grad(wrap(critic)(x).square().sum(), x, create_graph=True)
        slope.square().sum().backward()
        return x.grad, gradients_of(critic), critic.state_dict()

    assert_as_eager(program)


def test_higher_and_batched_gradients():
    def program(wrap):
        x = leaf(3)
        function = wrap(lambda a, b: ((y := (a * b).sin())[:2], y[1:]))
        jacobian = torch.autograd.functional.jacobian(
            lambda x: function(x, x * 2), x, vectorize=True
        )
        y = function(x, x * 2)[0]
        for _ in range(3):
            (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return jacobian, y

    assert_as_eager(program)


def test_a_second_derivative_that_cannot_be_repeated_is_an_error():
    w, x = leaf(8), torch.ones(8)
    with pytest.raises(gradatim.Error, match="draws random numbers"):
        torch.autograd.grad(strictly(lambda: functional.dropout(w).sum())(), w, create_graph=True)
    loss = strictly(lambda: (w + x).sin().sum())()
    x.numpy()[:] = 2
    with pytest.raises(gradatim.Error, match="has changed"):
        torch.autograd.grad(loss, w, create_graph=True)


@left_to_pytorch
@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_tangent_passes_through(is_frozen):
    def program(wrap):
        model = wrap(nn.Sequential(nn.Linear(4, 4), nn.Tanh()).requires_grad_(not is_frozen))
        x = torch.randn(2, 4)
        plain = model(x)
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, torch.ones_like(x))
            return plain, forward_ad.unpack_dual(model(dual) + dual).tangent

    assert_as_eager(program, leniently)


TRANSFORMS = {
    "grad": func.grad,
    "vmap": func.vmap,
    "jvp": lambda f: lambda x: func.jvp(f, (x,), (x,))[1],
    "jacrev": func.jacrev,
    "hessian": func.hessian,
}


@left_to_pytorch
@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_torch_func(name, is_inside):
    def program(wrap):
        model, transform = nn.Linear(2, 3), TRANSFORMS[name]

        def loss(x):
            return model(x).tanh().sum()

        function = wrap(transform(loss)) if is_inside else transform(wrap(loss))
        for _ in range(2):
            function(torch.randn(3, 2)).square().sum().backward()
        return gradients_of(model)

    assert_as_eager(program, leniently)


def test_functional_call():
    def program(wrap):
        model, weights = nn.Linear(2, 3), {"weight": leaf(3, 2), "bias": leaf(3)}
        inside = wrap(lambda x: func.functional_call(model, weights, x))(torch.randn(4, 2))
        inside.square().sum().backward()
        return [x.grad for x in weights.values()], gradients_of(model)

    assert_as_eager(program)


def settings():
    return (
        torch.is_grad_enabled(),
        torch._C._is_fwd_grad_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.is_inference_mode_enabled(),
        torch._C._functorch.get_dynamic_layer_stack_depth(),
        torch._C._autograd._saved_tensors_hooks_is_enabled(),
        torch._C._len_torch_dispatch_stack(),
        torch._C._len_torch_function_stack(),
        torch.backends.cuda.flash_sdp_enabled(),
    )


def fails_in_modes(x, i):
    kernel = nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH)
    with torch.autocast("cpu"), kernel, torch.inference_mode():
        return x[i]


def fails_in_a_body(x, i):
    def block(x):
        with torch.autocast("cpu"), torch.no_grad():
            return torch.linalg.svdvals(x.diag())[i]

    return checkpoint(block, x, use_reentrant=False)


def fails_in_transforms(x, i):
    return func.jvp(func.grad(lambda x: x[i].sum()), (x,), (x,))


@left_to_pytorch
@pytest.mark.parametrize("function", [fails_in_modes, fails_in_a_body, fails_in_transforms])
def test_a_failure_leaves_no_setting_changed(function):
    def attempt():
        before = settings()
        with pytest.raises((IndexError, RuntimeError), match="out of"):
            leniently(function)(leaf(2), torch.tensor([5]))
        with forward_ad.dual_level():
            assert settings() == before

    with ThreadPoolExecutor(1) as thread:
        thread.submit(attempt).result()


def test_other_backends_are_still_shown_no_recurrent_layer():
    strictly(torch.neg)(torch.ones(1))
    model = nn.LSTM(2, 2)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="LSTM"):
        torch.compile(lambda x: model(x), backend="eager", fullgraph=True)(torch.ones(3, 2))
