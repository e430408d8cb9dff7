"""Time a Llama in PyTorch on an NVIDIA GPU, with Inductor and a cold cache.

Products are bf16, over f32 weights and fused AdamW. Each layer is compiled, and so is the loss.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from peers.torch_peer import make_llama
from peers.workloads import WORKLOADS, Llama

ROUNDS = 5


def llama_step(w: Llama, device: str, backend: str) -> Callable[[], Tensor]:
    with torch.device(device):
        model = make_llama(w)
        tokens = torch.randint(w.vocab, (w.batch, w.length))
        positions = torch.arange(w.length)[None]
    labels = tokens.roll(-1, 1).flatten()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    body = model.model

    def head(x: Tensor) -> Tensor:
        return F.cross_entropy(model.lm_head(body.norm(x)).flatten(0, 1).float(), labels)

    loss_of = torch.compile(head, backend=backend, dynamic=False)
    for layer in body.layers:
        layer.compile(backend=backend, dynamic=False)

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, cache_enabled=False):
            x = body.embed_tokens(tokens)
            angles = body.rotary_emb(x, positions)
            for layer in body.layers:
                x = layer(x, position_embeddings=angles)
            loss = loss_of(x)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def mean_seconds(step: Callable[[], Tensor], count: int) -> float:
    """Only the last loss is read, so the host runs ahead of the device."""
    start = time.perf_counter()
    for _ in range(count):
        loss = step()
    loss.item()
    return (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    llamas = {name: w for name, w in WORKLOADS.items() if isinstance(w, Llama)}
    parser.add_argument("workload", choices=llamas)
    parser.add_argument("--steps", type=int, default=5, help=f"in each of {ROUNDS} rounds")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit(f"PyTorch {torch.__version__} finds no GPU; install a build for CUDA")
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TRITON_CACHE_DIR=cache)
        step = llama_step(llamas[args.workload], "cuda", "inductor")
        first = mean_seconds(step, 1)
        torch.cuda.empty_cache()
        mean_seconds(step, 2)
        later = statistics.median(mean_seconds(step, args.steps) for _ in range(ROUNDS))
    figures = {
        "peer": f"PyTorch {torch.__version__}",
        "first_step_s": round(first, 3),
        "step_s": round(later, 9),
        "allocated_mib": torch.cuda.max_memory_allocated() >> 20,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
