"""Runs Gradatim's device tests, compute-sanitizer and GPU benchmarks, and prints one table.

Each of `--only models`, `--only scans` and `--only tests` takes under ten minutes. It exits with
status 1 if a row failed. The logs have every command with its output.
"""

import argparse
import dataclasses
import importlib.util
import os
import shutil
import sys
import sysconfig
import tempfile
from functools import partial
from pathlib import Path

from gpu_check.card import Card, NoCardError, find_card
from gpu_check.parts import Part, Result, Session, Status, results_table, run_parts
from gpu_check.speed import FIRST_STEP, MODELS, SCANS, Bench
from gpu_check.suites import GoogleTests, PythonTests, Suite, run_suites
from gpu_check.trainer import check_run, check_two_ranks
from peers.workloads import WORKLOADS, Llama

ROOT = Path(__file__).parents[2]
ON_THE_GPU = {"GRADATIM_TEST_DEVICE": "cuda"}
DEVICE_TESTS = GoogleTests("cuda_test", env=ON_THE_GPU)
OPS = GoogleTests("ops_test", "Op.CompilesFaithfully/*", ON_THE_GPU)
RANDOM_GRAPHS = GoogleTests(
    "fuzz_test",
    "Seed/Fuzz.CompiledMatchesInterpreted*",
    ON_THE_GPU | {"GRADATIM_FUZZ_COUNT": "800"},
)
TRAINER_TESTS = PythonTests(ROOT / "tests/python/test_device_cuda.py")
RANK_TESTS = PythonTests(ROOT / "tests/python/test_device_cuda_ranks.py")
PYTORCH_TESTS = PythonTests(ROOT / "tests/python/torch_cuda_checks.py")
# Of each suite.
SANITIZED_TESTS, QUICK_TESTS = 24, 4
# The names of generated kernels. Instrumenting NVIDIA's too would be slow, and blame us for theirs.
OUR_KERNELS = "regex=^[a-z_]+_[0-9a-f]{8}$"
SANITIZED_DEVICE_TESTS = dataclasses.replace(
    DEVICE_TESTS, filter="GpuKernels.*:GpuSteps.*:GpuFailures.*:GpuScans.*"
)
# Each process has a context, and loads cuBLASLt and cuDNN.
MIB_PER_JOB = 2048


def pip_packages() -> list[Path]:
    """The folders named `nvidia` that this Python has."""
    spec = importlib.util.find_spec("nvidia")
    return [Path(folder) for folder in spec.submodule_search_locations or ()] if spec else []


def find_sanitizer() -> str | None:
    toolkit = Path(os.getenv("CUDA_HOME", "/usr/local/cuda"))
    folders = [toolkit / "bin", *(found for p in pip_packages() for found in p.glob("*/bin"))]
    return shutil.which(
        "compute-sanitizer", path=":".join([*os.get_exec_path(), *map(str, folders)])
    )


def why_no_pytorch_tests(is_simulated: bool) -> str | None:
    for name in ("pytest", "torch"):
        if importlib.util.find_spec(name) is None:
            return f"{sys.executable} has no {name}"
    built = next(ROOT.glob("python/gradatim/_C.*.so"), None)
    if built and not built.name.endswith(sysconfig.get_config_var("EXT_SUFFIX")):
        return f"{built.name} is for another version of Python; name that one in PYTHON"
    if not is_simulated and importlib.import_module("torch").version.cuda is None:
        return f"the PyTorch of {sys.executable} has no CUDA"
    return None


def llama(name: str, bench: Bench) -> Llama:
    w = WORKLOADS[bench.stand_in(name)]
    assert isinstance(w, Llama)
    return dataclasses.replace(w, length=bench.length or w.length)


def model_parts(bench: Bench) -> list[Part]:
    contests = [Part(c.workload, c.limit_s, partial(bench.compare, c)) for c in MODELS]
    # After a first run, so that NVIDIA's libraries are in the system's file cache.
    return [*contests, Part(f"First step of {FIRST_STEP}", 40, bench.time_first_step)]


def scan_parts(bench: Bench) -> list[Part]:
    return [Part(c.workload, c.limit_s, partial(bench.compare, c)) for c in SCANS]


def suite_parts(bench: Bench, cards: int, jobs: int) -> list[Part]:
    is_simulated, quick = bench.is_simulated, bench.quick

    def train(session: Session) -> Result:
        run = partial(check_run, w=llama(FIRST_STEP, bench), steps=3 if quick else 40)
        return session.pinpoint(run(session), run)

    def train_on_two_cards(session: Session) -> Result:
        if cards < 2:
            return Result(Status.SKIPPED, "the machine has one GPU")
        return check_two_ranks(session, llama("llama-tiny", bench), steps=3 if quick else 5)

    def test(session: Session, suite: Suite) -> Result:
        return run_suites(session, [suite], jobs, QUICK_TESTS if quick else None)

    def test_trainer(session: Session) -> Result:
        if importlib.util.find_spec("pytest") is None:
            return Result(Status.SKIPPED, f"{sys.executable} has no pytest")
        return test(session, TRAINER_TESTS)

    def test_ranks(session: Session) -> Result:
        if cards < 2:
            return Result(Status.SKIPPED, "the machine has one GPU")
        if importlib.util.find_spec("pytest") is None:
            return Result(Status.SKIPPED, f"{sys.executable} has no pytest")
        # Two jobs that share cards could each wait for the other's kernels.
        return run_suites(session, [RANK_TESTS], 1, QUICK_TESTS if quick else None)

    def test_pytorch(session: Session) -> Result:
        cause = why_no_pytorch_tests(is_simulated)
        return Result(Status.SKIPPED, cause) if cause else test(session, PYTORCH_TESTS)

    def sanitize(session: Session, tool: str, *options: str) -> Result:
        sanitizer = find_sanitizer()
        if sanitizer is None:
            return Result(Status.SKIPPED, "compute-sanitizer is not on PATH or in CUDA_HOME")
        if is_simulated:
            return Result(Status.SKIPPED, "compute-sanitizer cannot use the simulated GPU")
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1", *options]
        command += ["--kernel-name", OUR_KERNELS]
        suites = [
            dataclasses.replace(s, sanitizer=command)
            for s in (SANITIZED_DEVICE_TESTS, OPS, RANDOM_GRAPHS)
        ]
        return run_suites(session, suites, jobs, QUICK_TESTS if quick else SANITIZED_TESTS)

    return [
        Part("Training within the plan", 70, train),
        Part("Two ranks", 60, train_on_two_cards),
        Part("Device tests", 45, lambda session: test(session, DEVICE_TESTS)),
        Part("Op cases", 70, lambda session: test(session, OPS)),
        Part("Random graphs", 55, lambda session: test(session, RANDOM_GRAPHS)),
        Part("Trainer tests", 60, test_trainer),
        Part("Rank tests", 50, test_ranks),
        Part("PyTorch tests", 90, test_pytorch),
        # Some tests make the driver refuse a call, which memcheck would count as an error.
        Part("memcheck", 35, lambda s: sanitize(s, "memcheck", "--report-api-errors", "no")),
        Part("racecheck", 35, lambda session: sanitize(session, "racecheck")),
    ]


def make_parts(card: Card | None, jobs: int, quick: bool) -> list[Part]:
    """Each group's limits add up to at most 570 s. Timings come first, while the card is cool."""
    bench = Bench(quick, is_simulated=card is not None and card.is_simulated)
    groups = {
        "models": model_parts(bench),
        "scans": scan_parts(bench),
        "tests": suite_parts(bench, card.count if card else 0, jobs),
    }
    return [
        dataclasses.replace(part, name=f"{group}: {part.name}")
        for group, parts in groups.items()
        for part in parts
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes and a few tests")
    parser.add_argument("--jobs", type=int, help="test processes at once (default: one a core)")
    parser.add_argument("--logs", type=Path, default=Path("gpu-check-logs"), metavar="FOLDER")
    parser.add_argument(
        "--only", action="append", default=[], metavar="TEXT", help="the rows whose names have it"
    )
    parser.add_argument("--time-scale", type=float, default=1, help="multiplies every time limit")
    args = parser.parse_args()
    if args.time_scale <= 0 or (args.jobs is not None and args.jobs < 1):
        parser.error("--jobs and --time-scale must be above 0")
    names = [part.name for part in make_parts(None, 1, args.quick)]
    for text in args.only:
        if not any(text in name for name in names):
            parser.error(f"--only {text} matches none of: {', '.join(names)}")
    return args


def main() -> int:
    args = parse_arguments()
    args.logs.mkdir(parents=True, exist_ok=True)
    try:
        card = find_card()
    except NoCardError as error:
        heading, failure = "No GPU", Result(Status.FAILED, str(error))
        parts = [Part(part.name, 0, lambda _: failure) for part in make_parts(None, 1, args.quick)]
    else:
        heading = (
            f"{card}. It is simulated, so times mean nothing" if card.is_simulated else str(card)
        )
        most = min(len(os.sched_getaffinity(0)), max(1, card.memory_mib // MIB_PER_JOB))
        parts = make_parts(card, args.jobs or most, args.quick)
        if args.quick:
            heading += ". With --quick, tiny sizes stand in for the workloads"
    parts = [
        Part(part.name, part.limit_s * args.time_scale, part.run)
        for part in parts
        if any(text in part.name for text in args.only or [""])
    ]

    with tempfile.TemporaryDirectory() as cache:
        # Gradatim looks for pip's libraries on PYTHONPATH.
        folders = [os.getenv("PYTHONPATH"), *(str(package.parent) for package in pip_packages())]
        os.environ.update(
            PYTHONPATH=":".join(filter(None, folders)),
            GRADATIM_CACHE_DIR=cache,
            # So that the first step is cold in every run of the check.
            CUDA_CACHE_DISABLE="1",
            OMP_WAIT_POLICY="passive",
            HF_HUB_OFFLINE="1",
        )
        rows = []
        for row in run_parts(parts, args.logs):
            rows.append(row)
            report = f"{heading}.\n\n{results_table(rows)}\n"
            # After each row, in case the run is cut short.
            (args.logs / "table.md").write_text(report, encoding="utf-8")
    print(f"\n{report}\nThe logs are in {args.logs}.")
    return int(any(row.result.status is Status.FAILED for row in rows))


if __name__ == "__main__":
    sys.exit(main())
