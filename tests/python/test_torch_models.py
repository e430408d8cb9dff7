"""Unmodified models train as they do in eager PyTorch, as one graph with no op left to PyTorch."""

import gradatim
import opinfo
import pytest
import torch

from peers.torch_models import CLASSIFIERS, NAMES, make_task

STEPS = 5


def losses(name, way, dropout=0, seed=0):
    torch.manual_seed(0)
    task = make_task(name, tiny=True, dropout=dropout)
    # A classifier's loss on four pictures falls so fast that a higher rate would magnify rounding.
    optimizer = torch.optim.AdamW(task.model.parameters(), lr=1e-5 if name in CLASSIFIERS else 1e-3)
    torch.manual_seed(seed)
    if way == "training_step":
        step = gradatim.training_step(task.model, optimizer, loss_fn=task.loss)
        return [step(*task.batch).item() for _ in range(STEPS)], step

    torch._dynamo.reset()
    loss_of = (
        task.loss
        if way == "eager"
        else torch.compile(task.loss, backend="gradatim", fullgraph=True, options={"strict": True})
    )
    found = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(*task.batch)
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found, None


@pytest.mark.parametrize("way", ["training_step", "backend"])
@pytest.mark.parametrize("name", NAMES)
def test_five_steps_follow_eager(name, way):
    expected, _ = losses(name, "eager")
    assert expected[-1] < expected[0]
    assert losses(name, way)[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("way", ["training_step", "backend"])
@pytest.mark.parametrize("name", ["gpt2", "convnext", "lstm"])
def test_manual_seed_repeats_a_run_with_dropout(name, way):
    first, again, other = (losses(name, way, 0.2, seed)[0] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("name", "composites"),
    [
        ("gpt2", ["attention", "layer_norm", "linear_cross_entropy"]),
        ("llama", ["attention", "linear_cross_entropy"]),
        ("vit", ["convolution"]),
    ],
)
def test_layers_map_to_composites(name, composites):
    text = losses(name, "training_step")[1].ir("recorded")
    assert [composite for composite in composites if f'name="{composite}_grad"' not in text] == []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", opinfo.listed_as_passing()[::8])
def test_a_sample_of_opinfo(name):
    assert opinfo.check(opinfo.OPS[name], most_samples=3) == ("passes", "")
