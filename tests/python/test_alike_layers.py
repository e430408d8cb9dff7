"""Layers that record the same ops are compiled once, with no marking, and change no result."""

import gradatim
import pytest
import torch
import transformers
from torch import nn, optim
from torch.nn import functional
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from twins import Twins

pytestmark = pytest.mark.filterwarnings("ignore:this step runs its Python again")

LAYERS = 10
WIDTH = 64
# Beside the first, which needs no gradient for its input.
ALIKE = LAYERS - 1


class Block(nn.Module):
    gain = 0.5

    def __init__(self, index):
        super().__init__()
        self.index = index
        self.norm = nn.RMSNorm(WIDTH)
        self.gate, self.up = (nn.Linear(WIDTH, 4 * WIDTH, bias=False) for _ in range(2))
        self.down = nn.Linear(4 * WIDTH, WIDTH, bias=False)
        self.dropout = nn.Dropout(0.0)

    def forward(self, x, cache):
        h = self.norm(x)
        return x + self.down(self.dropout(self.hidden(h, cache) * self.gain))

    def hidden(self, h, cache):
        return functional.silu(self.gate(h)) * self.up(h)


class HasLayerNorm(Block):
    def __init__(self, index):
        super().__init__(index)
        self.norm = nn.LayerNorm(WIDTH)


class WritesCache(Block):
    def hidden(self, h, cache):
        cache[self.index] = super().hidden(h, cache)
        return cache[self.index]


class ReadsCache(WritesCache):
    def hidden(self, h, cache):
        return super().hidden(h, cache) + cache[self.index // 4]


class ScalesByDepth(Block):
    def hidden(self, h, cache):
        return super().hidden(h, cache) / (1 + self.index)


class BranchesOnDepth(Block):
    def hidden(self, h, cache):
        return super().hidden(h.cumsum(0) if self.index == LAYERS - 1 else h, cache)


class DiffersInside(Block):
    def hidden(self, h, cache):
        return super().hidden(h.tanh() if self.index == LAYERS // 2 else h, cache)


class WritesBuffer(Block):
    def __init__(self, index):
        super().__init__(index)
        self.register_buffer("seen", torch.zeros(()))

    def hidden(self, h, cache):
        self.seen += h.detach().mean()
        return super().hidden(h, cache) + self.seen


class Checkpointed(Block):
    def forward(self, x, cache):
        return checkpoint(super().forward, x, cache, use_reentrant=False)


class Stack(nn.Module):
    def __init__(self, kind=Block):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.ModuleList(map(kind, range(LAYERS)))
        self.order = list(range(LAYERS))

    def forward(self, x):
        cache = {}
        for i in self.order:
            x = self.layers[i](x, cache)
        return x.square().mean()


def batches(count=2):
    return torch.randn(count, 2, WIDTH, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def shared_layers():
    """Counts them. Updates would count as shared calls too, so a hook leaves those to PyTorch."""
    with register_optimizer_step_post_hook(lambda *_: None):
        yield lambda step: step.report().shared_calls // 2


@pytest.mark.parametrize(
    ("kind", "shared"),
    [
        (Block, ALIKE),
        (HasLayerNorm, ALIKE),
        (WritesCache, ALIKE),
        (WritesBuffer, ALIKE),
        (BranchesOnDepth, ALIKE - 1),
        (DiffersInside, ALIKE - 1),
        (ReadsCache, 0),
        (ScalesByDepth, 0),
        (Checkpointed, ALIKE),
    ],
)
def test_layers_are_shared_only_if_their_index_changes_no_op(kind, shared, shared_layers):
    twins = Twins(Stack(kind), nn.Module.__call__)
    twins.compare(batches())
    assert shared_layers(twins.step) == shared


def tie(model):
    model.layers[5].up.weight = model.layers[2].up.weight


def call_twice(model):
    model.order += model.order


def hook_a_gradient(module, arguments, y):
    y.register_hook(lambda gradient: gradient * 3)


CHANGES = {
    "attribute": lambda model: setattr(model.layers[6], "gain", 2.0),
    "class": lambda model: setattr(model.layers[6], "__class__", ScalesByDepth),
    "frozen": lambda model: model.layers[6].gate.requires_grad_(False),
    "hook": lambda model: model.layers[6].up.register_forward_hook(lambda m, x, y: y.tanh()),
    "hook_on_gradient": lambda model: model.layers[6].up.register_forward_hook(hook_a_gradient),
    "rate": lambda model: setattr(model.layers[6].dropout, "p", 1.0),
    "tied": tie,
    "twice": call_twice,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_later_change_to_one_layer_is_seen(change):
    twins = Twins(Stack(), nn.Module.__call__)
    twins.compare(batches(1))
    for model in (twins.model, twins.eager):
        CHANGES[change](model)
    twins.compare(batches())


def test_each_layer_has_its_own_effects_in_python():
    def loss(model, x):
        seen = []
        with model.layers[3].down.register_forward_hook(lambda m, x, y: seen.append(y.detach())):
            return model(x), seen

    Twins(Stack(), loss).compare(batches())


def test_masks_are_those_of_layers_that_are_not_shared(shared_layers):
    class Labelled(Block):
        def hidden(self, h, cache):
            y = super().hidden(h, cache)
            with gradatim.trace_scope(f"part{self.index}"):
                return y.clone()

    results = []
    for kind, shared in ((Block, ALIKE - 1), (Labelled, 0)):
        model = Stack(kind)
        for layer in model.layers:
            layer.dropout.p = 0.5
        model.layers[-1].eval()
        step = gradatim.training_step(model, optim.SGD(model.parameters(), 0.01))
        results.append(([step(x) for x in batches()], model.state_dict()))
        assert shared_layers(step) == shared
    assert_close(*results)


def test_a_llama_with_its_cache_is_shared_and_profiled_by_layer(shared_layers, tmp_path):
    sizes = {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=32, num_hidden_layers=LAYERS, **sizes)
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config)
    twins = Twins(model, lambda model, x: model(x, labels=x, use_cache=True).loss)
    twins.compare(torch.randint(32, (2, 1, 4)))
    assert shared_layers(twins.step) == LAYERS

    twins.step.profile(tmp_path / "trace.json")
    trace = (tmp_path / "trace.json").read_text()
    assert all(f"model.layers.{i}.mlp.up_proj" in trace for i in range(LAYERS))


def test_the_report_gives_time_by_pass_and_what_threads_share():
    twins = Twins(Stack(), nn.Module.__call__)
    twins.compare(batches(1))
    report = twins.step.report()
    assert sum(report.passes.values()) == pytest.approx(report.compile_seconds)
    assert f"{max(report.passes, key=report.passes.get)} " in str(report)
    assert f"{report.kernels_compiled} compiled" in str(report)
    assert ("from the disk cache" in str(report)) == report.is_plan_cached
    assert f"{report.barriers} barrier" in str(report)
    assert 0 <= report.serial_share <= 1
    assert report.packed_bytes > 0
