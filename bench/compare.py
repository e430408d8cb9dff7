"""Run Gradatim and its peers, each in a process of its own, and print the figures as Markdown."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from budgets import report_budgets
from lora import report_lora
from peers.workloads import WORKLOADS, Llama
from ranks import report_ranks
from running import COMMANDS, GRADATIM, Results, duration, last_line, measure, table, verdict
from scans import SPEEDUPS, report_python_scans, report_scans

LLAMAS = {name: w for name, w in WORKLOADS.items() if isinstance(w, Llama)}
COMPILE_LIMIT_S = 3.0
RECORDING = "recording"
BUDGETS = "budgets"
LORA = "lora"
PYTORCH = "pytorch"
RANKS = "ranks"
RECORDING_SPEEDUP = 10
COMPILE_LIMIT_PER_LAYER_S = 0.010


def default_steps(workload: Llama) -> int:
    """Short steps are noisy, so they get more samples."""
    return 50 if workload.flops < 1e11 else 5


def describe_host(gflops: float) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return (
        f"{model[1] if model else platform.machine()}, {cores} logical cores. "
        f"PyTorch {version('torch')}, transformers {version('transformers')}, "
        f"JAX {version('jax')}.\n"
        f"oneDNN multiplies f32 matrices at {gflops:.0f} GFLOP/s here; "
        "the floor is a step's matrix FLOPs at that rate."
    )


def figure_rows(workload: str, results: Results, gflops: float) -> list[list[str]]:
    rows = []
    for name, figures in results.items():
        cells = ["failed"] * 3
        if figures:
            times = map(duration, [figures.first_step_s, figures.step_s])
            cells = [*times, f"{figures.peak_rss_mib:,} MiB"]
        rows.append([f"`{workload}`", name, *cells])
    floor = duration(LLAMAS[workload].flops / (gflops * 1e9))
    return [*rows, [f"`{workload}`", "Floor", "", floor, ""]]


def verdicts(results: Results) -> list[str]:
    """Step time, compile time and memory, each against its target."""
    finished = {name: figures for name, figures in results.items() if figures}
    ours = finished.get(GRADATIM)
    # The command that failed might have been the one to beat.
    if len(finished) < len(results) or ours is None or ours.compile_s is None:
        return ["unknown: a command failed"] * 3
    peers = {name: figures for name, figures in finished.items() if name != GRADATIM}
    fastest = min(peers, key=lambda name: peers[name].step_s)
    speedup = peers[fastest].step_s / ours.step_s
    torch_peak = min(f.peak_rss_mib for f in peers.values() if f.peer.startswith("torch"))
    checks = [
        (speedup >= 1, f"{speedup:.2f} times the speed of {fastest}"),
        (ours.compile_s < COMPILE_LIMIT_S, duration(ours.compile_s)),
        (ours.peak_rss_mib < torch_peak, f"{ours.peak_rss_mib:,} against {torch_peak:,} MiB"),
    ]
    return [verdict(met, detail) for met, detail in checks]


def tables(results: dict[str, Results], gflops: float) -> str:
    figures = table(
        ["Workload", "Framework", "First step", "Later step", "Peak memory"],
        [row for workload, of in results.items() for row in figure_rows(workload, of, gflops)],
    )
    targets = table(
        [
            "Workload",
            "As fast as the fastest peer",
            f"Compiles cold in under {COMPILE_LIMIT_S:g} s",
            "Less memory than PyTorch",
        ],
        [[f"`{workload}`", *verdicts(of)] for workload, of in results.items()],
    )
    return f"{figures}\n\n{targets}"


def recording_table(shallow: dict[str, Any], deep: dict[str, Any]) -> str:
    """From two lines of `gradatim-bench recording`."""
    marked = deep["marked"]
    rows = [
        [f"`{names}`", duration(times["gradients_s"]), duration(times["step_s"])]
        for names, times in marked.items()
    ]
    rows.append(["`record_once`", "", f"{1e6 * deep['record_once_s']:.1f} µs"])
    speedup = marked["[]"]["gradients_s"] / marked["[LlamaDecoderLayer]"]["gradients_s"]
    growth = (deep["cold_s"] - shallow["cold_s"]) / (deep["layers"] - shallow["layers"])
    header = [f"Pure modules in {deep['layers']} layers", "Forward and backward", "With AdamW"]
    return (
        f"{table(header, rows)}\n\n"
        f"Pure layers record {RECORDING_SPEEDUP} times as fast: "
        f"{verdict(speedup >= RECORDING_SPEEDUP, f'{speedup:.1f} times')}.\n"
        f"Cold compilation grows by under {duration(COMPILE_LIMIT_PER_LAYER_S)} a layer: "
        f"{verdict(growth < COMPILE_LIMIT_PER_LAYER_S, duration(growth))}."
    )


def report_recording() -> bool:
    lines = [last_line([*COMMANDS[GRADATIM], RECORDING, "--layers", n]) for n in ("10", "100")]
    if all(lines):
        print(recording_table(*(json.loads(line or "") for line in lines)))
    return all(lines)


def report_steps(workloads: list[str]) -> bool:
    matmul = last_line([*COMMANDS[GRADATIM], "matmul"])
    if matmul is None:
        return False
    gflops = json.loads(matmul)["gflops"]
    results = {name: measure(name, default_steps(LLAMAS[name])) for name in workloads}
    print(f"{describe_host(gflops)}\n\n{tables(results, gflops)}\n")
    return all(all(of.values()) for of in results.values())


def report_pytorch() -> bool:
    """The steps run in another process, since this one has no need of PyTorch."""
    status = subprocess.call([sys.executable, Path(__file__).with_name("torch_steps.py")])
    return report_python_scans() and status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = [*LLAMAS, *SPEEDUPS, RECORDING, BUDGETS, LORA, RANKS, PYTORCH]
    slow = ["llama-135m-2k", BUDGETS, LORA, RANKS, PYTORCH]
    usual = [name for name in choices if name not in slow]
    parser.add_argument(
        "workloads",
        nargs="*",
        choices=choices,
        help=f"default: all but {', '.join(slow)}",
    )
    workloads = parser.parse_args().workloads or usual
    steps = [name for name in workloads if name in LLAMAS]
    scans = [name for name in workloads if name in SPEEDUPS]
    finished = [
        not steps or report_steps(steps),
        not scans or report_scans(scans),
        RECORDING not in workloads or report_recording(),
        BUDGETS not in workloads or report_budgets(),
        LORA not in workloads or report_lora(),
        RANKS not in workloads or report_ranks(),
        PYTORCH not in workloads or report_pytorch(),
    ]
    return 0 if all(finished) else 1


if __name__ == "__main__":
    sys.exit(main())
