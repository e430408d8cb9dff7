"""The script of `make gpu-check` goes on after a failure, and its table gives the cause."""

import argparse
import dataclasses
import json
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpu_check import __main__ as script
from gpu_check import card, peer_runs, speed, trainer
from gpu_check.parts import Part, Result, Session, Status, results_table, run_parts
from gpu_check.peer_runs import CUDNN, JAX, JAX_UNROLLED, TURNS, Peer, time_peers
from gpu_check.suites import GoogleTests, PythonTests, run_suites
from peers.workloads import WORKLOADS, Llama
from running import Figures

ROOT = Path(__file__).parents[2]

# Prints what GoogleTest does, for tests that act out their names. A fault spoils the process.
GOOGLE_TESTS = """
import os, sys, time
names = os.environ["NAMES"].split()
if "--gtest_list_tests" in sys.argv:
    print("Running main() from gtest_main.cc", "All/T.", sep="\\n")
    print(*(f"  {name}  # GetParam() = 1" for name in names), sep="\\n")
    sys.exit()
for test in sys.argv[-1].partition("=")[2].split(":"):
    print(f"[ RUN      ] {test}", flush=True)
    if "Faults" in test:
        doing = "launching gather" if os.getenv("CUDA_LAUNCH_BLOCKING") else "waiting"
        print("t.cpp:3: Failure", "Failed", f"{doing}: CUDA_ERROR_ILLEGAL_ADDRESS", sep="\\n")
        print(f"[  FAILED  ] {test}")
        print("[ RUN      ] All/T.Last", "[  SKIPPED ] All/T.Last", sep="\\n")
        sys.exit(1)
    if "Crashes" in test:
        os.kill(os.getpid(), 11)
    if "Hangs" in test:
        time.sleep(60)
    if "Races" in test:
        print("========= Error: Race reported between Write access at row_sum+0x70")
    print(f"[  SKIPPED ] {test}" if "Skips" in test else f"[       OK ] {test}")
sys.exit("Leaks" in test)
"""
PYTHON_TESTS = """
import pytest
@pytest.mark.parametrize("keys", ["a b", "c"])
def test_fails_once(keys):
    assert keys == "c", "cublasLtMatmul: CUBLAS_STATUS_NOT_SUPPORTED"
def test_skips():
    pytest.skip()
"""
# It is ready only once another has started too.
PEER = """
import json, pathlib, sys, time
name, events = sys.argv[1], pathlib.Path(sys.argv[0]).with_name("events")
def note(event):
    with events.open("a") as file:
        print(event, file=file)
if name == "crashes":
    sys.exit("out of memory")
if name == "hangs":
    print("compiled already", flush=True)
    time.sleep(60)
note("started")
while events.read_text().count("started") < 2:
    time.sleep(0.01)
print("ready", flush=True)
turns = len([note(name) for _ in sys.stdin])
print(json.dumps(dict(
    peer=name, workload="any", first_step_s=1, step_s=turns, peak_rss_mib=1, last_loss=1)))
"""


def write_program(path, code):
    path.write_text(f"#!/bin/sh\n{code}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def session(tmp_path):
    return Session(time.monotonic() + 300, tmp_path / "log")


@pytest.fixture
def google_tests(tmp_path):
    (tmp_path / "mock.py").write_text(GOOGLE_TESTS)
    program = write_program(tmp_path / "mock", f'exec "{sys.executable}" -S "$0.py" "$@"')
    return lambda names, **more: GoogleTests(program, env={"NAMES": names}, **more)


def test_every_part_runs_and_has_a_row(google_tests, tmp_path):
    def part(name, limit_s, suite):
        return Part(name, limit_s, lambda session: run_suites(session, [suite], 1, None))

    parts = [
        part("hang", 3, google_tests("Hangs")),
        part("faults", 60, google_tests("First Faults Crashes Skips Next Last")),
        part("missing", 60, GoogleTests("no|such")),
        Part("absent tool", 0, lambda _: Result(Status.SKIPPED, "no tool")),
        part("sound", 60, google_tests("First Last")),
    ]
    lines = results_table(list(run_parts(parts, tmp_path))).splitlines()[2:]
    rows = [line[2:-2].split(" | ") for line in lines]
    assert [(name, result, detail) for name, result, _, detail in rows] == [
        ("hang", "FAILED", "0 of 1 passed, 1 failed"),
        ("- All/T.Hangs", "FAILED", "ran out of time: [ RUN ] All/T.Hangs"),
        ("faults", "FAILED", "3 of 6 passed, 2 failed, 1 skipped"),
        ("- All/T.Crashes", "FAILED", "crashed with SIGSEGV: [ RUN ] All/T.Crashes"),
        ("- All/T.Faults", "FAILED", "launching gather: CUDA_ERROR_ILLEGAL_ADDRESS"),
        (
            "missing",
            "FAILED",
            r"FileNotFoundError: [Errno 2] No such file or directory: 'no\|such'",
        ),
        ("absent tool", "skipped", "no tool"),
        ("sound", "passed", "2 of 2 passed"),
    ]
    assert "t.cpp:3" in (tmp_path / "faults.log").read_text()


@pytest.mark.parametrize("names", ["", "Skips", "First Leaks"])
def test_a_suite_that_ran_nothing_or_ended_badly_fails(names, google_tests, session):
    assert run_suites(session, [google_tests(names)], 2, None).status is Status.FAILED


def test_it_reads_a_real_test_program(session):
    result = run_suites(session, [GoogleTests("ops_test", "Op.CompilesFaithfully/*")], 1, most=3)
    assert result == Result(Status.PASSED, "3 of 3 passed", [])


def test_it_reads_pytest(session, tmp_path):
    (tmp_path / "test_mock.py").write_text(PYTHON_TESTS)
    result = run_suites(session, [PythonTests(tmp_path / "test_mock.py")], 1, None)
    assert result.detail == "1 of 3 passed, 1 failed, 1 skipped"
    cause = "AssertionError: cublasLtMatmul: CUBLAS_STATUS_NOT_SUPPORTED"
    assert result.failures == [("test_fails_once[a b]", cause)]


@pytest.mark.parametrize(
    ("names", "summary", "causes"),
    [
        ("First", "ERROR SUMMARY: 0 errors", []),
        ("First", "", ["compute-sanitizer gave no clean summary"]),
        (
            "Races",
            "RACECHECK SUMMARY: 1 hazard displayed",
            ["Error: Race reported between Write access at row_sum+0x70"],
        ),
    ],
)
def test_the_sanitizer_must_find_nothing(names, summary, causes, google_tests, session, tmp_path):
    code = f'echo "========= COMPUTE-SANITIZER"; "$@"; echo "========= {summary}"'
    suite = google_tests(names, sanitizer=[write_program(tmp_path / "sanitizer", code)])
    result = run_suites(session, [suite], 1, None)
    assert [cause for _, cause in result.failures] == causes
    assert result.status is (Status.FAILED if causes else Status.PASSED)


def test_an_absent_sanitizer_is_skipped_and_the_limits_fit(session, monkeypatch):
    monkeypatch.setattr(script, "find_sanitizer", lambda: None)
    parts = script.make_parts(None, jobs=1, quick=False)
    assert [part.run(session).status for part in parts if "check" in part.name] == [
        Status.SKIPPED
    ] * 2
    groups = [[p for p in parts if only in p.name] for only in ("models", "scans", "tests")]
    assert [part for group in groups for part in group] == parts
    assert all(sum(part.limit_s for part in group) <= 570 for group in groups)


def figures(step_s=1.0, mib=1000, **more):
    usual = Figures(
        "any", "any", 1.0, step_s, 0, last_loss=5.0, first_loss=5.5, peak_device_mib=mib
    )
    return dataclasses.replace(usual, **more)


@pytest.mark.parametrize(
    ("step_s", "mib", "third", "status"),
    [
        (0.024, 5900, figures(0.05), Status.PASSED),
        (0.026, 5900, figures(0.05), Status.FAILED),
        (0.024, 6000, figures(0.05, 9000), Status.FAILED),
        (0.024, 5900, figures(0.025, 7000), Status.FAILED),
        (0.024, 5900, figures(0.0279, None), Status.UNMEASURED),
        (0.001, 5900, "python has no torch", Status.UNMEASURED),
    ],
)
def test_the_fastest_peer_sets_the_target(step_s, mib, third, status):
    ours = figures(step_s, None, plan={"peak_bytes": mib << 20})
    peers = {"slow": figures(0.09, 20000), "graph": figures(0.028, 7000), "third": third}
    result = speed.judge(speed.MODELS[0], ours, peers)
    assert result.status is status
    if status is Status.PASSED:
        assert result.detail.startswith("1.17 times the speed of graph (at least 1.15), in 84.3%")


def test_both_first_steps_must_be_quick():
    def status(*times):
        return speed.judge_first_step(*(figures(first_step_s=s) for s in times)).status

    assert status(3.9, 1.9) is Status.PASSED
    assert status(4.1, 1.9) is status(3.9, 2.1) is Status.FAILED


def test_a_step_with_wrong_results_is_found():
    w, on_cpu = WORKLOADS["llama-tiny"], figures(gradient_norms=[1.0, 2.0])
    assert speed.fault_in_training(w, figures()) is None
    for wrong in ({"last_loss": 5.5}, {"last_loss": math.nan}, {"first_loss": 9.0}):
        assert speed.fault_in_training(w, figures(**wrong))
    assert speed.fault_in_short_scan(figures(gradient_norms=[1.0, 2.0001]), on_cpu) is None
    for norm in (2.01, math.nan):
        assert speed.fault_in_short_scan(figures(gradient_norms=[1.0, norm]), on_cpu)


def test_training_must_learn_within_its_plan():
    def status(last_loss, peak_mib):
        metrics = [{"loss": 5.5}, {"loss": last_loss}]
        return trainer.judge_run(WORKLOADS["llama-tiny"], metrics, 1, peak_mib, 7100).status

    assert status(5, 7000) is Status.PASSED
    assert status(5, 7200) is status(6, 7000) is status(None, 7000) is Status.FAILED
    assert status(5, 0) is Status.UNMEASURED


def test_two_ranks_must_follow_one_process():
    line = {"tokens": 8, "loss": 5.0, "grad_norm": 2.0}
    assert trainer.judge_ranks([line] * 2, [line, line | {"loss": 5.0001}]).status is Status.PASSED
    for wrong in ({"tokens": 4}, {"loss": 5.1}, {"grad_norm": 4.0}, {"loss": None}):
        assert trainer.judge_ranks([line] * 2, [line, line | wrong]).status is Status.FAILED


def test_peers_compile_together_and_are_timed_in_turn(session, tmp_path, monkeypatch):
    monkeypatch.setattr(peer_runs, "COMPILING_SHARE", 0.01)
    (tmp_path / "mock.py").write_text(PEER)
    names = ["first", "crashes", "hangs", "second"]
    peers = [Peer(name, ("-S", str(tmp_path / "mock.py"), name), ("json",)) for name in names]
    peers.append(Peer("absent", (), ("json", "no_such_package")))
    found = time_peers(session, peers, [])
    assert found["first"].step_s == found["second"].step_s == TURNS
    assert found["crashes"] == "exited with status 1: out of memory"
    assert found["hangs"] == "ran out of time: compiled already"
    assert found["absent"].endswith("has no no_such_package")
    events = (tmp_path / "events").read_text().split()
    assert events[2:] == ["first"] * TURNS + ["second"] * TURNS


def test_memory_is_the_largest_rise_on_a_card(tmp_path, monkeypatch):
    used, seen = tmp_path / "used", tmp_path / "seen"
    used.write_text("500\n9000\n")
    write_program(tmp_path / "nvidia-smi", f'tee "{seen}" <"{used}"')
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with card.MemoryWatch() as memory:
        used.write_text("1200\n9010\n")
        while "1200" not in seen.read_text():
            time.sleep(0.05)
    assert memory.peak_mib == 700


def test_each_word_of_the_text_is_a_token(tmp_path):
    trainer.write_inputs(tmp_path, Llama(1, 8, 8, 1, 1, vocab=4000, batch=2, length=500), steps=1)
    text = (tmp_path / "book.txt").read_bytes()
    command = ["gradatim", "tokenize", f"model.name={tmp_path}"]
    tokens = json.loads(subprocess.check_output(command, input=text))
    assert len(tokens) == len(text.split()) == 2000
    assert len(set(tokens)) == len(set(text.split())) > 500


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_the_llama_peer_learns(lora_rank):
    from peers.torch_gpu_peer import llama_step

    args = argparse.Namespace(
        device="cpu", backend=None if lora_rank else "eager", cuda_graph=False
    )
    step = llama_step(Llama(1, 16, 16, 2, 1, 32, batch=2, length=8, lora_rank=lora_rank), args)
    first, *_, last = (step().item() for _ in range(20))
    assert last < first


def test_the_scans_peers_run_and_never_fall_back_to_the_cpu(session, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "bench"))
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    on_gpu = dataclasses.replace(JAX, arguments=(*JAX.arguments, "--device=cuda"))
    on_cpu = dataclasses.replace(CUDNN, arguments=(*CUDNN.arguments, "--device=cpu"))
    peers = [on_gpu, on_cpu, JAX_UNROLLED]
    refused, *timed = time_peers(session, peers, ["lstm-scan", "--length=8", "--steps=1"]).values()
    assert "finds no cuda device" in refused
    assert all(found.step_s > 0 and 0 < found.last_loss < 0.1 for found in timed)


def test_the_simulated_gpu_runs_the_workloads_and_passes_no_target(tmp_path):
    simulator = Path(shutil.which("gradatim")).parents[1] / "simulated-gpu"
    if not (simulator / "libcuda.so.1").exists():
        pytest.skip("this build has no simulated GPU")
    env = os.environ | {"LD_LIBRARY_PATH": str(simulator), "PYTHONPATH": str(ROOT / "bench")}
    command = [sys.executable, "-m", "gpu_check", "--quick", f"--logs={tmp_path}"]
    command += ["--only=lora-1b", "--only=gru-scan", "--only=Two ranks"]
    subprocess.run(command, env=env, check=True)
    rows = [line[2:].split(" | ") for line in (tmp_path / "table.md").read_text().splitlines()[4:]]
    assert [row[:2] for row in rows] == [
        ["models: lora-1b", "unmeasured"],
        ["scans: gru-scan", "unmeasured"],
        ["tests: Two ranks", "skipped"],
    ]


def test_with_no_gpu_every_row_fails_with_the_cause(tmp_path):
    (tmp_path / "bench").symlink_to(ROOT / "bench")
    launcher = shutil.copy(ROOT / "bench/gpu_check/gpu-check", tmp_path)
    env = {"PATH": os.defpath, "PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run([launcher], cwd=tmp_path, env=env, capture_output=True, text=True)
    rows = [line for line in result.stdout.splitlines() if line.startswith("|")][2:]
    assert (result.returncode, len(rows)) == (1, 20)
    assert all("FAILED" in row and ("libcuda.so.1" in row or "cuInit" in row) for row in rows)
