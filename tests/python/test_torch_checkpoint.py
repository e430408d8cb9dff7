"""`torch.utils.checkpoint` saves memory and equals eager mode, in a whole step and the backend."""

import threading
from functools import partial

import gradatim
import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint as renamed
from torch.utils.checkpoint import checkpoint_sequential


def eager(model, loss_fn, wrap=lambda function: function):
    optimizer, loss_fn = torch.optim.SGD(model.parameters(), lr=0.1), wrap(loss_fn)

    def step(*args):
        optimizer.zero_grad()
        loss_fn(*args).backward()
        optimizer.step()

    return step


def backend(model, loss_fn, strict=True):
    torch._dynamo.reset()
    wrap = partial(torch.compile, backend="gradatim", fullgraph=True, options={"strict": strict})
    return eager(model, loss_fn, wrap)


def whole_step(model, loss_fn):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    return gradatim.training_step(model, optimizer, loss_fn=loss_fn)


def assert_trains_as_eager(way, make, forward):
    states = []
    for train in (way, eager):
        torch.manual_seed(0)
        model = make()
        step = train(model, lambda x, model=model: forward(model, x).sin().mean())
        for _ in range(2):
            step(torch.randn(8, 4))
        states.append(model.state_dict())
    assert_close(*states)


def normalized():
    block = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.0), nn.BatchNorm1d(4), nn.Tanh())
    return nn.Sequential(nn.Linear(4, 4), block)


@pytest.mark.parametrize("way", [backend, whole_step])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_shared_batch_norm(way, reentrant):
    def forward(model, x):
        block = partial(renamed, model[1], use_reentrant=reentrant)
        h = model[0](x)
        block(h * 3)  # Unused, and so never run again.
        return block(block(h))

    assert_trains_as_eager(way, normalized, forward)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_around_a_compiled_batch_norm(reentrant):
    wraps = iter([partial(torch.compile, backend="gradatim"), lambda block: block])

    def make():
        model = normalized()
        model.block = next(wraps)(model[1].forward)
        return model

    assert_trains_as_eager(
        eager, make, lambda m, x: renamed(m.block, m[0](x), use_reentrant=reentrant)
    )


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("counts", torch.zeros(2))

    def forward(self, x):
        self.counts[0].add_(1)
        y = super().forward(x).tanh()
        self.counts[1].add_(1)
        return x + y


@pytest.mark.filterwarnings("ignore:Gradatim cannot compile")
@pytest.mark.parametrize("way", [partial(backend, strict=False), whole_step])
def test_the_second_run_stops_early(way):
    assert_trains_as_eager(way, Counting, partial(renamed, use_reentrant=False))


def test_nested_checkpoints():
    def forward(model, x):
        inner = partial(renamed, model[1], use_reentrant=False)
        return renamed(lambda x: inner(inner(model[0](x))), x, use_reentrant=False)

    assert_trains_as_eager(whole_step, normalized, forward)


def test_a_reentrant_checkpoint_of_data_trains_nothing_inside():
    with pytest.warns(UserWarning, match="None of the inputs"):
        assert_trains_as_eager(
            whole_step, normalized, lambda m, x: checkpoint_sequential(m, 2, x, use_reentrant=True)
        )


@pytest.mark.parametrize("way", [backend, whole_step])
def test_the_second_run_draws_alike(way):
    model = nn.Sequential(nn.PReLU(), nn.Dropout(0.5), nn.BatchNorm1d(4, momentum=0.5))
    seen = torch.zeros(4)

    def block(x):
        h = model[:2](x)
        return model[2](h), h.detach().mean(0)

    def loss_fn(x):
        y, mean = renamed(block, x, use_reentrant=False)
        seen.copy_(mean)
        return y.sin().sum()

    way(model, loss_fn)(torch.randn(64, 4))
    assert_close(model[2].running_mean, 0.75 * seen)


def peak_of(model, loss_fn, *args):
    step = whole_step(model, loss_fn)
    step(*args)
    return step.report().peak_bytes


@pytest.mark.parametrize("reentrant", [False, True])
def test_it_lowers_the_peak_of_a_step(reentrant):
    def block():
        return nn.Sequential(nn.Linear(8, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 8))

    first, model = nn.Linear(8, 8), nn.Sequential(*(block() for _ in range(6)))
    both, x = nn.Sequential(first, model), torch.randn(1024, 8)
    plain = peak_of(both, lambda: both(x).sum())
    less = peak_of(both, lambda: checkpoint_sequential(model, 6, first(x), reentrant).sum())
    assert less < 0.7 * plain


def test_gradient_checkpointing_in_transformers():
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=128,
        num_hidden_layers=4,
        num_attention_heads=2,
    )
    ids, peaks, states = torch.randint(32, (8, 32)), [], []
    for is_enabled in (False, True):
        torch.manual_seed(0)
        model = transformers.LlamaForCausalLM(config)
        if is_enabled:
            model.gradient_checkpointing_enable()
        peaks.append(peak_of(model, partial(model, ids, labels=ids, use_cache=False)))
        states.append(model.state_dict())
    assert peaks[1] < 0.7 * peaks[0]
    assert_close(*states)


def test_another_thread_gets_pytorchs_own_during_a_capture():
    model, x, slopes = nn.Linear(2, 2), torch.zeros(1, requires_grad=True), []

    def differentiate():
        slopes.extend(torch.autograd.grad(renamed(torch.sin, x, use_reentrant=False), x))

    def loss_fn():
        thread = threading.Thread(target=differentiate)
        thread.start()
        thread.join()
        raise KeyError

    with pytest.raises(KeyError):
        whole_step(model, loss_fn)()
    assert slopes == [1]
    assert "__dynamo_disable" not in vars(renamed.__wrapped__)


def test_an_export_runs_the_function_once():
    class Model(nn.Sequential):
        def forward(self, x):
            return renamed(self[1], self[0](x), use_reentrant=True)

    model, x = Model(*normalized()), torch.randn(8, 4)
    exported = gradatim.export(model, x)
    assert_close(exported(x.numpy()), model(x).detach().numpy())
    assert exported.read_state("1.2.num_batches_tracked") == 1
