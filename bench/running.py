"""Running one measurement in a process of its own, and writing figures as Markdown."""

import json
import math
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent
GRADATIM = "Gradatim"
COMMANDS = {
    GRADATIM: ["gradatim-bench"],
    "PyTorch eager": [sys.executable, "-m", "peers.torch_peer"],
    "PyTorch Inductor": [sys.executable, "-m", "peers.torch_peer", "--backend", "inductor"],
    "JAX": [sys.executable, "-m", "peers.jax_peer"],
}


@dataclass(frozen=True)
class Figures:
    """The JSON line that each command prints."""

    peer: str
    workload: str
    first_step_s: float
    step_s: float
    peak_rss_mib: int
    last_loss: float
    first_loss: float = math.nan
    compile_s: float | None = None
    # Of a peer on a GPU: the most that its tensors took there.
    peak_device_mib: int | None = None
    # The rest are Gradatim's.
    gradient_norms: Sequence[float] = ()
    kernels_compiled: int | None = None
    plan: dict[str, float] | None = None


def last_line(command: list[str]) -> str | None:
    """What the command prints last, or None if it fails. Its errors pass through."""
    process = subprocess.run(command, cwd=FOLDER, stdout=subprocess.PIPE, text=True, check=False)
    if process.returncode != 0:
        print(f"{' '.join(command)} failed with status {process.returncode}", file=sys.stderr)
        return None
    line = process.stdout.splitlines()[-1]
    print(line, file=sys.stderr)
    return line


def run(name: str, workload: str, steps: int, *options: str) -> Figures | None:
    line = last_line([*COMMANDS[name], workload, "--steps", str(steps), *options])
    return Figures(**json.loads(line)) if line else None


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{1e6 * seconds:.1f} µs"
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def verdict(met: bool, detail: str) -> str:
    return f"{'met' if met else '**missed**'}: {detail}"
