"""Python that reads values in a whole step, against eager PyTorch."""

import json
import math
import warnings

import gradatim
import numpy as np
import pytest
import torch
from torch import distributions, nn
from twins import Twins


def batches(count=6):
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(6, 4, generator=generator) + (-1) ** i for i in range(count)]


def either(model, x):
    y = model(x)
    return y.square().mean() if x.mean() > 0 else y.abs().mean()


def nested(model, x):
    y = model(x)
    if y.mean() > 0:
        y = y.tanh() if x[0, 0] > 0 else y.sin()
    while y.abs().max() > 1:
        y = y / 2
    return y.square().mean()


def guarded_index(model, x):
    index = (x.mean() > 0).long() * 100
    y = model(x)
    return y.index_select(0, index[None]).sum() if index < len(y) else y.mean()


READS = {
    "if": either,
    "nested": nested,
    "guarded index": guarded_index,
    "slice": lambda m, x: m(x)[: (x > 0).sum().item() // 5 + 1].sum(),
    "range": lambda m, x: sum(m(x * i).sum() for i in range(1 + (x.mean() > 0).sum().item())),
    "math": lambda m, x: m(x).sum() * math.sqrt(x.abs().max().item()),
    "float": lambda m, x: m(x).sum() * float(x[0, 0]),
    "tolist": lambda m, x: m(x).sum() * sum(x[0].tolist()),
    "numpy": lambda m, x: m(x).sum() * np.median(x.numpy()),
    "format": lambda m, x: m(x).sum() * len(f"{x.sum().item():.1f} {x[0]}"),
    "equal": lambda m, x: m(x).sum() * torch.equal(x.mean().sign(), torch.ones(())),
    "allclose": lambda m, x: m(x).sum() * torch.allclose(x, x.abs(), atol=3),
    "is": lambda m, x: m(x).sum() * (2 if (x.mean().item() > 0) is True else 3),
    "in": lambda m, x: m(x).sum() * (1 in x.sum(1).sign()),
    "key": lambda m, x: m(x).sum() * {-1: 2, 1: 3}[x.mean().sign().long().item()],
    "max": lambda m, x: m(x).sum() / max(x.mean().item(), 0.5),
    "json": lambda m, x: m(x).sum() * len(json.dumps([x.argmax().item()])),
    "checkpoint": lambda m, x: torch.utils.checkpoint.checkpoint(either, m, x, use_reentrant=False),
}


@pytest.mark.parametrize("name", READS)
def test_a_step_follows_the_values_that_it_reads(name):
    Twins(nn.Linear(4, 3), READS[name]).compare(batches() * 2)


def test_a_bool_is_plain_beside_a_check_that_is_not_pytorchs():
    def loss(model, x):
        model._check_input(x)
        return model(x).sum() * (2 if (x.mean() > 0).item() is True else 3)

    model = nn.Linear(4, 3)
    model._check_input = torch.is_tensor
    Twins(model, loss).compare(batches(2))


def test_captures_with_and_without_stand_ins_share_no_decisions():
    def loss(model, x, numbers):
        first, second = numbers[0].item(), int(numbers[1])
        # That takes no stand-in, so from then on `first` is a decision too.
        return model(x).sum() * (len(json.dumps(first)) + 5 if second == 0 else second)

    twins, x = Twins(nn.Linear(4, 3), loss), batches(1)[0]
    twins.compare((x, torch.tensor(pair)) for pair in [(7, 1), (7, 0), (1, 2), (7, 1)])


def test_each_path_is_captured_once():
    twins = Twins(nn.Linear(4, 3), either)
    twins.compare(batches(12))
    assert (twins.step.captures, twins.step.report().compilations) == (2, 2)


def test_a_branch_on_a_large_computation_is_found_by_a_program():
    def loss(model, x):
        y = model(x.repeat(64, 1))
        return y.square().mean() if y.mean() > model(x * 0).mean() else y.abs().mean()

    twins = Twins(nn.Sequential(nn.Linear(4, 256), nn.Tanh(), nn.Linear(256, 256)), loss)
    twins.compare(batches(8))
    assert (twins.step.captures, twins.step.report().compilations) == (2, 3)


ARITHMETIC = {
    "scale": lambda m, x: m(x).sum() / (x.abs().mean().item() + 1e-3),
    "count": lambda m, x: m(x).sum() / (x > 0).sum().item(),
    "no gradient": lambda m, x: m(x).square().mean() * m(x).abs().mean().item(),
    "operators": lambda m, x: (
        m(x).sum() * (-abs(1 - x[0, 0].item() ** 2) % 0.7 + 3 // x.norm().item())
    ),
    "integers": lambda m, x: m(x).sum() * ((x.argmax().item() * 3 - 7) // 2 % 5 / 2),
    "alpha": lambda m, x: torch.add(m(x), m(x * 2), alpha=x[0, 0].item()).square().mean(),
    "clamp": lambda m, x: m(x).clamp(-0.1, x.abs().mean().item()).sum(),
    "full": lambda m, x: (m(x) - torch.full((3,), x.mean().item())).square().mean(),
    "tensor": lambda m, x: (m(x) * torch.tensor([x.min().item(), 1, x.max().item()])).sum(),
    "where": lambda m, x: torch.where(m(x) > 0, m(x), x.mean().item()).square().sum(),
    "bytes": lambda m, x: (m(x) * ((x[:, :3] > 0).byte() / (x.argmax().item() + 300))).sum(),
    "half": lambda m, x: m(x).sum() * ((x.max().half() / (1e5 + x.mean().item())).float() * 1e4),
    "double": lambda m, x: (
        (m(x).double().where(x[:, :3] > 9, 1 + x.mean().item() / 1e9) - 1).sum() * 1e9
    ),
    "long": lambda m, x: (m(x) * (x.argmax(1, True) * x.mean().item())).mean(),
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_a_number_that_goes_into_arithmetic_is_not_speculated_on(name):
    twins = Twins(nn.Linear(4, 3), ARITHMETIC[name])
    twins.compare(batches())
    assert twins.step.captures == 1


def test_numbers_are_returned_as_numbers():
    def loss(model, x):
        y = model(x)
        return y.sum(), {"mean": y.mean().item(), "right": (y > 0).sum().item() * 2}

    twins = Twins(nn.Linear(4, 3), loss)
    _, aux = twins.compare(batches())
    assert (type(aux["mean"]), type(aux["right"]), twins.step.captures) == (float, int, 1)


@pytest.mark.filterwarnings("ignore:this step runs its Python again")
def test_a_log_gets_plain_numbers_and_compiles_nothing():
    def loss(model, x):
        value = either(model, x)
        model.log.append({"loss": value.item()})
        model.total += value.item()
        return value

    model = nn.Linear(4, 3)
    model.log, model.total = [], 0.0
    twins = Twins(model, loss)
    twins.compare(batches(8))
    assert [type(entry["loss"]) for entry in model.log] == [float] * 8
    assert type(model.total) is float
    assert model.total == pytest.approx(twins.eager.total, rel=1e-5)
    assert twins.step.report().compilations <= 4


def test_a_retry_updates_buffers_once():
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    Twins(model, either).compare([x for x in batches(4) for _ in range(3)])
    assert model[1].num_batches_tracked == 12


def test_a_real_failure_on_the_right_path_is_raised_and_changes_nothing():
    def loss(model, x, index):
        return model(x)[index].sum() if x.mean() > 0 else model(x).sum()

    twins = Twins(nn.Linear(4, 3), loss)
    x = batches()[0]
    twins.compare([(x, torch.tensor([1]))])
    with pytest.raises(gradatim.Error, match="out of range"):
        twins.step(x, torch.tensor([9]))
    twins.compare([(-x, torch.tensor([9])), (x, torch.tensor([2]))])


def test_dividing_a_number_by_zero_fails():
    twins = Twins(nn.Linear(4, 3), lambda m, x: m(x).sum() * (1 / (x > 0).sum().item()))
    twins.compare(batches(1))
    with pytest.raises(gradatim.Error, match="divided by zero"):
        twins.step(-torch.ones(6, 4))


class Dropping(nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.rate = rate
        self.layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(12))

    def forward(self, x):
        kept = 0
        for layer in self.layers:
            if torch.rand([]) < self.rate:
                continue
            x, kept = x + layer(x).tanh(), kept + 1
        return x.square().mean(), kept


def dropping_step(rate, **options):
    torch.manual_seed(0)
    model = Dropping(rate)
    return gradatim.training_step(model, torch.optim.SGD(model.parameters(), 1e-3), **options)


def test_layerdrop_keeps_its_rate_with_a_bounded_number_of_programs():
    step = dropping_step(0.1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kept = [step(torch.ones(2))[1] for _ in range(1000)]
    assert 1 - np.mean(kept) / 12 == pytest.approx(0.1, abs=0.008)
    assert step.report().compilations <= 16
    assert ["run uncompiled" in str(one.message) for one in caught] == [True]


def test_a_retry_keeps_its_random_numbers():
    model = nn.Linear(4, 3)

    def loss(x):
        drawn = torch.rand([])
        is_low = bool(drawn < 0.25)
        return model(x).sum() * (1 + is_low), (drawn, is_low)

    step = gradatim.training_step(model, torch.optim.SGD(model.parameters(), 0), loss_fn=loss)
    torch.manual_seed(0)
    seen = [step(torch.ones(4))[1] for _ in range(400)]
    assert all((drawn < 0.25) == is_low for drawn, is_low in seen)
    assert np.mean([is_low for _, is_low in seen]) == pytest.approx(0.25, abs=0.06)


def test_too_many_paths_are_an_error_under_a_budget(monkeypatch):
    monkeypatch.setattr(gradatim._torch.paths, "MAX_PATHS", 2)
    step = dropping_step(0.5, memory_budget="64MiB")
    with pytest.raises(gradatim.Error, match=r"memory budget.*layerdrop=0"):
        list(map(step, torch.ones(9, 2)))


@pytest.mark.filterwarnings("ignore:this step has compiled")
def test_calls_past_the_cap_still_train(monkeypatch):
    monkeypatch.setattr(gradatim._torch.paths, "MAX_PATHS", 2)
    twins = Twins(nn.Linear(4, 3), READS["slice"], momentum=0.9)
    twins.compare([torch.arange(24.0).view(6, 4) / 24 - i / 5 for i in (0, 1, 2, 0, 3, 1)])
    assert twins.step.report().compilations == 2


def test_a_step_file_holds_one_path_and_checks_it(tmp_path):
    twins, (positive, negative) = Twins(nn.Linear(4, 3), either), batches(2)
    twins.compare([positive])
    twins.step.save(tmp_path / "step.gstep")
    loaded = gradatim.load(tmp_path / "step.gstep")
    with pytest.raises(gradatim.Error, match="only that one path"):
        loaded(negative.numpy())
    assert loaded(positive.numpy()) == pytest.approx(twins.step(positive).item())


def test_a_cell_cannot_branch_on_its_carry():
    def loss(model, x):
        return gradatim.scan(lambda c, y: (c + y if c > 0 else c, c), x[0, 0], model(x)[:, 0])[0]

    with pytest.raises(gradatim.Error, match="inside a scan"):
        Twins(nn.Linear(4, 3), loss).step(batches()[0])


def normal(model, x):
    # Once Dynamo has run, checks are off by default.
    normal = distributions.Normal(model(x), x[0, 0] + 5, validate_args=True)
    return -normal.log_prob(x[:, :3]).mean()


def checked(model, x):
    torch._check(x[0, 0].item() > -5, lambda: "too low")
    return model(x).sum()


def in_cell(model, x):
    return gradatim.scan(lambda c, row: (c + normal(model, row[None]), c), torch.zeros(()), x)[0]


@pytest.mark.parametrize(
    ("loss", "message"),
    [(normal, "scale of Normal"), (checked, "too low"), (in_cell, "scale of Normal")],
)
def test_argument_checks_become_checks(loss, message):
    twins = Twins(nn.Linear(4, 3), loss)
    twins.compare(batches())
    with pytest.raises(gradatim.Error, match=message) as failure:
        twins.step(torch.full((6, 4), -9.0))
    assert (failure.value.code, twins.step.captures) == ("check_failed", 1)
    assert "test_branches.py:" in str(failure.value)
    twins.compare(batches(1))


def test_dynamic_rope_grows_and_shrinks():
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=16,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=8,
        rope_parameters={"rope_type": "dynamic", "factor": 2.0, "rope_theta": 100.0},
    )

    def loss(model, ids, positions):
        mask = torch.ones_like(ids)
        return model(ids, attention_mask=mask, position_ids=positions, labels=ids).loss

    ids = torch.arange(6)[None]
    twins = Twins(transformers.LlamaForCausalLM(config), loss)
    twins.compare([(ids, ids + start) for start in (0, 0, 6, 4, 9, 9, 0, 1)])


@pytest.mark.filterwarnings("error")
def test_addresses_tell_aliases_apart():
    def loss(model, x):
        y, z = model(x), model(x)
        same = [y.data_ptr() == other.data_ptr() for other in (y.T, y[1], z)]
        return y.sum(), [*same, model.weight.T.data_ptr() == model.weight.data_ptr()]

    assert Twins(nn.Linear(4, 3), loss).compare(batches(1))[1] == [True, False, False, True]
