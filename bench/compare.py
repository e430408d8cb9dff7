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

import steps
from budgets import report_budgets
from chart import speedup_chart
from contest import speedup_over
from lora import report_lora
from ranks import report_ranks
from running import COMMANDS, FOLDER, GRADATIM, duration, last_line, table, verdict

CHART = FOLDER.parent / "build/speed.svg"
RECORDING = "recording"
DEPTH = "depth"
BUDGETS = "budgets"
LORA = "lora"
PYTORCH = "pytorch"
RANKS = "ranks"
RECORDING_SPEEDUP = 10
COMPILE_LIMIT_PER_LAYER_S = 0.010


def describe_host(gflops: float) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return (
        f"{model[1] if model else platform.machine()}, {cores} logical cores. "
        f"PyTorch {version('torch')}, transformers {version('transformers')}, "
        f"JAX {version('jax')}.\n"
        f"oneDNN multiplies f32 matrices at {gflops:.0f} GFLOP/s here."
    )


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


def report_depth() -> bool:
    print(steps.depth_table(), end="\n\n")
    return True


def report_steps(names: list[str]) -> bool:
    matmul = last_line([*COMMANDS[GRADATIM], "matmul"])
    if matmul is None:
        return False
    host = json.loads(matmul)
    print(describe_host(host["gflops"]))
    if not host["bf16"] and any(name.endswith(steps.BF16) for name in names):
        print("The processor has no bf16 instructions, so bf16 was not timed.")
        names = [name for name in names if not name.endswith(steps.BF16)]
    contests = {name: steps.measure(name) for name in names}
    print(f"\n{steps.steps_table(contests, host['gflops'])}\n", flush=True)
    if steps.COMPILED in contests:
        print(steps.compile_table(contests[steps.COMPILED]), end="\n\n")
    speedups = {name: s for name, of in contests.items() if (s := speedup_over(of, steps.PEERS))}
    if speedups:
        CHART.write_text(speedup_chart(speedups))
        print(f"The chart is in {CHART}", file=sys.stderr)
    has_scans = any(name.endswith("-scan") for name in names)
    return len(speedups) == len(contests) and (not has_scans or steps.report_counters())


def report_pytorch() -> bool:
    """The steps run in another process, since this one has no need of PyTorch."""
    status = subprocess.call([sys.executable, Path(__file__).with_name("torch_steps.py")])
    return steps.report_python_scans() and status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = [*steps.TARGETS, RECORDING, DEPTH, BUDGETS, LORA, RANKS, PYTORCH]
    slow = [BUDGETS, LORA, RANKS, PYTORCH]
    usual = [name for name in choices if name not in slow]
    parser.add_argument(
        "workloads",
        nargs="*",
        choices=choices,
        help=f"default: all but {', '.join(slow)}",
    )
    workloads = parser.parse_args().workloads or usual
    timed = [name for name in workloads if name in steps.TARGETS]
    finished = [
        not timed or report_steps(timed),
        RECORDING not in workloads or report_recording(),
        DEPTH not in workloads or report_depth(),
        BUDGETS not in workloads or report_budgets(),
        LORA not in workloads or report_lora(),
        RANKS not in workloads or report_ranks(),
        PYTORCH not in workloads or report_pytorch(),
    ]
    return 0 if all(finished) else 1


if __name__ == "__main__":
    sys.exit(main())
