"""The script of `make gpu-check` goes on after a failure, and its table gives the cause."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpu_check import __main__ as script
from gpu_check import benchmark, card
from gpu_check.parts import Part, Result, Session, Status, results_table, run_parts
from gpu_check.suites import GoogleTests, PythonTests, run_suites
from peers.workloads import Llama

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


def write_program(path, code):
    path.write_text(f"#!/bin/sh\n{code}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def session(tmp_path):
    return Session(time.monotonic() + 60, tmp_path / "log")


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
    lines = results_table(run_parts(parts, tmp_path)).splitlines()[2:]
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
    assert sum(part.limit_s for part in parts) < 10 * 60


def test_a_slower_or_larger_step_fails(session):
    theirs = benchmark.Timing(0.048, 12, 9000)
    for ours, status in [((0.03, 5, 7000), Status.PASSED), ((0.05, 5, 7200), Status.FAILED)]:
        run = benchmark.Benchmark(
            "any", 1, False, benchmark.Timing(*ours), theirs, promised_mib=7100
        )
        assert run.judge_speed(session).status is run.judge_memory(session).status is status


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
    benchmark.write_inputs(tmp_path, Llama(1, 8, 8, 1, 1, vocab=4000, batch=2, length=500), steps=1)
    text = (tmp_path / "book.txt").read_bytes()
    command = ["gradatim", "tokenize", f"model.name={tmp_path}"]
    tokens = json.loads(subprocess.check_output(command, input=text))
    assert len(tokens) == len(text.split()) == 2000
    assert len(set(tokens)) == len(set(text.split())) > 500


def test_the_peer_learns():
    from peers.torch_gpu_peer import llama_step

    step = llama_step(Llama(1, 16, 16, 2, 1, vocab=32, batch=2, length=8), "cpu", "eager")
    first, _, last = (step().item() for _ in range(3))
    assert last < first


def test_with_no_gpu_every_row_fails_with_the_cause(tmp_path):
    (tmp_path / "bench").symlink_to(ROOT / "bench")
    launcher = shutil.copy(ROOT / "bench/gpu_check/gpu-check", tmp_path)
    env = {"PATH": os.defpath, "PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run([launcher], cwd=tmp_path, env=env, capture_output=True, text=True)
    rows = [line for line in result.stdout.splitlines() if line.startswith("|")][2:]
    assert (result.returncode, len(rows)) == (1, 11)
    assert all("FAILED" in row and ("libcuda.so.1" in row or "cuInit" in row) for row in rows)
