"""`training_step`, `export` and `load`."""

import collections
import copy
import json
import subprocess
import sys
import threading

import gradatim
import numpy as np
import pytest
import torch
from gradatim._torch import captured_loss
from torch import nn, optim
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)
        )
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, x, y):
        return functional.cross_entropy(self.body(x), y)


def batch(rows=6):
    return torch.randn(rows, 4), torch.randint(3, (rows,))


def groups(model):
    first, *rest = model.parameters()
    return [{"params": [first, rest[0]], "lr": 0.03, "weight_decay": 0}, {"params": rest[1:]}]


@pytest.mark.parametrize("clip", [None, 0.1])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (optim.SGD, {"momentum": 0.9, "dampening": 0.3, "maximize": True}),
        (optim.Adam, {"weight_decay": 0.1, "amsgrad": True}),
        (optim.AdamW, {"betas": (0.8, 0.9)}),
    ],
)
def test_it_follows_the_optimizer_and_its_scheduler(kind, options, clip):
    models = [Net()]
    models.append(copy.deepcopy(models[0]))
    optimizers = [kind(groups(model), lr=0.01, **options) for model in models]
    schedulers = [
        optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=8) for optimizer in optimizers
    ]
    step = gradatim.training_step(models[0], optimizers[0], clip=clip)
    for done in range(6):
        x, y = batch()
        loss = models[1](x, y)
        optimizers[1].zero_grad()
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(models[1].parameters(), clip)
        optimizers[1].step()
        assert_close(step(x, y=y), loss)
        for scheduler in schedulers:
            scheduler.step()
        if done == 2:
            optimizers[0].load_state_dict(copy.deepcopy(optimizers[1].state_dict()))

    assert_close(models[0].state_dict(), models[1].state_dict())
    assert_close(*(optimizer.state_dict()["state"] for optimizer in optimizers))
    assert step.report().compilations == 1


def test_it_notices_modes_shapes_frozen_parameters_and_threads():
    model = Net()
    step = gradatim.training_step(model, optim.SGD(model.parameters(), lr=0.1))
    step(*batch())
    model.eval().body[0].requires_grad_(False)
    before = copy.deepcopy(model.state_dict())
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        step(*batch(9))
        assert step.report().threads == 3
    finally:
        torch.set_num_threads(threads)
    changed = [name for name, x in model.state_dict().items() if not x.equal(before[name])]
    assert changed == ["body.1.weight", "body.1.bias", "body.3.weight", "body.3.bias"]


def sgd_step(model, loss_fn):
    return gradatim.training_step(model, optim.SGD(model.parameters(), lr=0.1), loss_fn=loss_fn)


def test_a_gradient_that_would_be_lost_is_refused():
    model, x = nn.Linear(2, 2), torch.ones(2)
    step = sgd_step(model, lambda x: model(x).sum())
    step(x)
    for argument in (model(x), model.bias):
        with pytest.raises(gradatim.Error, match=r"an argument .* requires a gradient"):
            step(argument)
    tied = model.weight.t()
    with pytest.raises(gradatim.Error, match="computed beforehand"):
        sgd_step(model, lambda: model(x @ tied).sum())()


def test_autocasts_cache_hides_no_weight():
    model, x = nn.Linear(2, 2), torch.ones(2)
    before = model.weight.clone()
    with torch.autocast("cpu"):
        with torch.no_grad():
            model(x)
        sgd_step(model, lambda: model(x).float().sum())()
        assert model(x).dtype == torch.bfloat16
    assert_close(model.weight, before - 0.1)


def test_a_second_model_is_watched_too():
    model, total, norm = nn.Linear(1, 1), Total(), nn.BatchNorm1d(1)
    step = sgd_step(model, lambda x: (total(model(norm(x)).sum() * 0 + 1), nn.Identity()(x)))
    x = torch.tensor([[1.0], [3.0]])
    assert [step(x)[0].item() for _ in range(2)] == [2, 3]
    norm.eval()
    step(x)
    assert (total.total, norm.num_batches_tracked, step.report().compilations) == (4, 2, 2)


def test_a_checkpoint_and_a_transformer_layer_in_eval_mode():
    model, x = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval(), torch.randn(2, 3, 4)
    expected = model(x)[..., 0].sum()
    assert_close(
        sgd_step(model, lambda: checkpoint(model, x, use_reentrant=False)[..., 0].sum())(), expected
    )
    assert_close(torch.from_numpy(gradatim.export(model.requires_grad_(False), x)(x)), model(x))


def test_each_saved_graph_keeps_its_own_keywords(tmp_path):
    model = nn.Linear(1, 1)
    step = sgd_step(model, lambda x, y, scale: (model.bias.sum(), (x - y) * scale))
    step(x=torch.ones(3), y=torch.ones(3), scale=1)
    for scale in (1, 2):
        step(y=torch.ones(2), x=torch.ones(2), scale=scale)
    assert through_file(step, tmp_path / "file")(x=[5, 6], y=[1, 1])[1].tolist() == [8, 10]


def test_a_step_that_fails_changes_nothing():
    model = Net()
    step = gradatim.training_step(model, optim.AdamW(model.parameters()))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(gradatim.Error, match="out of range"):
        step(torch.randn(2, 4), torch.tensor([0, 3]))
    assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_aux_a_budget_and_a_profile(tmp_path):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in range(8)))

    def loss_fn(x):
        y = model(x)
        with gradatim.trace_scope("loss"):
            return y.square().mean(), {"first": y[0], "note": "text"}

    def make(budget):
        step = gradatim.training_step(
            model, optim.SGD(model.parameters(), lr=0), loss_fn=loss_fn, memory_budget=budget
        )
        return step, step(x)

    x = torch.randn(2048, 16)
    step, (loss, aux) = make(None)
    assert_close((loss, aux["first"]), (model(x).square().mean(), model(x)[0]))
    assert aux["note"] == "text"
    budget = step.report().peak_bytes * 9 // 10
    assert make(budget)[0].report().peak_bytes <= budget
    with pytest.raises(gradatim.BudgetError, match="least that works"):
        make("1KiB")

    assert "loss" in step.profile(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert any('"3.0"' in text and "backward" in text for text in map(json.dumps, events))


def test_other_threads_run_during_a_step():
    model = nn.Linear(1024, 1024)
    step = gradatim.training_step(
        model, optim.SGD(model.parameters(), lr=0), loss_fn=lambda x: model(x).tanh().sum()
    )
    x = torch.ones(2048, 1024)
    step(x)
    interval, seen, go = sys.getswitchinterval(), [], threading.Event()
    other = threading.Thread(target=lambda: go.wait() and seen.append(model.weight._version))
    other.start()
    version = model.weight._version
    # Now a thread gives the interpreter up only by choice.
    sys.setswitchinterval(100)
    try:
        go.set()
        step(x)
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert seen == [version]


# ---- State


class Counter(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.register_buffer("a", torch.tensor(1.0))
        self.register_buffer("b", torch.tensor(2.0))
        self.change = change

    def forward(self):
        return self.change(self)


def new_value(self):
    self.a = self.a + 1
    return self.a


def old_value(self):
    old = self.a
    self.a = old + 1
    return old


def swap(self):
    self.a, self.b = self.b, self.a
    return self.a - self.b


def in_place(self):
    self.a += 1
    return self.a * 1


class Outer(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.middle = nn.ModuleList([Counter(change)])
        self.weight = nn.Parameter(torch.ones(()))

    def forward(self):
        return self.middle[0]() * self.weight


def through_file(step, path):
    step.save(path)
    return gradatim.load(path)


@pytest.mark.parametrize("door", ["backend", "training_step", "export"])
@pytest.mark.parametrize(
    ("change", "expected"),
    [(new_value, [2, 3, 4]), (old_value, [1, 2, 3]), (swap, [1, -1, 1]), (in_place, [2, 3, 4])],
)
def test_a_submodule_assigns_to_its_buffer(door, change, expected, tmp_path):
    model = Outer(change)
    if door == "backend":
        run = torch.compile(model, backend="gradatim", options={"strict": True})
    elif door == "training_step":
        run = gradatim.training_step(model, optim.SGD(model.parameters(), lr=0))
    else:
        run = through_file(gradatim.export(model), tmp_path / "file")
        assert model.middle[0].a == 1
    assert [run().item() for _ in range(3)] == expected


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.tensor(1.0))

    def forward(self, x):
        self.total = self.total + x
        return self.total


def test_an_exported_buffer_needs_only_numpy(tmp_path):
    gradatim.export(Total(), (torch.tensor(0.0),)).save(tmp_path / "file")
    code = """if True:
        import sys
        sys.modules["torch"] = None
        import gradatim
        step = gradatim.load(sys.argv[1])
        print(step(2), step(input=3), step.read_state("total"))"""
    assert (
        subprocess.check_output([sys.executable, "-c", code, tmp_path / "file"], text=True)
        == "3.0 6.0 6.0\n"
    )


def keep_plain(self):
    self.a = self.a + 1
    self.last = self.a


def keep_in_list(self):
    self.history["losses"].append(self.a + 1)


def grow(self):
    self.a = self.a.repeat(2)


def read(self):
    self.b += 1
    return self.a if self.a > 0 else self.b


def assign_data(self):
    self.a.data = self.b * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (keep_plain, r"a tensor in middle\.0\.last"),
        (keep_in_list, r"a tensor in middle\.0\.history\['losses'\]\[0\]"),
        (grow, r"middle\.0\.a is torch.float32\[\], and cannot be assigned torch.float32\[2\]"),
        (read, r"test_whole_steps\.py:\d+, in middle\.0: .* read a value"),
        (lambda self: torch.special.airy_ai(self.a), "aten.special_airy_ai"),
        (assign_data, r"assignment to \.data"),
        (lambda self: self.a.numpy(), "reading a value"),
        (lambda self: self.a.tolist(), "reading a value"),
        (lambda self: copy.deepcopy(self.a), "deep copy"),
        (lambda self: self.recent.append(self.a + 1), r"a tensor in middle\.0\.recent\[0\]"),
        (gradatim.compiler.disable(new_value), "new_value is disabled"),
    ],
)
def test_a_failed_export_says_why_and_leaves_the_module_alone(change, message):
    model = Outer(change)
    model.forward = lambda: model.middle[0]()
    inner = model.middle[0]
    inner.history, inner.recent = {"losses": []}, collections.deque()
    attributes, buffers = dict(vars(inner)), dict(inner._buffers)
    with pytest.raises(gradatim.Error, match=message):
        gradatim.export(model)
    assert vars(inner).keys() == attributes.keys()
    assert all(inner._buffers[name] is buffer for name, buffer in buffers.items())
    assert (inner.history, inner.a, inner.b) == ({"losses": []}, 1, 2)


def test_a_saved_step_trains_on(tmp_path):
    model = Net()
    step = gradatim.training_step(model, optim.AdamW(model.parameters(), lr=0.1))
    batches = [batch(6), batch(3)]
    for x, y in batches:
        step(x, y)
    loaded = through_file(step, tmp_path / "file")
    for x, y in batches:
        assert loaded(x.numpy(), y.numpy()) == step(x, y).item()
    np.testing.assert_array_equal(loaded.read_state("body.0.weight"), model.body[0].weight.detach())
    loaded.write_state("optimizer.lr", 0)
    assert loaded(*batches[0]) == loaded(*batches[0])
    with pytest.raises(gradatim.Error, match=r"pass one of:\n  \(f32\[6,4\], i64\[6\]\)"):
        loaded(*batch(5))


def test_sgd_on_a_square(tmp_path):
    model = nn.ParameterDict({"w": torch.tensor(1.0)})
    step = gradatim.training_step(
        model, optim.SGD(model.parameters(), lr=0.125), loss_fn=lambda: model["w"] ** 2
    )
    step()
    assert model["w"] == 0.75
    loaded = through_file(step, tmp_path / "file")
    loaded()
    assert loaded.read_state("w") == 0.5625


def test_a_saved_step_trains_on_in_the_c_example(tmp_path):
    model = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1), nn.Flatten(0))
    step = gradatim.training_step(
        model,
        optim.AdamW(model.parameters(), lr=0.01),
        loss_fn=lambda x, y: functional.mse_loss(model(x), y),
    )
    step(torch.zeros(32, 2), torch.zeros(32))
    step.save(tmp_path / "file")
    lines = subprocess.check_output(
        ["gradatim-simulation", tmp_path / "file", tmp_path / "trained"], text=True
    )
    first, *_, last = (float(line.split()[-1]) for line in lines.splitlines())
    assert last < first / 100


# ---- Pure modules


class Block(nn.Module):
    captures = 0

    def __init__(self, scale):
        super().__init__()
        self.linear, self.scale = nn.Linear(4, 4), scale

    def forward(self, x):
        Block.captures += 1
        return x + self.scale * functional.dropout(self.linear(x), 0.5).tanh()


def test_pure_modules_are_captured_once_for_each_setting():
    def train(prepare):
        torch.manual_seed(0)
        Block.captures = 0
        model = nn.Sequential(*(Block(0.5 if i < 9 else 2) for i in range(10)))
        model = prepare(model) or model
        step = gradatim.training_step(
            model, optim.SGD(model.parameters(), lr=0.1), loss_fn=lambda x: model(x).sum()
        )
        return [step(torch.ones(3, 4)), *model.parameters()], Block.captures

    plain, _ = train(lambda _: None)
    for prepare in (
        lambda m: gradatim.mark_pure_modules(m, ["Block"]),
        lambda m: nn.Sequential(*map(gradatim.PureModule, m)),
    ):
        results, captures = train(prepare)
        assert_close(results, plain)
        # Twice each, to see that it is pure. The first block's input requires no gradient.
        assert captures == 6
    with pytest.raises(ValueError, match="Block, Linear"):
        gradatim.mark_pure_modules(Block(1), ["Blok"])


def test_a_pure_module_may_return_a_view():
    model = nn.Sequential(gradatim.PureModule(nn.Flatten(0)))

    def forward(x):
        h = x + 1
        model[0](h).mul_(2)
        return h

    model.forward = forward
    assert gradatim.export(model, torch.zeros(1, 2))([[0, 1]]).tolist() == [[2, 4]]


def test_what_is_not_pure_is_refused():
    model = Total()
    with pytest.raises(gradatim.Error):
        gradatim.export(gradatim.PureModule(model), (torch.tensor(0.0),))
    impure = gradatim.assume_pure(lambda x: x + model.total)
    assert impure(torch.tensor(1.0)) == 2
    model.forward = impure
    with pytest.raises(gradatim.Error, match="neither an argument"):
        gradatim.export(model, (torch.tensor(0.0),))


def test_ctrl_c_during_a_step_leaves_its_whole_update(monkeypatch):
    model = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
    eager = copy.deepcopy(model)
    x = torch.randn(1, 2, 4, 4)
    eager(x).sum().backward()
    optim.SGD(eager.parameters(), lr=0.1).step()
    run = captured_loss.run

    def run_and_press(*args):
        run(*args)
        raise KeyboardInterrupt

    monkeypatch.setattr(captured_loss, "run", run_and_press)
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    step = gradatim.training_step(model, optimizer, loss_fn=lambda x: model(x).sum())
    with pytest.raises(KeyboardInterrupt):
        step(x)
    assert_close(model.state_dict(), eager.state_dict())


def test_errors_carry_a_code():
    model = nn.Embedding(3, 2)
    optimizer = optim.SGD(model.parameters(), lr=0.1)

    def code_of(argument, **options):
        step = gradatim.training_step(model, optimizer, loss_fn=lambda x: model(x).sum(), **options)
        with pytest.raises(gradatim.Error) as raised:
            step(argument)
        return raised.value.code

    assert code_of(torch.tensor([3])) == "index_out_of_range"
    assert code_of(torch.tensor([0]), memory_budget=1) == "over_budget"
    assert code_of(torch.zeros(1, requires_grad=True) + 1) == "invalid"
