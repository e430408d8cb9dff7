"""Small workloads in Gradatim and in libtorch, both from C++, on the same weights and data."""

import math
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version

from contest import hold, speedup_over
from running import COMMANDS, FOLDER, GRADATIM, run, table
from steps import cell

LIBTORCH = "libtorch"
WORKLOADS = ["llama-tiny", "gru-scan", "lstm-scan", "mlp"]
SOURCE = FOLDER / "peers/libtorch_peer.cpp"
PROGRAM = FOLDER.parent / "build/libtorch-peer"
LOSS_TOLERANCE = 1e-4


def build() -> None:
    """Against the development environment's PyTorch, which conda installs under its prefix."""
    if PROGRAM.exists() and PROGRAM.stat().st_mtime > SOURCE.stat().st_mtime:
        return
    include, lib = f"{sys.prefix}/include", f"{sys.prefix}/lib"
    headers = [f"-isystem{include}", f"-isystem{include}/torch/csrc/api/include"]
    # With the new tags, libtorch finds its own OpenMP runtime, and not the compiler's.
    libraries = [f"-L{lib}", f"-Wl,-rpath,{lib},--enable-new-dtags", "-ltorch_cpu", "-lc10"]
    command = ["g++", "-std=c++20", "-O2", *headers, str(SOURCE), *libraries, "-o", str(PROGRAM)]
    subprocess.run(command, check=True)


def row(workload: str) -> list[str]:
    with tempfile.TemporaryDirectory() as inputs:
        run(GRADATIM, workload, 1, "--save-inputs", inputs)
        # Small ops may be quicker on one thread.
        threads = sorted({1, len(os.sched_getaffinity(0))})
        settings = [["--inputs", inputs, "--threads", str(count)] for count in threads]
        commands = COMMANDS | {LIBTORCH: [str(PROGRAM)]}
        contest = hold(workload, {GRADATIM: [[]], LIBTORCH: settings}, commands=commands)
    ours, theirs = contest.values()
    if ours is None or theirs is None:
        sys.exit(f"{workload} failed")
    losses = ours.figures.first_loss, theirs.figures.first_loss
    if not math.isclose(*losses, rel_tol=LOSS_TOLERANCE):
        sys.exit(f"the first losses of {workload} differ: {losses}")
    gain = speedup_over(contest, [LIBTORCH])
    return [f"`{workload}`", cell(ours), cell(theirs), theirs.setting[-1], f"{gain:.2f}"]


if __name__ == "__main__":
    build()
    header = ["Workload", GRADATIM, f"libtorch {version('torch')}", "Its threads", "Gain"]
    print(table(header, [row(workload) for workload in WORKLOADS]))
