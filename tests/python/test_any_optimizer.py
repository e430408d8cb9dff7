"""A whole step follows any optimizer: in its program where it can, and else through PyTorch."""

import copy
import math
import random
import types
from functools import partial

import gradatim
import pytest
import torch
from eager_step import Pair, close, squares
from gradatim._torch.optimizer_capture import CapturedUpdate
from torch import nn, optim
from torch.autograd.graph import get_gradient_edge
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers.optimization import Adafactor

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def batch(rows=5):
    return torch.randn(rows, 4)


class Lion(optim.Optimizer):
    """In the style of older code: `.data`, and no `no_grad`."""

    def __init__(self, params, lr=0.01):
        super().__init__(params, {"lr": lr, "betas": (0.9, 0.99)})

    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    self.update(p, p.grad.data, group, self.state[p])

    def update(self, p, grad, group, state):
        if not state:
            state["exp_avg"] = torch.zeros_like(p.data)
        mean, (beta1, beta2) = state["exp_avg"], group["betas"]
        p.data.add_((mean * beta1 + grad * (1 - beta1)).sign_(), alpha=-group["lr"])
        mean.mul_(beta2).add_(grad, alpha=1 - beta2)


class CountsInPython(Lion):
    def update(self, p, grad, group, state):
        if len(state) == 0:
            state.update(step=0, square=torch.ones_like(p))
        state["step"] += 1
        state["square"] = 0.9 * state["square"] + 0.1 * grad**2
        size = group["lr"] * math.sqrt(1 - 0.9 ** state["step"]) * min(1, state["step"] / 4)
        old, p.data = p.data, p.data - size * grad / state["square"].sqrt()
        p.data -= 0.01 * old


class CountsOnItself(Lion):
    updates = 0

    def step(self, closure=None):
        self.updates += 1
        self.param_groups[0]["seen"] = self.param_groups[0].get("seen", 0) + 2
        super().step()

    def update(self, p, grad, group, state):
        # Its first state comes from the gradient.
        state["last"] = [state["last"][1], grad] if state else [grad * 0.5, grad.clone()]
        p.data.sub_(sum(state["last"]) * group["lr"] / (self.updates + group["seen"]))


class Centralized(optim.AdamW):
    @torch.no_grad()
    def step(self, closure=None):
        for p in self.param_groups[0]["params"]:
            p.grad = p.grad - p.grad.mean() if p.dim() > 1 else None
        return super().step(closure)


@pytest.mark.parametrize(
    ("make", "compilations"),
    [
        (partial(optim.RMSprop, momentum=0.5, centered=True, weight_decay=0.1, foreach=True), 1),
        (optim.Adagrad, 1),
        (optim.Adadelta, 1),
        (optim.Adamax, 1),
        (optim.NAdam, 1),
        (optim.Rprop, 2),
        # It takes another branch from its sixth update on.
        (optim.RAdam, 2),
        (partial(optim.Adafactor, weight_decay=0.1), 1),
        (partial(Adafactor, relative_step=False, weight_decay=0.1, beta1=0.5), 1),
        (Lion, 1),
        (CountsInPython, 1),
        (CountsOnItself, 2),
        (Centralized, 1),
    ],
)
def test_its_step_is_compiled_once_for_every_rate_and_count(make, compilations):
    pair = Pair(nn.Linear(4, 3), partial(make, lr=0.02), clip=0.5)
    schedulers = [optim.lr_scheduler.ExponentialLR(one, 0.9) for one in pair.optimizers]
    for _ in range(8):
        pair(batch())
        for scheduler in schedulers:
            scheduler.step()
    assert pair.step.fallback is None
    assert pair.step.report().compilations == compilations
    assert pair.step.captures <= compilations + 1


@pytest.mark.parametrize(
    ("make", "runs"),
    [
        (optim.RMSprop, 2),
        # It checks its divisors.
        (optim.NAdam, 2),
        (Centralized, 2),
        # One branches on its count, and one gives a parameter other memory.
        (optim.RAdam, 5),
        (CountsInPython, 5),
    ],
)
def test_a_new_shape_does_not_run_its_step_again(make, runs, monkeypatch):
    observed, observe = [], CapturedUpdate._observe
    monkeypatch.setattr(CapturedUpdate, "_observe", lambda *a: observed.append(1) or observe(*a))
    pair = Pair(nn.Linear(4, 3), partial(make, lr=0.02), clip=0.5)
    for rows in range(2, 7):
        pair(batch(rows))
    assert (pair.step.fallback, len(observed)) == (None, runs)
    for optimizer in pair.optimizers:
        optimizer.param_groups[0]["maximize"] = True
    pair(batch(7))


def test_muon_for_the_matrices_and_adamw_for_the_rest():
    model = nn.Linear(4, 3)
    pair = Pair(model, lambda p: [optim.Muon(p[:1], 0.02), optim.AdamW(p[1:])], clip=0.5)
    for x in (batch(), batch(), batch()):
        pair.step(x)
        pair.eager(x)
    # Muon computes in bf16.
    close(*(one.state_dict() for one in pair.models), atol=2e-3)
    assert (pair.step.fallback, pair.step.report().compilations) == (None, 1)


@pytest.mark.parametrize("make", [optim.NAdam, CountsInPython])
def test_the_state_is_the_optimizers_own(make, tmp_path):
    pair = Pair(nn.Linear(4, 3), make)
    ours, theirs = pair.optimizers
    with pytest.raises(RuntimeError):
        pair.step(torch.ones(5, 5))
    assert not ours.state
    pair(batch(2))
    pair(batch())
    for model, optimizer in zip(pair.models, pair.optimizers, strict=True):
        squares(model, torch.ones(4)).backward()
        optimizer.step()
        optimizer.zero_grad()
    pair(batch())
    ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
    pair(batch())
    assert pair.step.captures == 2

    pair.step.save(tmp_path / "file")
    loaded = gradatim.load(tmp_path / "file")
    loaded.write_state("optimizer.lr", 0.1)
    ours.param_groups[0]["lr"] = 0.1
    for x in (batch(), batch(2), batch()):
        close(loaded(x.numpy()).item(), pair.step(x).item())


class Averages(optim.AdamW):
    def __init__(self, params):
        super().__init__(params, lr=0.1)
        self.averages = [p.detach().clone() for p in params]

    @torch.no_grad()
    def step(self):
        super().step()
        torch._foreach_lerp_(self.averages, self.param_groups[0]["params"], 0.5)


def test_tensors_in_the_optimizers_attributes_are_written_by_the_program():
    pair = Pair(nn.Linear(4, 3), Averages)
    for i in range(8):
        pair(batch())
        close(*(optimizer.averages for optimizer in pair.optimizers))
        for optimizer in pair.optimizers if i == 4 else ():
            optimizer.averages[1] = torch.ones(3)
    assert (pair.step.fallback, pair.step.captures) == (None, 3)


STRENGTH = {"now": 1.0}


class ReadsAround(Lion):
    def update(self, p, grad, group, state):
        p.data -= grad * group["betas"][0] * STRENGTH["now"] * self.scale


def test_what_the_step_reads_in_python_is_watched(monkeypatch):
    pair = Pair(nn.Linear(4, 3), ReadsAround)
    for strength, beta, scale in [
        (0.1, 1, 1),
        (0.1, 1, 1),
        (0.2, 1, 1),
        (0.2, 2, 1),
        (0.2, 2, 0.3),
    ]:
        monkeypatch.setitem(STRENGTH, "now", strength)
        for optimizer in pair.optimizers:
            optimizer.param_groups[0]["betas"], optimizer.scale = (beta, 0), torch.tensor(scale)
        pair(batch())
    assert pair.step.fallback is None
    assert ("min" in globals(), type(math)) == (False, types.ModuleType)


class BranchesOnGradients(Lion):
    def update(self, p, grad, group, state):
        p.data -= grad * (0.1 if grad.norm() > 0.5 else 0.2)


class UsesNumpy(Lion):
    def update(self, p, grad, group, state):
        p.data -= torch.from_numpy(grad.numpy() * 0.1)


class KeepsALog(Lion):
    def __init__(self, params):
        super().__init__(params)
        self.log = []

    def update(self, p, grad, group, state):
        self.log.append(grad.norm())
        p.data -= grad / len(self.log)


class Draws(KeepsALog):
    def __init__(self, params):
        super().__init__(params)
        self.random = random.Random(0)

    def update(self, p, grad, group, state):
        p.data -= grad * self.random.random()


class KeepsAnAlias(Lion):
    def update(self, p, grad, group, state):
        state.setdefault("same", p.data).sub_(0.1 * grad)


class Wraps(Lion):
    def __init__(self, params):
        super().__init__(params)
        self.inner = optim.SGD(self.param_groups, momentum=0.5)
        self.param_groups = self.inner.param_groups

    def step(self, closure=None):
        self.param_groups[0]["lr"] *= 0.5
        self.inner.step()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (BranchesOnGradients, r"changes with every update, at .*test_any_optimizer.py:\d+"),
        (UsesNumpy, "changes with every update"),
        (KeepsALog, r"changes optimizer\.log"),
        (Draws, "random generator"),
        (KeepsAnAlias, "shares its memory"),
        (Wraps, "Wraps.step cannot be compiled"),
    ],
)
def test_pytorch_finishes_what_is_not_tensor_code(make, reason, tmp_path):
    pair = Pair(nn.Linear(4, 3), make, clip=0.5, accumulate=2)
    pair(batch())
    with pytest.warns(UserWarning, match=reason):
        pair(batch())
    for _ in range(4):
        pair(batch())
    assert make.__name__ in pair.step.fallback
    assert pair.step.captures == 2
    pair.step.accumulate = pair.eager.accumulate = 1
    pair(batch())
    with pytest.raises(gradatim.Error, match="cannot hold an update that PyTorch makes"):
        pair.step.save(tmp_path / "file")


class CatchesAZero(Lion):
    def update(self, p, grad, group, state):
        try:
            p.data -= grad * (0.01 / group["lr"])
        except ZeroDivisionError:
            p.data -= grad


def test_pytorch_makes_an_update_that_divides_by_zero():
    pair = Pair(nn.Linear(4, 1), CatchesAZero, accumulate=2)
    for rate in (0.0, 0.1, 0.0, 0.2):
        for optimizer in pair.optimizers:
            optimizer.param_groups[0]["lr"] = rate
        pair(batch())
        pair(batch())
        assert pair.step.fallback is None if rate else "divided by zero" in pair.step.fallback


def test_an_optimizer_that_never_settles_is_left_to_pytorch():
    pair = Pair(nn.Linear(4, 1, bias=False), Lion)

    def train():
        for i in range(12):
            pair.optimizers[0].param_groups[0]["note"] = f"update {i}"
            pair(batch())

    with pytest.warns(UserWarning, match="changes with every update"):
        train()
    assert pair.step.captures == 9


def halve(x):
    x.grad.mul_(0.5)


def halve_all(optimizer, *_):
    for p in optimizer.param_groups[0]["params"]:
        halve(p)


def replace_step(optimizer):
    def step(self):
        halve_all(self)
        optim.Adam.step(self)

    optimizer.step = types.MethodType(step, optimizer)
    return types.SimpleNamespace(remove=lambda: delattr(optimizer, "step"))


@pytest.mark.parametrize(
    "register",
    [
        lambda model, _: model.bias.register_post_accumulate_grad_hook(halve),
        lambda _, optimizer: optimizer.register_step_pre_hook(halve_all),
        lambda _, optimizer: replace_step(optimizer),
    ],
)
def test_pytorch_finishes_for_as_long_as_there_is_a_hook(register):
    pair = Pair(nn.Linear(4, 3), optim.Adam)
    # This one is compiled, and must not run a second time.
    for model in pair.models:
        model.weight.register_hook(lambda gradient: gradient * 3)
    pair(batch())
    handles = list(map(register, pair.models, pair.optimizers))
    pair(batch())
    assert pair.step.fallback
    for handle in handles:
        handle.remove()
    pair(batch())
    assert (pair.step.fallback, pair.step.captures) == (None, 2)


def test_hooks_that_the_optimizer_does_not_lead_to():
    model, other, calls = nn.Linear(4, 4), nn.Linear(4, 1), []
    optimizer = optim.SGD(model.parameters())
    step = gradatim.training_step(model, optimizer, loss_fn=lambda x: other(model(x)).sum())
    accumulator = get_gradient_edge(other.bias).node
    with accumulator.register_prehook(lambda gradients: calls.append(gradients[0].item())):
        step(batch())
    with register_optimizer_step_post_hook(lambda *_: calls.append("step")):
        step(batch())
    assert calls == [5, "step"]


def test_a_budget_says_that_it_leaves_out_pytorchs_update():
    model = nn.Linear(4, 3)
    optimizer = optim.SGD(model.parameters())
    optimizer.register_step_pre_hook(halve_all)
    loss_fn = partial(squares, model)
    step = gradatim.training_step(model, optimizer, loss_fn=loss_fn, memory_budget="1MiB")
    with pytest.warns(UserWarning, match="budget does not cover the optimizer"):
        step(batch())


def test_lbfgs_gets_the_program_as_its_closure():
    model, x = nn.Linear(4, 3), batch()
    eager = copy.deepcopy(model)
    ours, theirs = (optim.LBFGS(one.parameters(), max_iter=3) for one in (model, eager))
    step = gradatim.training_step(model, ours, loss_fn=partial(squares, model))

    def closure():
        theirs.zero_grad()
        loss = squares(eager, x)
        loss.backward()
        return loss.detach()

    for _ in range(2):
        close(step(x), theirs.step(closure))
    close(model.state_dict(), eager.state_dict())
    assert (step.fallback, step.captures) == ("LBFGS.step needs a closure", 1)


def test_accelerates_wrapper():
    from accelerate import Accelerator

    pair = Pair(nn.Linear(4, 3), lambda p: Accelerator(cpu=True).prepare(optim.Adam(p)))
    pair(batch())
    pair(batch())
    assert "wraps another optimizer" in pair.step.fallback
