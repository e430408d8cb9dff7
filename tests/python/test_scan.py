"""`gradatim.scan`, as plain Python and through each way of compiling it."""

import random
import subprocess
import sys
from functools import partial
from pathlib import Path

import gradatim
import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan as torch_scan
from torch.testing import assert_close


def eager(function, leaves):
    loss, rest = function(*leaves)
    return loss, rest, torch.autograd.grad(loss, leaves, materialize_grads=True)


def backend(function, leaves):
    torch._dynamo.reset()
    return eager(
        torch.compile(function, backend="gradatim", fullgraph=True, options={"strict": True}),
        leaves,
    )


def other_backend(function, leaves):
    torch._dynamo.reset()
    return eager(torch.compile(function, backend="aot_eager", fullgraph=True), leaves)


def whole_step(function, leaves):
    model = nn.ParameterList(x.detach().clone() for x in leaves)
    step = gradatim.training_step(
        model, torch.optim.SGD(model.parameters(), lr=1), loss_fn=lambda: function(*model)
    )
    return *step(), [x - after for x, after in zip(leaves, model, strict=True)]


@pytest.fixture(params=[eager, backend, other_backend, whole_step])
def run(request):
    """Gives the loss, the other results and the gradients, as lists."""

    def as_lists(function, *values):
        leaves = [torch.as_tensor(value, dtype=torch.float32).requires_grad_() for value in values]
        loss, rest, gradients = request.param(function, leaves)
        return loss.item(), [x.tolist() for x in rest], [x.tolist() for x in gradients]

    return as_lists


def test_a_captured_weight(run):
    def function(a):
        return gradatim.scan(lambda c, x: (a * c + x, None), torch.zeros(()), torch.arange(1.0, 4))[
            0
        ], ()

    assert run(function, 2) == (11, [], [6])


def test_a_length_of_zero(run):
    def function(first, w):
        carry, ys = gradatim.scan(lambda c, x: (c, x * w), first, torch.ones(0, 3))
        return carry, (torch.tensor(ys.shape),)

    assert run(function, 7, 2) == (7, [[0, 3]], [1, 0])


def test_reverse(run):
    def function(xs):
        carry, ys = gradatim.scan(lambda c, x: (c + x, c + x), torch.zeros(()), xs, reverse=True)
        return ys.sum(), (carry, ys)

    assert run(function, [1, 2, 3]) == (14, [6, [6, 5, 3]], [[1, 2, 3]])


def test_one_tensor_as_carry_and_output(run):
    def function(xs, w):
        def cell(h, x):
            h = torch.tanh(w * h + x)
            return h, h

        return gradatim.scan(cell, torch.zeros(()), xs)[1].sum(), ()

    assert run(function, [0, 0], 2) == (0, [], [[3, 1], 0])


def test_an_unused_result_in_a_pytree(run):
    def function(p, q):
        carry, _ = gradatim.scan(
            lambda c, _: ({"p": 2 * c["p"], "q": c["q"] + c["p"]}, None), {"p": p, "q": q}, length=2
        )
        return carry["p"], ()

    assert run(function, 3, 0) == (12, [], [4, 0])


def test_an_integer_carry_and_leaves_that_are_not_tensors(run):
    def function(xs):
        def cell(carry, x):
            count, total, name = carry
            return (count + 1, total + x["x"] * x["scale"] / (count + 1), name), (count, None)

        first = torch.zeros((), dtype=torch.int64), torch.zeros(()), "name"
        (_, total, _), (counts, _) = gradatim.scan(cell, first, {"x": xs, "scale": 2})
        return total, (counts,)

    assert run(function, [1, 4]) == (6, [[0, 1]], [[2, 1]])


def test_a_weight_and_its_transpose(run):
    def function(a):
        return gradatim.scan(lambda p, _: (a @ p @ a.T, p), torch.eye(2), length=2)[1].sum(), ()

    assert run(function, [[1, 2], [3, 4]]) == (54, [], [[[8, 12], [8, 12]]])


def test_no_carry_and_a_scan_in_a_scan(run):
    def function(xs):
        def product(_, row):
            return None, gradatim.scan(lambda c, x: (c * x, None), torch.ones(()), row)[0]

        return gradatim.scan(product, None, xs)[1].sum(), ()

    assert run(function, [[1, 2], [3, 4]]) == (14, [], [[[2, 1], [4, 3]]])


def test_a_float_that_changes_between_calls():
    def function(xs, rate):
        return gradatim.scan(lambda c, x: (c * rate + x, None), torch.zeros(()), xs)[0] * rate

    ours = torch.compile(function, backend="gradatim", fullgraph=True, options={"strict": True})
    assert [ours(torch.ones(2), rate).item() for rate in (1.0, 2.0, 3.0)] == [2, 6, 12]


@pytest.mark.filterwarnings("ignore:Gradatim cannot compile")
def test_under_torch_func():
    def product(xs):
        return gradatim.scan(lambda c, x: (c * x, None), torch.ones(()), xs)[0]

    ours = torch.compile(torch.func.vmap(torch.func.grad(product)), backend="gradatim")
    assert ours(torch.tensor([[1.0, 2], [3, 4]])).tolist() == [[2, 1], [4, 3]]


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def appending(h):
    appending.seen.append(h)
    return h * len(appending.seen)


@pytest.mark.filterwarnings("ignore:Gradatim cannot compile")
@pytest.mark.parametrize(
    "part",
    [
        lambda h: torch.linalg.svdvals(h.diag()),
        Reversed.apply,
        lambda h: h.add_(1) * 2,
        lambda h: h if h.sum() > 0 else -h,
        lambda h: h * random.uniform(0, 1),
        appending,
    ],
)
def test_a_cell_that_cannot_be_compiled_runs_in_a_plain_loop(part):
    def function(xs, w):
        return gradatim.scan(lambda h, x: (part(h).tanh() @ w + x, h * 1), torch.zeros(3), xs)[
            1
        ].sum(), ()

    torch._dynamo.reset()
    leaves, found = [torch.randn(shape, requires_grad=True) for shape in [(4, 3), (3, 3)]], []
    for way in (function, torch.compile(function, backend="gradatim")):
        appending.seen = []
        random.seed(0)
        found.append(eager(way, leaves))
    assert_close(*found)


@pytest.mark.filterwarnings("ignore:Gradatim cannot compile")
def test_pytorchs_operator_is_not_left_to_run_its_own_scan():
    def function(scan, xs, w):
        def cell(h, x):
            return torch.linalg.svdvals((h @ w + x).diag()), h.clone()

        return scan(cell, torch.zeros(3), xs)[1].sum(), ()

    leaves = [torch.randn(shape, requires_grad=True) for shape in [(4, 3), (3, 3)]]
    ours = torch.compile(partial(function, torch_scan), backend="gradatim")
    assert_close(eager(ours, leaves), eager(partial(function, gradatim.scan), leaves))


def test_the_backend_traces_one_step_for_any_length_and_logs_nothing(capfd):
    sizes = []

    def function(xs):
        return gradatim.scan(lambda c, x: ((c + x).tanh(), c), torch.zeros(3), xs)[1].sum(), ()

    def counting(graph, inputs):
        sizes.append(len(graph.graph.nodes))
        return torch._dynamo.lookup_backend("gradatim")(graph, inputs, options={"strict": True})

    ours = torch.compile(function, backend=counting, fullgraph=True, dynamic=True)
    for length in (5, 500):
        leaves = [torch.randn(length, 3, requires_grad=True)]
        assert_close(eager(ours, leaves), eager(function, leaves), rtol=1e-4, atol=1e-4)
    assert len(sizes) == 1
    assert sizes[0] < 20
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_carry_must_keep_its_type(is_compiled):
    def function(xs):
        first = [torch.ones(2), torch.ones(1)]
        return gradatim.scan(lambda c, x: ([c[0], c[1] + x], None), first, xs)

    with pytest.raises(gradatim.Error, match=r"carry\[1\] goes into a step as torch.float32\[1\]"):
        torch.compile(function, backend="gradatim", disable=not is_compiled)(torch.ones(3, 2))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_is_as_long_for_any_length(kind):
    model = kind(3, 4)
    step = gradatim.training_step(
        model, torch.optim.SGD(model.parameters()), loss_fn=lambda xs: model(xs)[0].sum()
    )
    counts = set()
    for length in (8, 1024):
        step(torch.ones(length, 2, 3))
        counts.add(step.ir("recorded").count("\n"))
    assert len(counts) == 1


def test_the_example_learns():
    example = Path(__file__).parents[2] / "examples/truncated_bptt.py"
    first, *_, last = subprocess.check_output([sys.executable, example], text=True).splitlines()
    assert float(last.split()[-1]) < float(first.split()[-1]) / 4


@pytest.mark.parametrize("reverse", [False, True])
def test_the_backend_saves_each_carry_once(reverse):
    def function(xs):
        def cell(h, x):
            h = x[0].sigmoid() * h + x[1]
            return h, (h * x[2]).sum()

        return gradatim.scan(cell, torch.ones(1 << 15), xs, reverse=reverse)[1].sum(), ()

    xs, saved = torch.randn(40, 3, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved.append(x.numel()) or x, lambda x: x
    ):
        found = backend(function, [xs])
    assert 40 << 15 <= sum(saved) < 42 << 15
    assert_close(found, eager(function, [xs]), rtol=1e-3, atol=1)
