"""Memory budgets: what they cost in time, and whether the whole process keeps to them."""

import json
import os
import random
import string
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from peers.workloads import WORKLOADS, Llama
from running import GRADATIM, duration, run, table, verdict
from trainer_files import median_step, read_metrics, write_config

MIB = 1 << 20
LARGE, LARGE_BUDGET_MIB, LARGE_SLOWDOWN = "llama-135m-2k", 2400, 1.2
SWEPT, SWEEP_ROWS = "llama-135m", 10
LONG, LONG_SHARE, LONG_SLOWDOWN = "long-scan", 20, 1.6


@dataclass(frozen=True)
class Training:
    """One run of `gradatim train`, and what `gradatim explain` said of it."""

    explained: dict[str, Any]
    peak_mib: float
    step_s: float
    grad_norm: float


def write_inputs(folder: Path, w: Llama) -> list[str]:
    """A model with random weights and a text of random letters. Returns the keys that name them."""
    write_config(folder, w)
    return write_text(folder, w.length)


def write_text(folder: Path, length: int) -> list[str]:
    """And a tokenizer that makes a token of each letter."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    text = folder / "text.txt"
    text.write_text("".join(random.Random(0).choices(string.ascii_lowercase + " ", k=8 * length)))
    return [f"model.name={folder}", f"data.train={text}", f"data.length={length}"]


def explain(keys: list[str]) -> Any:
    return json.loads(subprocess.check_output(["gradatim", "explain", "--json", *keys]))


def is_predicted(peak_mib: float, predicted_mib: float) -> bool:
    return abs(peak_mib - predicted_mib) <= max(0.05 * predicted_mib, 64)


def train(keys: list[str], budget_mib: int | None, steps: int) -> Training:
    keys = [*keys, f"train.memory_budget={f'{budget_mib}MiB' if budget_mib else 'auto'}"]
    with tempfile.TemporaryDirectory() as output:
        command = ["gradatim", "train", *keys, f"train.steps={steps}", f"output={output}"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise subprocess.CalledProcessError(status, command)
        seconds, grad_norm = median_step(output), read_metrics(output)[0]["grad_norm"]
    return Training(explain(keys), usage.ru_maxrss / 1024, seconds, grad_norm)


def training_row(budget_mib: int | None, of: Training) -> list[str]:
    predicted = of.explained["process_bytes"] / MIB
    gaps = of.explained["arena_bytes"] / sum(of.explained["live_bytes"].values()) - 1
    planning = of.explained["planning_seconds"]
    return [
        f"{budget_mib:,} MiB" if budget_mib else "none",
        verdict(of.peak_mib <= (budget_mib or of.peak_mib), f"{of.peak_mib:,.0f} MiB"),
        verdict(is_predicted(of.peak_mib, predicted), f"{predicted:,.0f} MiB"),
        verdict(gaps <= 0.05, f"{gaps:.1%}"),
        verdict(planning < 1, duration(planning)),
        duration(of.step_s),
        f"{of.grad_norm:.6f}",
    ]


def report_trainings(workload: str, runs: dict[int | None, Training]) -> None:
    header = [
        "Resident peak",
        "Predicted",
        "Gaps in the arena",
        "Planning",
        "Step",
        "Gradient norm",
    ]
    rows = [training_row(budget, of) for budget, of in runs.items()]
    print(table([f"Budget for `{workload}`", *header], rows), end="\n\n")


def inputs_for(workload: str, folder: str) -> list[str]:
    llama = WORKLOADS[workload]
    assert isinstance(llama, Llama)
    return write_inputs(Path(folder), llama)


def report_large() -> None:
    with tempfile.TemporaryDirectory() as folder:
        keys = inputs_for(LARGE, folder)
        runs = {budget: train(keys, budget, steps=4) for budget in (None, LARGE_BUDGET_MIB)}
    report_trainings(LARGE, runs)
    slowdown = runs[LARGE_BUDGET_MIB].step_s / runs[None].step_s
    print(f"At most {LARGE_SLOWDOWN} times the time: ", end="")
    print(verdict(slowdown <= LARGE_SLOWDOWN, f"{slowdown:.2f} times."), end="\n\n")


def report_sweep() -> None:
    """Clipping and skipping would hold every gradient, and leave a budget little to choose."""
    with tempfile.TemporaryDirectory() as folder:
        keys = [*inputs_for(SWEPT, folder), "optimizer.clip=0", "train.max_skips=0"]
        rows = explain(keys)["budgets"]
        # One more MiB is for the text.
        most, least = rows[0]["budget_mib"] + 1, rows[-1]["budget_mib"] + 1
        budgets = [most - (most - least) * i // (SWEEP_ROWS - 1) for i in range(SWEEP_ROWS)]
        report_trainings(SWEPT, {budget: train(keys, budget, steps=2) for budget in budgets})


def report_long_scan() -> bool:
    free = run(GRADATIM, LONG, steps=9)
    if free is None or free.plan is None:
        return False
    budget = free.plan["peak_bytes"] - free.plan["arena_bytes"] * (1 - 1 / LONG_SHARE)
    tight = run(GRADATIM, LONG, 9, "--budget", str(int(budget // MIB)))
    if tight is None or tight.plan is None:
        return False
    share = free.plan["arena_bytes"] / tight.plan["arena_bytes"]
    slowdown = tight.step_s / free.step_s
    print(
        f"`{LONG}` takes {duration(free.step_s)} and {free.plan['arena_bytes'] / MIB:.0f} MiB of "
        f"arena with no budget.\nA budget divides that by {LONG_SHARE}: "
        f"{verdict(share >= LONG_SHARE, f'by {share:.0f}')}.\nAt most {LONG_SLOWDOWN} times the "
        f"time: {verdict(slowdown <= LONG_SLOWDOWN, f'{slowdown:.2f} times')}.\n"
    )
    return True


def report_budgets() -> bool:
    report_large()
    report_sweep()
    return report_long_scan()
