"""The table of steps, its targets, and the time that compiling takes."""

import itertools
import json
import os
import shutil
import statistics
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from contest import EAGER, INDUCTOR, JAX, Contest, Entry, hold, settings_for, speedup_over
from peers.workloads import WORKLOADS, Llama
from running import COMMANDS, GRADATIM, duration, run, table, verdict

PEERS = [EAGER, INDUCTOR, JAX]
BF16 = "-bf16"
COMPILED = "llama-135m"
COMPILE_ROUNDS = 5
# Compiling the deeper model may take so many times as long as the other.
DEPTHS = (30, 300)
DEPTH_RATIO = 2.5
COUNTER_STEPS = 1_000_000


@dataclass(frozen=True)
class Target:
    """So many times the speed of the fastest of some peers."""

    speedup: float
    peers: tuple[str, ...] = tuple(PEERS)


TARGETS = {
    "llama-135m": [Target(1.3)],
    "llama-135m-bf16": [Target(1.3)],
    "llama-135m-2k": [Target(1.3)],
    "llama-tiny": [Target(1.5)],
    "gru-scan": [Target(5)],
    "ssm-scan": [Target(5)],
    "lstm-scan": [Target(3)],
    "rk4-scan": [Target(3)],
    "mlp": [Target(3, (JAX,)), Target(20, (EAGER, INDUCTOR))],
}
# Of oneDNN's rate.
RATE_SHARES = {"llama-135m": 0.8, "llama-135m-2k": 0.75}


def measure(name: str) -> Contest:
    workload = name.removesuffix(BF16)
    return hold(workload, settings_for(workload, bf16=name.endswith(BF16)))


def cell(entry: Entry | None) -> str:
    if entry is None:
        return "failed"
    return f"{duration(entry.step_s)} ±{entry.spread:.0%}, {entry.figures.peak_rss_mib:,} MiB"


def verdicts(name: str, contest: Contest, gflops: float) -> list[str]:
    found = []
    for target in TARGETS[name]:
        speedup = speedup_over(contest, list(target.peers))
        whose = "" if list(target.peers) == PEERS else f" {target.peers[0].split()[0]}"
        found.append(
            verdict(speedup >= target.speedup, f"{speedup:.2f} times{whose}, of {target.speedup}")
            if speedup
            else "unknown"
        )
    w, ours = WORKLOADS.get(name), contest[GRADATIM]
    if name in RATE_SHARES and isinstance(w, Llama) and ours:
        share, least = w.flops / ours.step_s / (gflops * 1e9), RATE_SHARES[name]
        found.append(verdict(share >= least, f"{share:.0%} of oneDNN's rate, of {least:.0%}"))
    return found


def steps_table(contests: dict[str, Contest], gflops: float) -> str:
    rows, settings = [], []
    for name, contest in contests.items():
        cells = [cell(contest[who]) if who in contest else "" for who in COMMANDS]
        rows.append([f"`{name}`", *cells, "; ".join(verdicts(name, contest, gflops))])
        chosen = [f"{who} `{' '.join(e.setting)}`" for who, e in contest.items() if e and e.setting]
        settings += [f"- `{name}`: {', '.join(chosen)}"] if chosen else []
    return "\n".join([table(["Workload", *COMMANDS, "Targets"], rows), "", *settings])


def compile_once(cache: str, *options: str) -> dict[str, float]:
    """In a new process."""
    command = [*COMMANDS[GRADATIM], "compile", *options]
    line: dict[str, float] = json.loads(
        subprocess.check_output(command, env=os.environ | {"GRADATIM_CACHE_DIR": cache})
    )
    return line


def depth_table(rounds: int = COMPILE_ROUNDS) -> str:
    """Each round compiles from empty caches, and again with the kernels but without the plans."""
    times: dict[tuple[str, int], list[float]] = defaultdict(list)
    for _, layers in itertools.product(range(rounds), DEPTHS):
        with tempfile.TemporaryDirectory() as cache:
            for kernels in ("cold", "warm"):
                shutil.rmtree(Path(cache, "plans"), ignore_errors=True)
                line = compile_once(cache, "--layers", str(layers))
                times[kernels, layers].append(line["first_s"])
    rows = []
    for kernels in ("cold", "warm"):
        shallow, deep = (statistics.median(times[kernels, layers]) for layers in DEPTHS)
        ratio = f"{deep / shallow:.1f} times"
        if kernels == "cold":
            ratio = verdict(deep <= DEPTH_RATIO * shallow, f"{ratio}, of {DEPTH_RATIO}")
        rows.append([f"With {kernels} kernels", duration(shallow), duration(deep), ratio])
    return table(["No cached plan", *(f"{layers} layers" for layers in DEPTHS), "Ratio"], rows)


def compile_table(contest: Contest) -> str:
    """Each round compiles from empty caches, and then in a new process from those."""
    cold: list[dict[str, float]] = []
    warm: list[dict[str, float]] = []
    for _ in range(COMPILE_ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            for lines in (cold, warm):
                lines.append(compile_once(cache))
    first, from_disk, new_length = (
        statistics.median(line[key] for line in lines)
        for lines, key in ((cold, "first_s"), (warm, "first_s"), (cold, "new_length_s"))
    )
    kernels = max(line["new_length_kernels"] for line in cold)
    jax = contest[JAX]
    theirs = jax.figures.compile_s if jax else None

    def share(seconds: float, of: float, whose: str, most: float) -> str:
        return verdict(seconds <= most * of, f"{seconds / of:.0%} of {whose}, of {most:.0%}")

    rows = [
        ["JAX, cold", duration(theirs) if theirs else "failed", ""],
        [
            "Gradatim, cold",
            duration(first),
            share(first, theirs, "JAX's", 1 / 5) if theirs else "unknown",
        ],
        ["from the disk cache", duration(from_disk), share(from_disk, first, "cold", 1 / 3)],
        [
            "another length",
            duration(new_length),
            f"{share(new_length, first, 'cold', 1 / 10)}; "
            + verdict(kernels == 0, f"{kernels} new kernels"),
        ],
    ]
    return table([f"Compiling `{COMPILED}`", "Time", "Targets"], rows)


def report_counters() -> bool:
    if counters := run(GRADATIM, "counter-scan", steps=30):
        each = 1e9 * counters.step_s / COUNTER_STEPS
        print(f"A step of a scan with 50 scalar carries takes {each:.0f} ns.\n")
    return bool(counters)


def report_python_scans() -> bool:
    """The two scans that have a target from Python, by `torch.compile`."""
    rows, least = [], 4
    for workload in ("gru-scan", "ssm-scan"):
        ours, theirs = hold(workload, {EAGER: [["--backend", "gradatim"]], JAX: [[]]}).values()
        if not ours or not theirs:
            return False
        speedup = theirs.step_s / ours.step_s
        result = verdict(speedup >= least, f"{speedup:.1f} times, of {least}")
        rows.append([f"`{workload}`", duration(ours.step_s), duration(theirs.step_s), result])
    print(table(["Workload", "Gradatim's backend", "JAX", "Speed-up"], rows), end="\n\n")
    return True
