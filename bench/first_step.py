"""Times the first step of deep, narrow models of transformers: its capture, and its compilation.

Each model runs in a process that has done nothing but import, with an empty cache on disk.
"""

import multiprocessing
import os
import statistics
import tempfile
import time

import torch
from gradatim import training_step
from transformers import (
    BertConfig,
    BertForMaskedLM,
    LlamaConfig,
    LlamaForCausalLM,
    ViTConfig,
    ViTForImageClassification,
)

from running import duration, table

SIZES = {
    "num_hidden_layers": 30,
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_attention_heads": 4,
}
VOCABULARY = 2048
STEPS = 9


def make(name: str) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    if name == "ViT":
        model = ViTForImageClassification(ViTConfig(image_size=64, patch_size=8, **SIZES))
        return model, {"pixel_values": torch.randn(2, 3, 64, 64), "labels": torch.arange(2)}
    kinds = {"Llama": (LlamaForCausalLM, LlamaConfig), "BERT": (BertForMaskedLM, BertConfig)}
    kind, config = kinds[name]
    tokens = torch.randint(VOCABULARY, (2, 64))
    return kind(config(vocab_size=VOCABULARY, **SIZES)), {"input_ids": tokens, "labels": tokens}


def measure(name: str) -> list[str]:
    torch.manual_seed(0)
    model, batch = make(name)
    step = training_step(model, torch.optim.AdamW(model.parameters()))
    times = []
    with tempfile.TemporaryDirectory() as os.environ["GRADATIM_CACHE_DIR"]:
        for _ in range(1 + STEPS):
            start = time.perf_counter()
            loss = step(**batch).item()
            times.append(time.perf_counter() - start)
    report = step.report()
    seconds = step.capture_seconds, report.compile_seconds, times[0], statistics.median(times[1:])
    return [name, *map(duration, seconds), str(report.recorded_ops), f"{loss:.4f}"]


def main() -> None:
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.map(measure, ["Llama", "BERT", "ViT"], chunksize=1)
    header = ["Capturing", "Compiling", "First step", "Later steps", "Recorded ops", "Last loss"]
    print(table(["", *header], rows))


if __name__ == "__main__":
    main()
