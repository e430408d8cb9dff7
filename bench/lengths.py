"""Times 30 batches of different lengths through a small Llama, compiling included.

Gradatim and eager PyTorch each run in a fresh process, Gradatim with an empty cache on disk. The
clock starts when the imports are done, and the model and its optimizer exist.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable

import torch
from gradatim import training_step
from transformers import LlamaConfig, LlamaForCausalLM

from running import duration, last_line, table, verdict

CONFIG = {
    "vocab_size": 2048,
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
BATCH = 2
LENGTHS = random.Random(0).sample(range(40, 144), 30)
LIMIT = 4


def eager_step(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer
) -> Callable[..., torch.Tensor]:
    def step(**batch: torch.Tensor) -> torch.Tensor:
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def measure(side: str) -> dict[str, float]:
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(**CONFIG))
    optimizer = torch.optim.AdamW(model.parameters())
    batches = [torch.randint(CONFIG["vocab_size"], (BATCH, length)) for length in LENGTHS]

    times = [time.perf_counter()]
    ours = training_step(model, optimizer) if side == "gradatim" else None
    step = ours or eager_step(model, optimizer)
    compiling = 0.0
    for tokens in batches:
        loss = step(input_ids=tokens, labels=tokens).item()
        times.append(time.perf_counter())
        compiling += ours.report().compile_seconds if ours else 0
    return {
        "all": times[-1] - times[0],
        "first": times[1] - times[0],
        "capturing": ours.capture_seconds if ours else 0,
        "compiling": compiling,
        "loss": loss,
    }


def in_fresh_process(side: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as os.environ["GRADATIM_CACHE_DIR"]:
        line = last_line([sys.executable, __file__, "--side", side])
    found: dict[str, float] = json.loads(line) if line else sys.exit(1)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", choices=["gradatim", "eager"], help="time one, in this process")
    if side := parser.parse_args().side:
        print(json.dumps(measure(side)))
        return
    sides = {side: in_fresh_process(side) for side in ("gradatim", "eager")}
    parts = ["all", "first", "capturing", "compiling"]
    rows = [
        [side, *(duration(found[part]) for part in parts), f"{found['loss']:.4f}"]
        for side, found in sides.items()
    ]
    print(table(["", "All 30", "First step", "Capturing", "Compiling", "Last loss"], rows))
    ratio = sides["gradatim"]["all"] / sides["eager"]["all"]
    print(verdict(ratio <= LIMIT, f"{ratio:.1f} times eager's time; the limit is {LIMIT}"))


if __name__ == "__main__":
    main()
