"""`torch.compile(backend="gradatim")` does what eager PyTorch does."""

import copy
import re
import subprocess
import sys
import warnings
from pathlib import Path

import gradatim
import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan as torch_scan
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(function, **options):
    return torch.compile(
        function, backend="gradatim", options={"strict": True}, fullgraph=True, **options
    )


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def outcome(function, *arguments):
    """The result, the arguments afterwards, and their gradients."""
    leaves = [x.detach().clone().requires_grad_(x.requires_grad) for x in arguments]
    given = [x.clone() for x in leaves]
    result = function(*given)
    parts = [*(result if isinstance(result, tuple) else [result]), *given]
    sum(part.sin().sum() for part in parts if part.requires_grad).backward()
    return result, [part.requires_grad for part in parts], given, [x.grad for x in leaves]


def assert_same(function, *arguments, **options):
    assert_close(outcome(compiled(function, **options), *arguments), outcome(function, *arguments))


def test_the_stub_lists_what_the_extension_has():
    stub = Path(gradatim.__file__).with_name("_C.pyi").read_text()
    names = {name for name in vars(gradatim._C) if not name.startswith("__")}
    assert set(re.findall(r"^(?:def|class) (\w+)", stub, re.MULTILINE)) == names


def test_it_needs_no_import():
    code = (
        "import torch; print(torch.compile(torch.neg, backend='gradatim')(torch.ones(())).item())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "-1.0\n"


def test_aliased_inputs():
    @compiled
    def double(a, b):
        a.mul_(2)
        return a + b

    assert double(torch.ones(2), torch.ones(2)).tolist() == [3, 3]
    base = torch.ones(3)
    assert double(base[:2], base[1:]).tolist() == [4, 3]
    assert base.tolist() == [2, 2, 1]
    assert double(base[1:], base[:2]).tolist() == [6, 6]
    assert double(base, base).tolist() == [8, 16, 8]


def scale_in_place(x, w):
    y = x * w
    x.mul_(3)
    return y + x


def write_through_views(x, w):
    y = x + w
    row, across = y[1], y.t()
    y[:, ::2] += w[:, :2]
    across[1:].mul_(3)
    y.diagonal().sub_(w[0, :3])
    y[y > 2] = 0.5
    return y, row * 2


def write_without_gradient(x, w):
    y = x * w
    with torch.no_grad():
        y.clamp_(min=0)
    y.detach()[0] += 1
    return y * w


def write_into_detached(x, w):
    y = (x * 2).detach()
    y[:2] = w[1:] * 5
    with torch.no_grad():
        z = x.t().reshape(12)
    z[0] = w[1, 1] * 3
    h = x + w
    d = h.detach()
    d += w * w
    h += 1
    return y * x, z * 2, h, d


def keep_aliases(x, w):
    with torch.no_grad():
        same = functional.dropout(x, 0.5, training=False)
    h = w * 1
    checkpoint(lambda a: a.view(-1), h, use_reentrant=False).mul_(2)
    return same * x, h * 1


def reshape_in_place(x, w):
    y = x * w
    view = y[0]
    y.unsqueeze_(0).transpose_(1, 2).add_(1)
    return y, view + 1


@pytest.mark.parametrize(
    "function",
    [
        write_through_views,
        write_without_gradient,
        write_into_detached,
        keep_aliases,
        reshape_in_place,
    ],
)
def test_writes(function):
    assert_same(function, leaf(3, 4), leaf(3, 4))


def test_an_input_that_is_written_keeps_its_old_value_for_the_gradient():
    x, w = torch.ones(2), leaf(2)
    compiled(scale_in_place)(x, w).sum().backward()
    assert (x.tolist(), w.grad.tolist()) == ([3, 3], [1, 1])
    assert_same(lambda x, w: x.add_(w * w) + 1, leaf(2), leaf(2))


def test_results_alias_and_lie_as_in_eager():
    def function(x):
        y = x.t() * 2
        return x[1], x, y, y[0], x.t() + 1

    x = torch.zeros(4, 6)[1:, ::2]
    row, same, y, first, across = compiled(function)(x)
    assert [z.stride() for z in (y, across)] == [z.stride() for z in function(x)[2::2]]
    row += 1
    first += 5
    assert same is x
    assert (x[1].tolist(), y[0].tolist()) == ([1, 1, 1], [5, 5, 5])
    assert_same(function, leaf(3, 2))


def test_several_forwards_and_retain_graph():
    w = leaf(3, 3)
    xs = [torch.randn(2, 3) for _ in range(3)]

    def gradient(function):
        loss = sum(function(x).sum() for x in xs)
        return [torch.autograd.grad(loss, w, retain_graph=True) for _ in range(2)]

    def function(x):
        return (x @ w).tanh() @ w

    assert_close(gradient(compiled(function)), gradient(function))
    with torch.no_grad():
        assert not compiled(function)(xs[0]).requires_grad


def test_a_break_inside_no_grad():
    def function(x):
        with torch.no_grad():
            torch._dynamo.graph_break()
            u = 3 * x
        return u * x

    x = torch.tensor(2.0, requires_grad=True)
    loss = torch.compile(function, backend="gradatim")(x)
    assert (loss.item(), torch.autograd.grad(loss, x)[0].item()) == (12, 6)


@pytest.mark.parametrize("dynamic", [None, True])
def test_changing_shapes_and_numbers(dynamic):
    def function(x, scale):
        return x.view(x.shape[0] // 2, -1).sum(1) * scale

    ours = compiled(function, dynamic=dynamic)
    for rows, scale in [(2, 0.5), (4, 1.5), (6, 2.5), (4, 0.5)]:
        x = torch.randn(rows, 3)
        assert_close(ours(x, scale), function(x, scale))


def test_a_checkpoint_saves_less_and_draws_alike():
    def block(x):
        return functional.dropout((x @ x).sin() @ x, 0.5)

    def run(function):
        saved, x = [], torch.eye(8).add(0.1).requires_grad_()
        torch.manual_seed(1)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: saved.append(x.numel()) or x, lambda x: x
        ):
            y = compiled(function)(x)
        return sum(saved), y, torch.autograd.grad(y.sum(), x)

    plain, checkpointed = run(block), run(lambda x: checkpoint(block, x, use_reentrant=False))
    assert checkpointed[0] < plain[0]
    assert_close(checkpointed[1:], plain[1:])


def test_manual_seed_repeats_the_draws():
    noisy = compiled(lambda x: functional.dropout(x, 0.5))

    def masks(seed):
        torch.manual_seed(seed)
        return [noisy(torch.ones(64)).tolist() for _ in range(2)]

    assert masks(1) == masks(1) != masks(2)
    assert masks(1)[0] != masks(1)[1]


def test_pytorchs_scan():
    def function(h, xs, w):
        def cell(h, x):
            h = (h @ w + x).tanh()
            return h, h.clone()

        return (
            torch_scan(cell, h, xs, reverse=True)
            if torch.compiler.is_compiling()
            else gradatim.scan(cell, h, xs, reverse=True)
        )

    assert_same(function, leaf(2, 3), leaf(5, 2, 3), leaf(3, 3))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(kind):
    theirs = kind(3, 4, num_layers=2, bidirectional=True, batch_first=True)
    ours, x = copy.deepcopy(theirs), torch.randn(2, 7, 3)
    results = [compiled(lambda x: ours(x))(x), theirs(x)]
    assert_close(*results)
    assert "CompiledFunction" in results[0][0].grad_fn.name()
    for y, _ in results:
        y.square().sum().backward()
    assert_close([p.grad for p in ours.parameters()], [p.grad for p in theirs.parameters()])


class Noisy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (1 + torch.rand(())).floor()


@pytest.mark.parametrize(
    ("lacking", "name"),
    [
        (lambda x: torch.linalg.svdvals(x.diag()).clone(), "svd"),
        (lambda x: x * x.detach().to(torch.int16), "int16"),
        (lambda x: x + 0 * torch.ones(3, device="meta").dim(), "meta"),
        (lambda x: Noisy.apply(x), "random"),
    ],
)
def test_pytorch_runs_what_we_lack(lacking, name):
    def function(x):
        y = lacking(x.exp())
        y.mul_(2)
        return lacking(y).sin()

    x = leaf(5)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_close(outcome(torch.compile(function, backend="gradatim"), x), outcome(function, x))
    ours = [str(warning.message) for warning in caught if "Gradatim" in str(warning.message)]
    assert len(ours) == 1
    assert name in ours[0]
    torch._dynamo.reset()
    with pytest.raises(gradatim.Error, match=name):
        compiled(function)(x)


def test_autocast():
    def function(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            y = x @ w
        return y, x @ w

    x, w = leaf(4, 8), leaf(8, 3)
    assert_close(compiled(function)(x, w), function(x, w))


def test_autocast_ends_with_an_error_inside_it():
    def function(x, i):
        with torch.autocast("cpu"):
            return x[i]

    with pytest.raises(gradatim.Error):
        compiled(function)(torch.ones(2), torch.tensor([5]))
    assert not torch.is_autocast_enabled("cpu")


def test_eager_and_compiled_calls_mix_under_autocast():
    model, x = nn.Linear(2, 2), torch.randn(3, 2)
    ours = compiled(model)
    for _ in range(2):
        with torch.autocast("cpu"):
            assert_close(model(x), ours(x))
            assert_close(ours(x[:2]), model(x[:2]))
        model.weight.data += 1


def test_a_reentrant_checkpoint_around_it_draws_alike():
    x = leaf(64)
    y = checkpoint(compiled(lambda a: functional.dropout(a, 0.5)), x, use_reentrant=True)
    y.sum().backward()
    assert (y != 0).equal(x.grad != 0)


def test_batch_norm_leaves_an_earlier_use_differentiable():
    norm = nn.BatchNorm1d(2)
    (norm(leaf(3, 2)).sum() + compiled(norm)(leaf(3, 2)).sum()).backward()
    assert (norm.bias.grad.tolist(), norm.num_batches_tracked) == ([6, 6], 2)


def test_a_row_of_an_expanded_input():
    e = leaf(2).expand(2, 2)
    assert torch.autograd.grad(compiled(lambda e: e[0])(e).sum(), e)[0].tolist() == [[1, 1], [0, 0]]


def test_a_bad_index_is_an_error():
    with pytest.raises(gradatim.Error, match="out of range"):
        compiled(lambda x, i: x[i, i])(torch.ones(2, 3), torch.tensor([2]))


def test_of_several_writes_to_one_place_the_last_wins():
    index = torch.tensor([2, 0, 2, 2, 0, 2, 3])
    assert compiled(lambda x, v: x.index_put([index], v))(
        torch.zeros(4), torch.arange(7.0)
    ).tolist() == [4, 0, 5, 6]


def test_a_long_loop_points_to_scan_once():
    def function(x):
        for _ in range(200):
            x = x.sin()
        return x

    with pytest.warns(UserWarning, match="gradatim.scan") as caught:
        compiled(function)(torch.ones(2))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("installed", "least", "is_compiled"),
    [("2.7.0+cpu", "2.7", True), ("2.8.0a0", "2.8.0", True), ("2.9.1", "2.10", False)],
)
def test_enable_goes_by_the_version(monkeypatch, installed, least, is_compiled):
    with monkeypatch.context() as patch:
        patch.setattr(torch, "__version__", installed)
        gated = gradatim.compiler.enable(min_version=least)(
            lambda x: x + torch.compiler.is_compiling()
        )
    assert (
        torch.compile(lambda x: gated(x) * 2, backend="gradatim")(torch.zeros(()))
        == 2 * is_compiled
    )
    with pytest.raises(ValueError, match="not a version"):
        gradatim.compiler.enable(min_version="new")
