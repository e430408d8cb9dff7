"""Two ranks of one thread under ZeRO-3, beside two processes on their own and PyTorch's FSDP2."""

import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from budgets import MIB, explain, inputs_for, is_predicted
from running import FOLDER, Figures, duration, table, verdict
from trainer_files import median_step

WORKLOAD, RANKS, STEPS, ROUNDS, EFFICIENCY = "llama-135m", 2, 3, 3, 0.85
ZERO3 = "model.sharding=zero3"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-x", "OMP_NUM_THREADS=1"]
# Runs a command, and prints its peak memory in MiB.
MEASURE = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)


@dataclass(frozen=True)
class Job:
    step_s: float
    # One for each process.
    peaks_mib: list[float]


def launch(commands: list[list[str]]) -> list[str]:
    """Each command as one rank, and the lines that they print."""
    words = [word for command in commands for word in (":", "-n", "1", *command)][1:]
    return subprocess.check_output([*MPIRUN, *words], cwd=FOLDER, text=True).splitlines()


def train(keys: list[str], together: bool) -> Job:
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, "all" if together else str(rank)) for rank in range(RANKS)]
        command = [sys.executable, "-c", MEASURE, "gradatim", "train", *keys, "train.threads=1"]
        command += [f"train.steps={STEPS + 1}", *([ZERO3] if together else [])]
        peaks = launch([[*command, f"output={output}"] for output in outputs])
        # The faster of two on their own, so that one that the host holds up cannot flatter ZeRO-3.
        return Job(min(map(median_step, outputs)), list(map(float, peaks)))


def train_fsdp() -> Job:
    with tempfile.TemporaryDirectory() as folder:
        peer = ["env", "OMP_NUM_THREADS=1", sys.executable, "-m", "peers.fsdp_peer", WORKLOAD]
        lines = launch([[*peer, f"{folder}/store", f"--steps={STEPS}"]] * RANKS)
    # Gloo prints lines of its own.
    ranks = [Figures(**json.loads(line)) for line in lines if line.startswith("{")]
    return Job(max(rank.step_s for rank in ranks), [rank.peak_rss_mib for rank in ranks])


def median_of(jobs: tuple[Job, ...]) -> Job:
    peaks = [peak for job in jobs for peak in job.peaks_mib]
    return Job(statistics.median(job.step_s for job in jobs), peaks)


def report_ranks() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        keys = inputs_for(WORKLOAD, folder)
        rounds = [(train(keys, True), train(keys, False), train_fsdp()) for _ in range(ROUNDS)]
        whole = explain([*keys, "train.threads=1"])
        plan = explain([*keys, "train.threads=1", ZERO3, f"cluster.ranks={RANKS}"])
    ours, alone, fsdp = map(median_of, zip(*rounds, strict=True))
    jobs = {"Gradatim, ZeRO-3": ours, "Gradatim, each on its own": alone, "PyTorch FSDP2": fsdp}
    rows = [[name, duration(j.step_s), f"{max(j.peaks_mib):,.0f} MiB"] for name, j in jobs.items()]
    print(table([f"{RANKS} processes on `{WORKLOAD}`", "Step", "Peak of one"], rows), end="\n\n")

    efficiency, speedup = alone.step_s / ours.step_s, fsdp.step_s / ours.step_s
    memory = max(ours.peaks_mib) / max(fsdp.peaks_mib)
    state = plan["input_bytes"] / whole["input_bytes"]
    predicted = plan["process_bytes"] / MIB
    traffic = plan["sent_bytes"] / (3 * 4 * plan["parameters"] * (RANKS - 1) / RANKS)
    targets = {
        f"{EFFICIENCY:.0%} of the throughput of processes on their own": verdict(
            efficiency >= EFFICIENCY, f"{efficiency:.0%}"
        ),
        "Faster than FSDP2": verdict(speedup > 1, f"{speedup:.2f} times"),
        "Smaller than FSDP2": verdict(memory < 1, f"{memory:.0%}"),
        f"1/{RANKS} of the state": verdict(state * RANKS < 1.01, f"{state:.3f}"),
        "Each peak within 5% or 64 MiB of `explain`": verdict(
            all(is_predicted(peak, predicted) for peak in ours.peaks_mib), f"{predicted:,.0f} MiB"
        ),
        "Traffic within 5% of three passes": verdict(abs(traffic - 1) <= 0.05, f"{traffic:.3f}"),
    }
    print(table(["Target", "Result"], [list(row) for row in targets.items()]), end="\n\n")
    return True
