"""`accumulate`, `grad_norm` and `evaluate`."""

import copy
from functools import partial

import gradatim
import pytest
import torch
from eager_step import Pair, close, squares
from gradatim._torch import paths, updater
from torch import nn, optim


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 4)
        self.heads = nn.ModuleList(nn.Linear(4, 2) for _ in range(2))


def through_a_head(model, tokens, head):
    return model.heads[head](model.table(tokens)).square().mean()


def with_a_hook(parameters):
    optimizer = optim.AdamW(parameters, 0.05)
    optimizer.register_step_post_hook(lambda *_: None)
    return optimizer


@pytest.mark.parametrize("make", [partial(optim.AdamW, lr=0.05), optim.RMSprop, with_a_hook])
def test_every_nth_call_updates_with_the_mean(make):
    pair = Pair(Heads(), make, through_a_head, clip=0.3, accumulate=3)
    for i, head in enumerate([0, 0, 0, 1, 0, 0, 0, 0]):
        rows = 2 if i == 3 else 3
        pair(torch.randint(5, (rows,)), head)
        with pytest.raises(gradatim.Error, match="out of range"):
            pair.step(torch.tensor([1, 2, 9]), 0)
        pair.optimizers[0].zero_grad()
    for _ in range(2):
        pair.step.flush()
    pair.eager.flush()
    pair.compare()


def test_the_size_of_a_group_may_change(tmp_path):
    pair = Pair(nn.Linear(4, 2), optim.Adam, accumulate=2)
    for calls in (2, 2, 4, 4, 3):
        pair.step.accumulate = pair.eager.accumulate = calls
        pair(torch.randn(3, 4))
    assert pair.step.report().compilations == 2
    pair.step.accumulate = 1
    with pytest.raises(gradatim.Error, match="updates in every call"):
        pair.step.save(tmp_path / "file")
    for wrong in (0, 1.5, True):
        with pytest.raises(ValueError, match="accumulate"):
            pair.step.accumulate = wrong


def normed_branch(model, x):
    y = model(x)
    return y.square().mean() + (y.mean() if x[0, 0] > 0 else y.exp().mean())


@pytest.mark.filterwarnings("ignore:this step has compiled")
def test_uncompiled_calls_join_in(monkeypatch):
    monkeypatch.setattr(paths, "MAX_PATHS", 1)
    model = nn.Sequential(nn.Linear(4, 2, bias=False), nn.BatchNorm1d(2))
    pair = Pair(model, partial(optim.SGD, lr=0.1), normed_branch, clip=0.1, accumulate=2)
    for sign in (1, 1, -1, 1, 1, -1):
        x = sign * torch.rand(3, 4)
        pair.step.evaluate(x)
        pair(x)
    assert "uncompiled" in pair.step.fallback


@pytest.mark.parametrize("make", [optim.SGD, with_a_hook])
def test_hooks_see_the_gradient_of_the_divided_loss(make):
    def loss(model, x):
        y = model(x)
        y.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
        return y.square().sum()

    pair = Pair(nn.Linear(4, 2), make, loss)
    for calls in (1, 3, 3, 3, 4, 2):
        pair.step.accumulate = pair.eager.accumulate = calls
        pair(torch.randn(3, 4))


def test_a_hook_that_fails_leaves_no_gradient_for_the_next_call():
    pair = Pair(nn.Linear(4, 2), optim.SGD)
    hook = pair.models[0].weight.register_post_accumulate_grad_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pair.step(torch.randn(3, 4))
    hook.remove()
    pair(torch.randn(3, 4))


def test_sums_for_ever_other_parameters_stop_compiling(monkeypatch):
    monkeypatch.setattr(updater, "MAX_SUMMED_SETS", 1)
    pair = Pair(Heads(), optim.SGD, through_a_head, accumulate=2)
    for head in (0, 0, 1, 0):
        pair(torch.randint(5, (3,)), head)
    assert "sets of parameters" in pair.step.fallback
    for head in (0, 0):
        pair(torch.randint(5, (3,)), head)
    assert pair.step.fallback is None


@pytest.mark.filterwarnings("ignore:this step has compiled")
def test_the_calls_of_a_group_share_the_cap_of_paths(monkeypatch):
    monkeypatch.setattr(paths, "MAX_PATHS", 2)
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(6)))

    def loss_fn(x):
        for i, layer in enumerate(model):
            if i == 0 or torch.rand(()) < 0.5:
                x = layer(x)
        return x.sum()

    optimizer = optim.SGD(model.parameters())
    step = gradatim.training_step(model, optimizer, loss_fn=loss_fn, accumulate=2)
    for _ in range(30):
        step(torch.ones(2))
    assert step.captures <= 3


def test_the_norm_keeps_no_gradient_alive():
    model = nn.Sequential(*(nn.Linear(128, 128, bias=False) for _ in range(8)))
    step = gradatim.training_step(
        model, optim.SGD(model.parameters()), loss_fn=partial(squares, model)
    )
    assert step.grad_norm is None
    step(torch.ones(2, 128))
    first = step.grad_norm
    kept = first.item()
    step(torch.ones(2, 128) * 2)
    assert first == kept != step.grad_norm
    assert step.report().peak_bytes < (8 + 3) * model[0].weight.nbytes


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_evaluate_changes_nothing(mode, tmp_path):
    model = nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2))
    model.calls, model.last = 0, torch.zeros(())
    optimizer = optim.Adam(model.parameters())

    def loss_fn(x, counts=False):
        y = model(x)
        model.last = y.detach().sum()
        if counts:
            model.calls += 1
        return y.exp().mean(), {"y": y}

    step = gradatim.training_step(model, optimizer, loss_fn=loss_fn)
    step(torch.randn(3, 4))

    def everything():
        states = model.state_dict(), optimizer.state_dict()["state"]
        return copy.deepcopy([*states, model.calls, model.last, step.grad_norm])

    before, report = everything(), str(step.report())
    for is_training in (True, False, True):
        eager = copy.deepcopy(model.train(is_training))
        with mode():
            x = torch.randn(5, 4)
            close(step.evaluate(x, counts=True), (eager(x).exp().mean(), {"y": eager(x)}))
    close(everything(), before, rtol=0, atol=0)
    assert (str(step.report()), step.captures) == (report, 3)

    step.save(tmp_path / "file")
    x = torch.randn(3, 4)
    close(gradatim.load(tmp_path / "file")(x.numpy())[0].item(), step(x)[0].item())
    assert step.captures == 3


def test_evaluate_leaves_a_lazy_module_for_the_step_to_initialize():
    model, x = nn.LazyLinear(1), torch.ones(2)
    step = gradatim.training_step(model, optim.SGD(model.parameters(), 0))
    with pytest.raises(gradatim.Error, match="cannot initialize a lazy module"):
        step.evaluate(x)
    close(step(x), step.evaluate(x))


def test_evaluate_runs_no_backward_pass():
    model = nn.Linear(1, 1)
    model.weight.register_hook(lambda _: 1 / 0)
    step = gradatim.training_step(model, optim.SGD(model.parameters()))
    close(step.evaluate(torch.ones(1)), model(torch.ones(1)))


@pytest.mark.filterwarnings("ignore:this step has compiled")
def test_evaluate_changes_nothing_when_it_runs_uncompiled(monkeypatch):
    monkeypatch.setattr(paths, "MAX_PATHS", 0)
    model, teacher = nn.Embedding(3, 2, max_norm=0.1), nn.BatchNorm1d(2)
    log, calls = [], 0

    def loss_fn(tokens):
        nonlocal calls
        calls += 1
        loss = torch.tensor(0.0)
        loss += teacher(model(tokens)).exp().mean()
        log.append(loss)
        return loss, teacher.running_mean

    step = gradatim.training_step(model, optim.SGD(model.parameters()), loss_fn=loss_fn)
    before = copy.deepcopy([model.state_dict(), teacher.state_dict(), log, calls])
    result = step.evaluate(torch.arange(3))
    close([model.state_dict(), teacher.state_dict(), log, calls], before, rtol=0, atol=0)
    close(result, loss_fn(torch.arange(3)))


def test_evaluate_may_take_gradients_but_keeps_none():
    model, x = nn.Linear(1, 1), torch.randn(3, 1, requires_grad=True)

    def loss_fn(x):
        return torch.autograd.grad(model(x).tanh().sum(), x, create_graph=True)[0].square().mean()

    step = gradatim.training_step(model, optim.SGD(model.parameters()), loss_fn=loss_fn)
    with torch.no_grad():
        loss = step.evaluate(x)
    close(loss, loss_fn(x))
    assert x.grad is None


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("kind", [optim.AdamW, optim.RMSprop])
@pytest.mark.parametrize("has_hook", [False, True])
def test_a_constant_loss_skips_its_batch(kind, accumulate, has_hook):
    def loss(model, x):
        return model(x).square().mean() if x.any() else torch.tensor(0.0, requires_grad=True)

    pair = Pair(nn.Linear(4, 3), kind, loss, clip=0.1, accumulate=accumulate)
    if has_hook:
        pair.optimizers[0].register_step_post_hook(lambda *_: None)
    for scale in (0, 0, 1, 0, 0, 1, 0, 0):
        pair(scale * torch.randn(2, 4))
    assert (pair.step.fallback is not None) == has_hook
