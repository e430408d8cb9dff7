"""bf16, as an option and through autocast, against PyTorch's autocast."""

import json
import zipfile

import gradatim
import pytest
import torch
from command_line import gradatim as run
from command_line import metrics
from safetensors.torch import load_file

from peers.torch_models import make_task


def one_step(name, way):
    """The loss, and what plain SGD took from each parameter."""
    torch.manual_seed(0)
    task = make_task(name, tiny=True, dropout=0)
    before = {key: x.detach().clone() for key, x in task.model.named_parameters()}
    optimizer = torch.optim.SGD(task.model.parameters(), lr=1)

    def under_autocast(*batch):
        with torch.autocast("cpu", torch.bfloat16):
            return task.loss(*batch)

    if way == "option":
        step = gradatim.training_step(task.model, optimizer, loss_fn=task.loss, precision="bf16")
        loss = step(*task.batch)
        assert "precision bf16" in repr(step.report())
    elif way == "training_step":
        loss = gradatim.training_step(task.model, optimizer, loss_fn=under_autocast)(*task.batch)
    else:
        torch._dynamo.reset()
        strict = {"backend": "gradatim", "fullgraph": True, "options": {"strict": True}}
        loss_of = task.loss if way in ("eager", "f32") else torch.compile(task.loss, **strict)
        with torch.autocast("cpu", torch.bfloat16, enabled=way != "f32"):
            loss = loss_of(*task.batch)
        loss.backward()
        optimizer.step()
    return loss.item(), {key: before[key] - x for key, x in task.model.named_parameters()}


@pytest.mark.parametrize("way", ["option", "training_step", "backend"])
@pytest.mark.parametrize("name", ["llama", "gpt2", "convnext"])
def test_the_loss_and_every_gradient_follow_autocast(name, way):
    # Under autocast, PyTorch's own gradient for a norm's bias is 6% off in this ConvNeXt.
    expected_loss, expected = one_step(name, "f32" if name == "convnext" else "eager")
    loss, gradients = one_step(name, way)
    assert loss == pytest.approx(expected_loss, rel=1e-3)
    for key, gradient in gradients.items():
        assert gradient.dtype == torch.float32
        assert (gradient - expected[key]).norm() <= 0.03 * expected[key].norm(), key


def test_a_step_file_takes_it_when_loaded(tmp_path):
    torch.manual_seed(0)
    model, x = torch.nn.Linear(8, 8, bias=False), torch.randn(4, 8)
    gradatim.export(model, (x,)).save(tmp_path / "step.gstep")
    found = gradatim.load(tmp_path / "step.gstep", precision="bf16")(x.numpy())
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.tensor(found).equal(model(x).float())
    with pytest.raises(ValueError, match="must be 'f32' or 'bf16'"):
        gradatim.load(tmp_path / "step.gstep", precision="f16")


def test_a_step_file_keeps_it_and_its_budget(tmp_path):
    torch.manual_seed(0)
    model, x = torch.nn.Linear(8, 8, bias=False), torch.randn(4, 8)
    step = gradatim.training_step(
        model,
        torch.optim.SGD(model.parameters(), lr=0.1),
        loss_fn=lambda x: model(x).square().sum(),
        precision="bf16",
        memory_budget="1MiB",
    )
    step(x)
    path = tmp_path / "step.gstep"
    step.save(path)
    exact = model(x).square().sum().item()
    assert gradatim.load(path)(x.numpy()) == step(x).item() != pytest.approx(exact)
    assert gradatim.load(path, precision="f32")(x.numpy()) == pytest.approx(exact)
    for given, kept in [(None, 2**20), (0, None)]:
        gradatim.load(path, memory_budget=given).save(tmp_path / "again.gstep")
        with zipfile.ZipFile(tmp_path / "again.gstep") as file:
            assert json.loads(file.read("manifest.json")).get("memory_budget") == kept


@pytest.mark.usefixtures("gpt2_workspace")
def test_the_trainer_follows_f32_and_keeps_its_state_in_f32(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    train = ["train", "model.name=model", "data.train=chats.jsonl", "optimizer.lr=1e-3"]
    train += ["train.steps=5", "train.save_every=5"]
    assert "bf16" not in run(*train, "output=f32")[1]
    assert "This CPU has no bf16 instructions" in run(*train, "train.precision=bf16")[1]
    exact, rounded = ([line["loss"] for line in metrics(name)] for name in ("f32", "output"))
    assert exact != rounded == pytest.approx(exact, rel=1e-2)
    state = load_file("output/checkpoints/step-5/rank-0.safetensors")
    assert torch.bfloat16 not in {x.dtype for x in state.values()}
