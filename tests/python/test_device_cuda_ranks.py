"""`gradatim train device=cuda cluster.ranks=N` follows one process, and ends when a rank is lost.

As those of test_device_cuda.py, these run on the machine's GPUs if it has a driver. They also need
NCCL and Open MPI there.
"""

import array
import ctypes
import json
import math
import os
from pathlib import Path

import pytest
from command_line import assert_same_metrics, gradatim, refusal
from test_device_cuda import (  # noqa: F401 (fixtures)
    ALLOWANCE,
    CUDA,
    DRIVER,
    DROPOUT,
    F32,
    IS_REAL,
    MIB,
    RESUME,
    TRAIN,
    as_if_stopped,
    assert_follows,
    column,
    inputs,
    only_simulated,
    read_weights,
    result,
    workspace,
)

ZERO3 = "model.sharding=zero3"
# The third step is the first to launch a graph that an earlier one has captured.
RUN = [*TRAIN, CUDA, "train.steps=6", "train.save_every=3", "data.length=12", "optimizer.clip=0.5"]
BATCH = 6


def count_cards():
    if not IS_REAL:
        return 3
    count = ctypes.c_int()
    DRIVER.cuInit(0)
    DRIVER.cuDeviceGetCount(ctypes.byref(count))
    return count.value


CARDS = count_cards()
pytestmark = pytest.mark.skipif(CARDS < 2, reason="it needs two GPUs")


@pytest.fixture(autouse=True)
def simulated_cards(monkeypatch):
    monkeypatch.setenv("GRADATIM_SIMULATED_CARDS", str(CARDS))


def on(ranks):
    return [f"cluster.ranks={ranks}", f"train.batch={BATCH // ranks}"]


def assert_same_run(output, reference):
    assert_same_metrics(output, reference, rel=1e-4)
    ours, theirs = (
        array.array("f", b"".join(data for _, data in read_weights(path).values()))
        for path in (Path(run, "model/model.safetensors") for run in (output, reference))
    )
    assert math.dist(ours, theirs) <= 1e-4 * math.hypot(*theirs)


@pytest.mark.parametrize(("sharding", "first", "second"), [("data", 2, 3), ("zero3", 3, 2)])
def test_ranks_follow_one_process_with_dropout_clipping_and_a_resume(sharding, first, second):
    train = [*RUN, F32, DROPOUT]
    gradatim(*train, *on(1), "output=one")
    assert min(column("grad_norm", "one")) > 0.5

    # With only two cards, one rank takes the place of three.
    first, second = (ranks if ranks <= CARDS else 1 for ranks in (first, second))
    train.append(f"model.sharding={sharding}")
    out, err = gradatim(*train, *on(first))
    assert (out, err.count("step 6/6")) == ("Saved the model in output/model\n", 1)
    assert_same_run("output", "one")

    as_if_stopped("output", 3, "resumed")
    _, err = gradatim(*train, *on(second), RESUME, "output=resumed")
    assert f"cluster.ranks was {first}, and is now {second}" in err
    assert_same_run("resumed", "one")


def test_the_first_rank_alone_answers_the_samples():
    gradatim(*RUN, "model.sharding=data", *on(2), "train.steps=1", "train.samples=1")
    assert "<h3>After" in Path("output/report.html").read_text()


def test_ranks_in_bf16_follow_one_process_and_resume_with_the_same_bits():
    gradatim(*RUN, *on(1), "output=one")
    gradatim(*RUN, ZERO3, *on(2))
    assert_follows("output", "one", 2e-2)
    as_if_stopped("output", 3, "resumed")
    gradatim(*RUN, ZERO3, *on(2), RESUME, "output=resumed")
    assert result("resumed") == result("output")


def test_too_few_gpus_are_reported_once():
    _, err = gradatim(*RUN, ZERO3, *on(2), f"device=cuda:{CARDS - 1}", status=2)
    assert err.count("\n") == 1
    assert f"need a GPU each, from cuda:{CARDS - 1} on, but the driver sees {CARDS}" in err


@only_simulated
def test_a_missing_nccl_is_refused_with_the_remedy(monkeypatch, tmp_path_factory):
    # A file that is no library hides any real one.
    folder = tmp_path_factory.mktemp("libraries")
    (folder / "libnccl.so.2").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
    assert "Several GPUs need NCCL" in refusal(*RUN, ZERO3, *on(2))


@only_simulated
@pytest.mark.parametrize(
    ("fault", "timeout", "message"),
    [
        ("STALLS_AT", 5, "has waited 5 s for the others, while running a step on the GPUs"),
        ("FAILS_AT", 600, "on rank 1, NCCL failed while exchanging"),
    ],
)
def test_a_lost_rank_ends_the_job_while_the_gpus_wait(fault, timeout, message, monkeypatch):
    monkeypatch.setenv(f"GRADATIM_SIMULATED_NCCL_{fault}", "2")
    _, err = gradatim(*RUN, ZERO3, *on(2), f"cluster.timeout={timeout}", status=1)
    assert message in err


def test_explain_plans_for_many_gpus_and_allows_for_nccl():
    keys = ["model.name=llama", CUDA, "gpu.memory=8GiB", ZERO3, "cluster.ranks=16"]
    plan = json.loads(gradatim("explain", "--json", *keys)[0])
    assert (plan["ranks"], plan["target"]) == (16, "cuda")
    assert plan["process_bytes"] - plan["peak_bytes"] == ALLOWANCE + 1536 * MIB
