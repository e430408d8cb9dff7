"""The least memory in which models of several sizes can be fine-tuned, and which machines have it.

Every figure is planned by `gradatim explain`. It needs no weights and no GPU, and trains nothing.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from peers.workloads import Llama
from running import table
from trainer_files import write_config

LENGTH, RANK = 1024, 16
# Each is planned as a Llama with the named model's dimensions.
MODELS = {
    "SmolLM2 135M": Llama(30, 576, 1536, 9, 3, 49152, 1, LENGTH),
    "SmolLM2 360M": Llama(32, 960, 2560, 15, 5, 49152, 1, LENGTH),
    "Llama 3.2 1B": Llama(16, 2048, 8192, 32, 8, 128256, 1, LENGTH),
    "Llama 3.2 3B": Llama(28, 3072, 8192, 24, 8, 128256, 1, LENGTH),
    "Mistral 7B": Llama(32, 4096, 14336, 32, 8, 32768, 1, LENGTH),
    "Llama 3.1 8B": Llama(32, 4096, 14336, 32, 8, 128256, 1, LENGTH),
    "Phi-4 14B": Llama(40, 5120, 17920, 40, 10, 100352, 1, LENGTH),
    "Qwen2.5 32B": Llama(64, 5120, 27648, 40, 8, 152064, 1, LENGTH),
    "Llama 3.1 70B": Llama(80, 8192, 28672, 64, 8, 128256, 1, LENGTH),
}
# The wider of these models have a head of their own.
WIDEST_TIED = 3072
METHODS = {
    "All weights": [],
    "LoRA": [f"lora.rank={RANK}"],
    "QLoRA": [f"lora.rank={RANK}", "model.quantize=nf4"],
}
MACHINES_GIB = {"cpu": [8, 16, 32, 64], "cuda": [24, 48, 80]}
# The trainer's default budget.
USABLE_SHARE = 0.9


def least_mib(model: Llama, keys: list[str]) -> int:
    """A budget that is too small is refused, with the least that works."""
    with tempfile.TemporaryDirectory() as folder:
        is_tied = model.hidden <= WIDEST_TIED
        write_config(Path(folder), model, dtype="bfloat16", tie_word_embeddings=is_tied)
        sizes = [f"model.name={folder}", f"data.length={model.length}", "train.threads=2"]
        command = ["gradatim", "explain", *sizes, *keys, "train.memory_budget=1MiB"]
        refusal = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    least = re.search(r"the least that works is train\.memory_budget=(\d+)MiB", refusal)
    if least is None:
        sys.exit(refusal)
    return int(least[1])


def report(device: str) -> None:
    least = {
        name: [least_mib(model, [f"device={device}", *keys]) for keys in METHODS.values()]
        for name, model in MODELS.items()
    }
    rows = [[name, *(f"{mib:,} MiB" for mib in row)] for name, row in least.items()]
    print(table([f"Least budget with `device={device}`", *METHODS], rows), end="\n\n")

    def largest(method: int, gib: int) -> str:
        fitting = [name for name, row in least.items() if row[method] <= USABLE_SHARE * gib * 1024]
        return fitting[-1] if fitting else "none"

    rows = [
        [f"{gib} GiB", *(largest(method, gib) for method in range(len(METHODS)))]
        for gib in MACHINES_GIB[device]
    ]
    print(table(["The largest that fits", *METHODS], rows), end="\n\n", flush=True)


if __name__ == "__main__":
    for device in MACHINES_GIB:
        report(device)
