"""`mpirun gradatim train` equals one process on the combined batch."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import small_models
import torch
from command_line import assert_same_metrics, gradatim, refusal
from safetensors.torch import load_file

pytestmark = pytest.mark.usefixtures("gpt2_workspace")

TRAIN = [
    "train",
    "model.name=model",
    "data.train=chats.jsonl",
    "train.steps=4",
    "optimizer.lr=1e-3",
]
ZERO3 = "model.sharding=zero3"


def mpirun(ranks, *args):
    options = ["--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
    return ["mpirun", *options, "gradatim", *args]


def on_ranks(ranks, *args, status=0):
    result = subprocess.run(mpirun(ranks, *args), capture_output=True, text=True, timeout=120)
    assert result.returncode == status, result.stderr
    return result.stdout, result.stderr


def weights(output, folder="model"):
    (file,) = Path(output, folder).glob("*.safetensors")
    return load_file(file)


def assert_same_run(output, expected):
    assert_same_metrics(output, expected)
    ours, theirs = weights(output), weights(expected)
    assert ours.keys() == theirs.keys()
    errors = torch.cat([(ours[name] - theirs[name]).flatten() for name in theirs])
    assert errors.norm() <= 1e-5 * torch.cat([x.flatten() for x in theirs.values()]).norm()


@pytest.mark.parametrize(
    ("ranks", "keys"),
    [
        (1, "model.sharding=zero3"),
        (2, "model.sharding=data data.eval=chats.jsonl"),
        (3, "model.sharding=zero3 data.pack=true data.eval=chats.jsonl"),
        (4, "model.sharding=zero3 model.scan_layers=true model.checkpoint_modules=GPT2MLP"),
        (2, "model.sharding=zero3 train.accumulate=2"),
        (3, "model.sharding=zero3 lora.rank=2 lora.merge=true optimizer.lr=1e-2"),
    ],
)
def test_ranks_equal_one_process_with_dropout_on(ranks, keys):
    train = [*TRAIN, *keys.split()]
    gradatim(*train, "model.sharding=none", f"train.batch={2 * ranks}", "output=one")
    out, err = on_ranks(ranks, *train, "train.batch=2")
    assert (out, err.count("step 4/4")) == ("Saved the model in output/model\n", 1)
    assert_same_run("output", "one")
    if "data.eval" in keys:
        torch.testing.assert_close(
            weights("output", "best"), weights("one", "best"), atol=1e-3, rtol=0
        )
        assert ("<h3>After" in Path("output/report.html").read_text()) == (ZERO3 not in keys)


def test_all_ranks_skip_a_step_that_is_not_finite_on_one():
    train = [*TRAIN, *small_models.save_poisoned_run(Path())]
    gradatim(*train, "train.batch=2", "output=one")
    assert on_ranks(2, *train, ZERO3)[1].count("Skipped step 2") == 1
    assert_same_metrics("output", "one")


def test_a_checkpoint_resumes_on_other_ranks_and_consolidates():
    train = [*TRAIN, "train.save_every=2", ZERO3]
    on_ranks(3, *train, "train.batch=2", "output=three")
    for ranks in (1, 2):
        shutil.copytree("three", f"on-{ranks}", ignore=shutil.ignore_patterns("model", "step-4"))
        keys = [f"train.batch={6 // ranks}", f"output=on-{ranks}", "train.resume=true"]
        assert f"cluster.ranks was 3, and is now {ranks}" in on_ranks(ranks, *train, *keys)[1]
        assert_same_run(f"on-{ranks}", "three")
    gradatim("consolidate", "three/checkpoints/step-4", "whole/model")
    torch.testing.assert_close(weights("whole"), weights("three"), atol=0, rtol=0)


def test_bad_input_is_reported_once():
    _, err = on_ranks(2, *TRAIN, ZERO3, "data.train=nothing.txt", status=2)
    assert err.count("cannot read nothing.txt") == 1


def test_ranks_with_different_programs_all_stop():
    command = [
        *mpirun(1, *TRAIN, ZERO3),
        ":",
        "-n",
        "1",
        "gradatim",
        *TRAIN,
        ZERO3,
        "optimizer.clip=0",
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr.count("their programs are not the same")) == (1, 1)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_a_rank_that_dies_stalls_or_is_asked_to_stop_ends_the_job(number):
    keys = [ZERO3, "train.steps=1000000", "train.save_every=1", "cluster.timeout=3"]
    with subprocess.Popen(mpirun(2, *TRAIN, *keys), stderr=subprocess.PIPE, text=True) as job:
        while not any(Path("output").glob("checkpoints/step-*[0-9]")):
            assert job.poll() is None, job.stderr.read()
            time.sleep(0.01)
        os.kill(children(job.pid)[-1], number)
        _, err = job.communicate(timeout=60)
    assert job.returncode != 0
    assert ("has waited 3 s" in err) == (number == signal.SIGSTOP)
    latest = max(Path("output").glob("checkpoints/step-*[0-9]"), key=lambda p: int(p.name[5:]))
    assert "from 2 ranks, whole and consistent" in gradatim("inspect", latest)[0]


def test_cluster_ranks_starts_what_mpirun_would():
    # mpirun would take this name for the start of another program's command.
    Path(":").write_text("cluster:\n  ranks: 2\n")
    on_ranks(2, *TRAIN, ZERO3, "output=given")
    output = "$(a) 'b' : --mca"
    out, _ = gradatim("train", ":", *TRAIN[1:], ZERO3, f"output={output}")
    assert out == f"Saved the model in {output}/model\n"
    torch.testing.assert_close(weights(output), weights("given"), atol=0, rtol=0)


def test_ranks_that_cannot_be_started_get_a_remedy(monkeypatch):
    keys = [*TRAIN[1:], ZERO3, "cluster.ranks=2"]
    assert "save the settings in a plain file" in refusal("train", "/dev/stdin", *keys)
    os.mkfifo("pipe")
    for data in ("data.train=/dev/stdin", "data.train=/dev/fd/63", "data.eval=pipe"):
        assert "save the data in a plain file" in refusal("train", *keys, data)
    assert "launcher has started 1" in on_ranks(1, "train", *keys, status=2)[1]
    monkeypatch.setenv("PATH", str(Path(shutil.which("gradatim")).parent))
    assert "there is no mpirun on the PATH" in refusal("train", *keys)


def children(process):
    tasks = Path(f"/proc/{process}/task").glob("*/children")
    return sorted(int(pid) for task in tasks for pid in task.read_text().split())


def is_running(process):
    try:
        return "zombie" not in Path(f"/proc/{process}/status").read_text()
    except OSError:
        return False


@pytest.mark.parametrize("victim", ["ctrl-c", "command", "mpirun", "rank"])
def test_started_ranks_save_on_ctrl_c_and_never_outlive_the_job(victim):
    command = ["gradatim", *TRAIN, ZERO3, "cluster.ranks=2", "train.steps=1000000"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, process_group=0, **pipes) as job:
        try:
            assert any("step 1/" in line for line in job.stderr)
            (launcher,) = children(job.pid)
            ranks = children(launcher)
            assert len(ranks) == 2
            if victim == "ctrl-c":
                os.killpg(job.pid, signal.SIGINT)
            else:
                target = {"command": job.pid, "mpirun": launcher, "rank": ranks[1]}[victim]
                os.kill(target, signal.SIGKILL)
            out, err = job.communicate(timeout=60)
        finally:
            job.kill()
    deadline = time.monotonic() + 30
    while any(map(is_running, [launcher, *ranks])):
        assert time.monotonic() < deadline
        time.sleep(0.05)

    assert job.returncode != 0
    if victim == "ctrl-c":
        (saved,) = Path("output/checkpoints").iterdir()
        assert (job.returncode, err.count("Stopping after this step")) == (130, 1)
        assert "prterun" not in err
        assert f"Saved the run in {saved};" in out
        assert "from 2 ranks, whole and consistent" in gradatim("inspect", saved)[0]


def test_explain_predicts_a_cluster():
    def explain(*keys):
        return json.loads(gradatim("explain", "--json", "model.name=model", *keys)[0])

    one, four = explain(), explain(ZERO3, "cluster.ranks=4", "cluster.latency=0")
    assert (four["ranks"], four["batch"], four["breaks"]) == (4, 4, [])
    assert four["input_bytes"] == pytest.approx(one["input_bytes"] / 4, rel=0.05)
    slow = explain(ZERO3, "cluster.ranks=4", "cluster.bandwidth=8kbit")
    assert slow["predicted_seconds"] == pytest.approx(slow["sent_bytes"] / 1000, rel=0.01)
    late = explain(ZERO3, "cluster.ranks=4", "cluster.latency=1")
    assert late["predicted_seconds"] > 1 + four["predicted_seconds"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("model.mesh=tensor:2", "needs device=xla"),
        ("model.sharding=fsdp", "none, data or zero3"),
        ("cluster.ranks=2", "needs model.sharding"),
        ("cluster.ranks=100000 model.sharding=data", "mpirun -n 100000"),
        ("cluster.ranks=2 model.sharding=data data.train=nothing.txt", "cannot read nothing.txt"),
        ("cluster.bandwidth=10Gb", "such as 10Gbit"),
        ("device=xla train.memory_budget=1GiB", "is for device=cpu"),
    ],
)
def test_bad_keys_get_a_remedy(keys, message):
    assert message in refusal(*TRAIN, *keys.split())


def test_the_budget_of_a_rank_leaves_room_for_mpi():
    def beside_the_step(*keys):
        plan = json.loads(gradatim("explain", "--json", "model.name=model", *keys)[0])
        return plan["process_bytes"] - plan["peak_bytes"]

    assert beside_the_step(ZERO3, "cluster.ranks=2") == beside_the_step() + (32 << 20)
