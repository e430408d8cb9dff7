"""Times what a step does before each call to see that its capture still holds.

The model is a 30-layer Llama of transformers. Its width does not matter, so it is tiny.
"""

import statistics
import time

import gradatim
import torch
from gradatim._torch.arguments import Arguments
from transformers import LlamaConfig, LlamaForCausalLM

LAYERS = 30
CALLS = 200
LIMIT_MS = 0.5


def main() -> None:
    sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=LAYERS, **sizes))
    optimizer = torch.optim.AdamW(model.parameters())
    step = gradatim.training_step(model, optimizer)
    tokens = torch.randint(64, (1, 8))
    batch = {"input_ids": tokens, "labels": tokens}
    times = []
    for _ in range(CALLS):
        # So that the guards find the caches as a step leaves them.
        step(**batch)
        start = time.perf_counter()
        step._updater._choose_route()
        setting, signature = step._training._setting(), Arguments((), batch).signature()
        assert next(step._training._replays.candidates(setting, signature, []))
        times.append((time.perf_counter() - start) * 1e3)
    print(f"{statistics.median(times):.2f} ms a call; the limit is {LIMIT_MS}")
    print(f"{step.captures} capture in {step.capture_seconds:.1f} s")


if __name__ == "__main__":
    main()
