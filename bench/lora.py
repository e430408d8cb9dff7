"""LoRA: a step beside PEFT's, and the memory that a model of a billion parameters takes."""

import json
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from budgets import Training, train, write_inputs
from peers.workloads import WORKLOADS, Llama
from running import FOLDER, GRADATIM, Figures, duration, last_line, table, verdict

PEER = [sys.executable, "-m", "peers.peft_peer"]
RANK = 8
SMALL, SMALL_STEPS, SPEEDUP, MEMORY_SHARE = "llama-135m", 3, 1.3, 0.5
ROUNDS = 5
# The sizes of Llama 3.2 1B.
LARGE, LARGE_LIMIT_MIB = Llama(16, 2048, 8192, 32, 8, 128256, batch=1, length=512), 4096


def write_model(folder: str, w: Llama) -> list[str]:
    """The keys that train adapters on it."""
    keys = write_inputs(Path(folder), w)
    # In another process, since a child's peak memory counts that of its parent.
    subprocess.run([*PEER, folder, "--write-weights"], cwd=FOLDER, check=True)
    return [*keys, f"lora.rank={RANK}"]


def comparison(ours: Training, theirs: Figures) -> str:
    speedup, share = theirs.step_s / ours.step_s, ours.peak_mib / theirs.peak_rss_mib
    rows = [
        [GRADATIM, duration(ours.step_s), f"{ours.peak_mib:,.0f} MiB"],
        [f"PEFT {version('peft')}, f32", duration(theirs.step_s), f"{theirs.peak_rss_mib:,} MiB"],
        [
            f"{SPEEDUP} times the speed in {MEMORY_SHARE:.0%} of the memory",
            verdict(speedup >= SPEEDUP, f"{speedup:.2f} times"),
            verdict(share <= MEMORY_SHARE, f"{share:.0%}"),
        ],
    ]
    return table([f"LoRA of rank {RANK} on `{SMALL}`", "Step", "Resident peak"], rows)


def report_small() -> bool:
    w = WORKLOADS[SMALL]
    assert isinstance(w, Llama)
    options = [f"--rank={RANK}", f"--length={w.length}", f"--steps={SMALL_STEPS}"]
    ours: list[Training] = []
    theirs: list[Figures] = []
    with tempfile.TemporaryDirectory() as folder:
        keys = write_model(folder, w)
        # In turns, since a shared host's speed drifts.
        for _ in range(ROUNDS):
            ours.append(train(keys, budget_mib=None, steps=SMALL_STEPS + 1))
            line = last_line([*PEER, folder, *options])
            if line is None:
                return False
            theirs.append(Figures(**json.loads(line)))
    ours.sort(key=lambda run: run.step_s)
    theirs.sort(key=lambda run: run.step_s)
    print(comparison(ours[ROUNDS // 2], theirs[ROUNDS // 2]), end="\n\n")
    return True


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
