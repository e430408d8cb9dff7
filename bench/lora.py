"""LoRA: a step beside PEFT's, and the memory that a model of a billion parameters takes."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from budgets import Training, train, write_inputs
from peers.workloads import WORKLOADS, Llama
from running import FOLDER, GRADATIM, Figures, duration, last_line, table, verdict

PEER = [sys.executable, "-m", "peers.peft_peer"]
RANK = 8


@dataclass(frozen=True)
class Comparison:
    """How a model's step is timed beside PEFT's, and the targets."""

    name: str
    steps: int
    rounds: int
    speedup: float
    memory_share: float


SMALL = Comparison("llama-135m", steps=3, rounds=5, speedup=1.3, memory_share=0.5)
# The sizes of Llama 3.2 1B.
LARGE, LARGE_LIMIT_MIB = Llama(16, 2048, 8192, 32, 8, 128256, batch=1, length=512), 4096


def write_model(folder: str, w: Llama) -> list[str]:
    """The keys that train adapters on it."""
    return with_weights(folder, write_inputs(Path(folder), w))


def with_weights(folder: str, keys: list[str]) -> list[str]:
    # In another process, since a child's peak memory counts that of its parent.
    subprocess.run([*PEER, folder, "--write-weights"], cwd=FOLDER, check=True)
    return [*keys, f"lora.rank={RANK}"]


def comparison(c: Comparison, ours: Training, theirs: Figures) -> str:
    speedup, share = theirs.step_s / ours.step_s, ours.peak_mib / theirs.peak_rss_mib
    rows = [
        [GRADATIM, duration(ours.step_s), f"{ours.peak_mib:,.0f} MiB"],
        [f"PEFT {version('peft')}, f32", duration(theirs.step_s), f"{theirs.peak_rss_mib:,} MiB"],
        [
            f"{c.speedup} times the speed in {c.memory_share:.0%} of the memory",
            verdict(speedup >= c.speedup, f"{speedup:.2f} times"),
            verdict(share <= c.memory_share, f"{share:.0%}"),
        ],
    ]
    return table([f"LoRA of rank {RANK} on `{c.name}`", "Step", "Resident peak"], rows)


def report_beside_peft(c: Comparison, folder: str, keys: list[str], length: int) -> bool:
    options = [f"--rank={RANK}", f"--length={length}", f"--steps={c.steps}"]
    ours: list[Training] = []
    theirs: list[Figures] = []
    # In turns, since a shared host's speed drifts.
    for _ in range(c.rounds):
        ours.append(train(keys, budget_mib=None, steps=c.steps + 1))
        line = last_line([*PEER, folder, *options])
        if line is None:
            return False
        theirs.append(Figures(**json.loads(line)))
    ours.sort(key=lambda run: run.step_s)
    theirs.sort(key=lambda run: run.step_s)
    print(comparison(c, ours[c.rounds // 2], theirs[c.rounds // 2]), end="\n\n")
    return True


def report_small() -> bool:
    w = WORKLOADS[SMALL.name]
    assert isinstance(w, Llama)
    with tempfile.TemporaryDirectory() as folder:
        return report_beside_peft(SMALL, folder, write_model(folder, w), w.length)


def report_large() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours = train(write_model(folder, LARGE), budget_mib=None, steps=2)
    print(
        f"A model of {ours.explained['parameters'] / 1e9:.2f} billion parameters takes "
        f"{duration(ours.step_s)} for a step of {LARGE.length} tokens.\n"
        f"At most {LARGE_LIMIT_MIB:,} MiB: "
        f"{verdict(ours.peak_mib <= LARGE_LIMIT_MIB, f'{ours.peak_mib:,.0f} MiB')}.\n"
    )


def report_lora() -> bool:
    finished = report_small()
    report_large()
    return finished


if __name__ == "__main__":
    sys.exit(0 if report_lora() else 1)
