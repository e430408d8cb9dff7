"""QLoRA: a step beside LoRA's, and the memory that a model of seven billion parameters takes."""

import argparse
import json
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from budgets import train, write_inputs
from peers.workloads import WORKLOADS, Llama
from running import duration, table, verdict

RANK = 8
NF4 = "model.quantize=nf4"
SMALL, SMALL_STEPS, SLOWDOWN, ROUNDS = "llama-135m", 3, 1.25, 3
# The sizes of Llama 2 7B.
LARGE, LARGE_BUDGET_MIB = Llama(32, 4096, 11008, 32, 32, 32000, batch=1, length=512), 6144


def write_model(folder: str, w: Llama, is_tied: bool) -> list[str]:
    """Its weights are random, in bf16. Returns the keys that train adapters on it."""
    keys = write_inputs(Path(folder), w)
    config = Path(folder, "config.json")
    settings = {"dtype": "bfloat16", "tie_word_embeddings": is_tied}
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return [*keys, f"lora.rank={RANK}"]


def report_small() -> None:
    w = WORKLOADS[SMALL]
    assert isinstance(w, Llama)
    with tempfile.TemporaryDirectory() as folder:
        keys = write_model(folder, w, is_tied=True)
        # In turns, since a shared host's speed drifts.
        rounds = [
            [train(keys + more, budget_mib=None, steps=SMALL_STEPS + 1) for more in ([], [NF4])]
            for _ in range(ROUNDS)
        ]
    plain, quantized = (
        statistics.median(run.step_s for run in runs) for runs in zip(*rounds, strict=True)
    )
    rows = [["bf16", duration(plain)], ["NF4", duration(quantized)]]
    print(table([f"Base of `{SMALL}`, with LoRA of rank {RANK}", "Step"], rows), end="\n\n")
    slowdown = quantized / plain
    print(f"At most {SLOWDOWN} times the time: ", end="")
    print(verdict(slowdown <= SLOWDOWN, f"{slowdown:.2f} times."), end="\n\n", flush=True)


def report_large(layers: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        keys = write_model(folder, replace(LARGE, layers=layers), is_tied=False)
        run = train([*keys, NF4], LARGE_BUDGET_MIB, steps=2)
    print(
        f"A model of {run.explained['parameters'] / 1e9:.2f} billion parameters takes "
        f"{duration(run.step_s)} for a step of {LARGE.length} tokens.\n"
        f"At most {LARGE_BUDGET_MIB:,} MiB: "
        f"{verdict(run.peak_mib <= LARGE_BUDGET_MIB, f'{run.peak_mib:,.0f} MiB')}.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["small", "large"])
    parser.add_argument("--layers", type=int, default=LARGE.layers, help="of the large model")
    options = parser.parse_args()
    if options.only != "large":
        report_small()
    if options.only != "small":
        report_large(options.layers)


if __name__ == "__main__":
    main()
