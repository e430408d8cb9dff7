"""`gradatim.scan`, as plain Python and through each way of compiling it."""

import subprocess
import sys
from pathlib import Path

import gradatim
import pytest
import torch
from torch import nn


def eager(function, leaves):
    loss, rest = function(*leaves)
    return loss, rest, torch.autograd.grad(loss, leaves, materialize_grads=True)


def backend(function, leaves):
    torch._dynamo.reset()
    return eager(
        torch.compile(function, backend="gradatim", fullgraph=True, options={"strict": True}),
        leaves,
    )


def whole_step(function, leaves):
    model = nn.ParameterList(x.detach().clone() for x in leaves)
    step = gradatim.training_step(
        model, torch.optim.SGD(model.parameters(), lr=1), loss_fn=lambda: function(*model)
    )
    return *step(), [x - after for x, after in zip(leaves, model, strict=True)]


@pytest.fixture(params=[eager, backend, whole_step])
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


def test_a_carry_must_keep_its_type():
    with pytest.raises(gradatim.Error, match=r"carry\[1\] goes into a step as torch.float32\[1\]"):
        gradatim.scan(
            lambda c, x: ([c[0], c[1] + x], None), [torch.ones(2), torch.ones(1)], torch.ones(3, 2)
        )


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
    torch.testing.assert_close(found, eager(function, [xs]), rtol=1e-3, atol=1)
