"""A run that is stopped in any way, and resumed, ends with the bits of an unbroken one."""

import json
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import small_models
import torch
from command_line import gradatim, metrics, refusal, result
from safetensors.torch import load

pytestmark = pytest.mark.usefixtures("gpt2_workspace")

TRAIN = ["train", "model.name=model", "data.train=chats.jsonl", "optimizer.lr=1e-2"]
RESUME = "train.resume=true"


def checkpoints(output="output"):
    return sorted(int(path.name[5:]) for path in Path(output, "checkpoints").iterdir())


def as_if_stopped(finished, step, output):
    """With the metrics of later steps, and a line that was cut short."""
    name = f"checkpoints/step-{step}"
    shutil.copytree(Path(finished, name), Path(output, name))
    lines = Path(finished, "metrics.jsonl").read_text()
    Path(output, "metrics.jsonl").write_text(lines + lines[:20])


def start(*args):
    return subprocess.Popen(["gradatim", *args], stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def steps_logged():
    log = Path("output/metrics.jsonl")
    return log.read_text().count("\n") if log.exists() else 0


def wait_for_step(process, step):
    while steps_logged() < step:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)


@pytest.mark.parametrize(
    ("keys", "stops"),
    [
        ("train.batch=2 train.steps=12", [3, 7]),
        ("train.steps=4 train.precision=bf16", [2]),
        ("train.steps=20 optimizer.warmup=10 data.eval=chats.jsonl", [4]),
        ("train.epochs=3 train.accumulate=4 lora.rank=2 model.dropout=0.1", [3, 6]),
    ],
)
def test_order_dropout_and_schedule_go_on_bit_for_bit(keys, stops):
    small_models.save_chats(Path("chats.jsonl"), count=6)
    train = [*TRAIN, *keys.split(), "train.save_every=1", "train.keep_checkpoints=99"]
    gradatim(*train, "output=unbroken")
    for step in stops:
        as_if_stopped("unbroken", step, f"from-{step}")
        _, err = gradatim(*train, RESUME, f"output=from-{step}")
        assert f"Resuming after step {step}" in err
        assert "Changed" not in err
        assert result(f"from-{step}") == result("unbroken")


def test_twenty_kills_change_nothing():
    train = [*TRAIN, "train.steps=120", "train.save_every=1", RESUME]
    gradatim(*train, "output=unbroken")
    moments = random.Random(0)
    for kill in range(20):
        with start(*train) as process:
            # Some come while it starts up, and the rest in a step or in saving one.
            if kill % 4:
                wait_for_step(process, steps_logged() + 2)
            time.sleep(moments.uniform(0, 0.01 if kill % 4 else 0.2))
            process.kill()
    gradatim(*train)
    assert result("output") == result("unbroken")
    assert checkpoints() == [119, 120]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_finishes_the_step_and_saves(number):
    train = [*TRAIN, "train.steps=1000000"]
    with start(*train) as process:
        wait_for_step(process, 3)
        assert "another run is using output" in refusal(*train, RESUME)
        process.send_signal(number)
        out, _ = process.communicate()
    assert process.returncode == 128 + number
    assert checkpoints() == [steps_logged()]
    assert b"add train.resume=true" in out
    assert Path("output/report.html").exists()
    assert f"saved at step {steps_logged()}; add train.resume=true" in refusal(*train)


def test_a_run_saves_although_its_output_has_lost_its_reader():
    with start(*TRAIN, "train.steps=1000000") as process:
        wait_for_step(process, 3)
        process.stderr.close()
        process.send_signal(signal.SIGINT)
        process.stdout.read()
    assert checkpoints() == [steps_logged()]


def test_an_adapter_does_not_resume_on_other_weights():
    train = [*TRAIN, "lora.rank=2", "train.save_every=1", RESUME]
    gradatim(*train, "train.steps=1")
    gradatim(*TRAIN, "train.steps=1", "output=tuned")
    shutil.copy("tuned/model/model.safetensors", "model")
    assert "not those that the run adapted" in refusal(*train, "train.steps=2")


def test_a_checkpoint_of_version_1_resumes():
    """The losses are those of the run that saved it."""
    shutil.copytree(Path(__file__).parents[1] / "trainer/files/run-v1", "v1")
    keys = ["model.name=v1/base", "data.train=v1/text.txt", "train.steps=4", "optimizer.lr=0.05"]
    expected = [line["loss"] for line in metrics("v1")]
    assert "Resuming after step 2" in gradatim("train", *keys, "output=v1", RESUME)[1]
    assert [line["loss"] for line in metrics("v1")] == pytest.approx(expected, rel=1e-5)


def test_a_resume_refuses_a_base_that_is_quantized_otherwise():
    small_models.save_model(Path("llama"), "llama", hidden_size=64, intermediate_size=64)
    train = [*TRAIN, "model.name=llama", "lora.rank=2", "train.steps=1", "train.save_every=1"]
    gradatim(*train)
    quantized = [*train, RESUME, "model.quantize=nf4"]
    message = "its frozen weights in another form: model.quantize was none, and is now nf4"
    assert message in refusal(*quantized)

    # As a release without that key saved it.
    file = Path("output/trainer.json")
    state = json.loads(file.read_text())
    state["settings"].remove(["model.quantize", "none"])
    file.write_text(json.dumps(state))
    assert message in refusal(*quantized)


def test_a_full_disk_leaves_the_last_checkpoint_whole():
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    train = [*TRAIN, "train.steps=4", "train.save_every=2"]
    gradatim(*train, "output=unbroken")
    as_if_stopped("unbroken", 2, "output")
    full = subprocess.run(["gradatim", *train, RESUME], preexec_fn=limit_files, capture_output=True)
    assert (full.returncode, b"cannot write" in full.stderr) == (1, True)
    assert checkpoints() == [2]
    assert "whole and consistent" in gradatim("inspect", "output/checkpoints/step-2")[0]
    gradatim(*train, RESUME)
    assert result("output") == result("unbroken")


def test_the_budget_and_the_threads_are_reused_and_changes_are_named():
    train = [*TRAIN, "train.steps=4", "train.save_every=2"]
    gradatim(*train, "train.threads=3", "train.memory_budget=1GiB", "output=unbroken")
    as_if_stopped("unbroken", 2, "output")
    assert "other training data: data.length was 64, and is now 24" in refusal(
        *train, RESUME, "data.length=24"
    )
    assert "other lora keys: lora.rank was none" in refusal(*train, RESUME, "lora.rank=2")
    assert "at step 2, past its end at 1" in refusal(*train, RESUME, "train.steps=1")

    _, err = gradatim(*train, RESUME, "optimizer.lr=0.5")
    assert [line for line in err.splitlines() if "Changed" in line] == [
        "Changed since the checkpoint: optimizer.lr was 0.01, and is now 0.5"
    ]
    saved = json.loads(Path("output/checkpoints/step-4/trainer.json").read_text())
    assert (saved["threads"], saved["memory_budget"]) == (3, 1 << 30)


def test_a_finished_run_can_be_made_longer():
    train = [*TRAIN, "optimizer.schedule=constant", "train.save_every=2", RESUME]
    gradatim(*train, "train.steps=7", "output=unbroken")
    gradatim(*train, "train.steps=3")
    short, _ = result("output")
    assert "already taken its 3 steps" in gradatim(*train, "train.steps=3")[0]
    assert "finished, with other settings: optimizer.lr was" in refusal(
        *train, "train.steps=3", "optimizer.lr=1"
    )
    gradatim(*train, "train.steps=7")
    assert result("output") == result("unbroken")
    kept = Path("output/model-step-3/model.safetensors")
    assert kept.read_bytes() == short["model.safetensors"]

    shutil.rmtree("output/checkpoints")
    assert "no checkpoint to go on from" in refusal(*train, "train.steps=9")


@pytest.mark.parametrize("name", ["*.safetensors", "trainer.json"])
def test_a_damaged_checkpoint_is_refused_and_the_one_before_is_named(name):
    train = [*TRAIN, "train.steps=4", "train.save_every=2", RESUME]
    gradatim(*train)
    expected = result("output")
    shutil.rmtree("output/model")
    (file,) = Path("output/checkpoints/step-4").glob(name)
    data = bytearray(file.read_bytes())
    data[-5] ^= 1
    file.write_bytes(data)
    assert "To resume from step 2 instead, move output/checkpoints/step-4" in refusal(*train)
    assert "damaged" in refusal("inspect", "output/checkpoints/step-4")
    Path("output/checkpoints/step-4").rename("damaged")
    gradatim(*train)
    assert result("output") == expected


@pytest.mark.parametrize("keys", [[], ["lora.rank=2"]])
def test_a_checkpoint_consolidates_into_the_same_model(keys):
    gradatim(*TRAIN, "train.steps=2", "train.save_every=1", *keys)
    gradatim("consolidate", "output", "other/model")
    shutil.copy("output/metrics.jsonl", "other")
    ours, expected = result("other")[0], result("output")[0]
    assert ours.keys() == expected.keys()
    for name, data in expected.items():
        if name.endswith(".safetensors"):
            torch.testing.assert_close(load(ours[name]), load(data), atol=0, rtol=0)
        else:
            assert ours[name] == data
    assert "other/model already exists" in refusal("consolidate", "output", "other/model")
