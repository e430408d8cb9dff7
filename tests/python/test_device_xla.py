"""`gradatim train device=xla` follows the native run, on four of XLA's CPU devices."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import small_models
from command_line import assert_same_metrics, gradatim, metrics

TRAIN = ["train", "model.name=llama", "data.train=chats.jsonl", "data.eval=chats.jsonl"]
TRAIN += ["train.steps=4", "train.save_every=2", "optimizer.lr=1e-3", "model.dropout=0.1"]


@pytest.fixture(autouse=True)
def devices(gpt2_workspace, monkeypatch):
    monkeypatch.setenv("GRADATIM_PYTHON", sys.executable)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=4")
    small_models.save_model(Path("llama"), "llama")


def assert_follows(output, expected, rel=1e-4):
    assert_same_metrics(output, expected, rel)


@pytest.mark.parametrize(
    ("layout", "keys"),
    [
        ("model.mesh=fsdp:2,tensor:2 train.batch=2", "train.accumulate=2"),
        ("model.sharding=zero3", "lora.rank=2 data.pack=true"),
    ],
)
def test_it_follows_the_native_run_which_can_go_on_from_it(layout, keys):
    train = [*TRAIN, *keys.split()]
    gradatim(*train, "train.batch=4", "output=native")
    _, err = gradatim(*train, "device=xla", *layout.split())
    assert "4 cpu devices" in err
    assert_follows("output", "native")
    assert "through XLA on 4 cpu devices" in Path("output/report.html").read_text()
    assert "<h3>After" in Path("output/report.html").read_text()
    best = ["model.name=output/best", "data.eval=chats.jsonl", "train.batch=4"]
    if "lora" not in keys:
        loss = json.loads(gradatim("eval", "--json", *best, "device=xla")[0])["loss"]
        assert loss == pytest.approx(metrics()[-1]["eval_loss"], rel=1e-4)

    shutil.copytree("output", "resumed", ignore=shutil.ignore_patterns("model", "step-4"))
    gradatim(*train, "train.batch=4", "output=resumed", "train.resume=true")
    assert_follows("resumed", "native")


def test_it_skips_a_step_that_is_not_finite():
    train = ["train", *small_models.save_poisoned_run(Path()), "train.batch=2"]
    gradatim(*train, "output=native")
    assert "Skipped step 2" in gradatim(*train, "device=xla")[1]
    assert_follows("output", "native")


def test_it_rounds_to_bf16_as_the_native_run_does():
    train = [*TRAIN[:3], "train.steps=1", "train.precision=bf16"]
    gradatim(*train, "train.batch=4", "output=native")
    gradatim(*train, "device=xla", "model.sharding=zero3")
    assert_follows("output", "native", rel=1e-3)
    text, _ = gradatim("explain", "--ir", "stablehlo", *train[1:], "device=xla")
    assert "xbf16>" in text
