"""One LoRA fine-tuning run in `gradatim train` and in TRL's SFTTrainer, on the same chats.

TRL is not in the development environment: docs/performance.md says how to install it.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from importlib.metadata import version

from running import FOLDER, GRADATIM, table
from trainer_files import read_metrics

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DATA = str(FOLDER.parent / "examples/reminders/train.jsonl")
RANK, BATCH, STEPS, LR, ROUNDS = 8, 4, 8, 5e-4, 3


@dataclass(frozen=True)
class Run:
    tokens_per_s: float
    peak_mib: float
    whole_s: float
    first_loss: float
    last_loss: float


def gradatim_command(output: str) -> list[str]:
    data = [f"data.train={DATA}", "data.shuffle=false", f"train.batch={BATCH}"]
    keys = [f"lora.rank={RANK}", f"optimizer.lr={LR}", f"train.steps={STEPS}", "train.samples=0"]
    return ["gradatim", "train", f"model.name={MODEL}", *data, *keys, f"output={output}"]


def trl_command(output: str) -> list[str]:
    options = [f"--rank={RANK}", f"--batch={BATCH}", f"--steps={STEPS}", f"--lr={LR}"]
    return [sys.executable, "-m", "peers.trl_peer", MODEL, DATA, output, *options]


def measure(command_for: Callable[[str], list[str]]) -> Run:
    env = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    with tempfile.TemporaryDirectory() as output:
        command, start = command_for(output), time.perf_counter()
        process = subprocess.Popen(command, cwd=FOLDER, env=env, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        whole_s = time.perf_counter() - start
        if status != 0:
            raise subprocess.CalledProcessError(status, command)
        rows = read_metrics(output)
    # The first step also pays for fresh memory.
    rate = statistics.median(row["tokens"] / row["seconds"] for row in rows[1:])
    run = Run(rate, usage.ru_maxrss / 1024, whole_s, rows[0]["loss"], rows[-1]["loss"])
    print(run, file=sys.stderr)
    return run


def cells(runs: tuple[Run, ...]) -> list[str]:
    rate, mib, whole, first, last = map(statistics.median, zip(*map(astuple, runs), strict=True))
    return [f"{rate:.0f}", f"{mib:,.0f} MiB", f"{whole:.1f} s", f"{first:.2f} to {last:.2f}"]


def main() -> None:
    commands = {GRADATIM: gradatim_command, f"TRL {version('trl')}": trl_command}
    # In turns, since a shared host's speed drifts.
    rounds = [[measure(command) for command in commands.values()] for _ in range(ROUNDS)]
    runs = zip(commands, zip(*rounds, strict=True), strict=True)
    header = ["Trainer", "Tokens a second", "Resident peak", "Whole command", "Loss"]
    print(table(header, [[name, *cells(of)] for name, of in runs]))


if __name__ == "__main__":
    main()
