"""Time a workload in PyTorch as it is written for an NVIDIA GPU, with a cold cache.

A Llama's products are bf16, over f32 weights and fused AdamW. A backend compiles each of its layers
and its loss, or the cell of a scan, which stays a Python loop.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from peers.torch_peer import make_llama, make_scan
from peers.workloads import (
    Llama,
    Recurrence,
    add_timing_options,
    add_workload_options,
    chosen_workload,
    report,
)

# It returns the loss, and may not have waited for the GPU.
Step = Callable[[], Tensor]


def llama_step(w: Llama, args: argparse.Namespace) -> Step:
    model = make_llama(w, args.device)
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True, capturable=args.cuda_graph)
    tokens = torch.randint(w.vocab, (w.batch, w.length), device=args.device)
    labels = tokens.roll(-1, 1).flatten()
    positions = torch.arange(w.length, device=args.device)[None]
    body = model.model

    def head(x: Tensor) -> Tensor:
        return F.cross_entropy(model.lm_head(body.norm(x)).flatten(0, 1).float(), labels)

    loss_of = head
    if args.backend:
        loss_of = torch.compile(head, backend=args.backend, dynamic=False)
        for layer in body.layers:
            layer.compile(backend=args.backend, dynamic=False)

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(args.device, torch.bfloat16, cache_enabled=False):
            x = body.embed_tokens(tokens)
            angles = body.rotary_emb(x, positions)
            for layer in body.layers:
                x = layer(x, position_embeddings=angles)
            loss = loss_of(x)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def gradient_step(loss_of: Callable[[], Tensor], leaves: list[Tensor]) -> Step:
    def step() -> Tensor:
        loss = loss_of()
        torch.autograd.grad(loss, leaves)
        return loss.detach()

    return step


def recurrence_step(w: Recurrence, args: argparse.Namespace) -> Step:
    with torch.device(args.device):
        loop = make_scan(w)
    if args.fused_lstm:
        torch.backends.cudnn.allow_tf32 = False
        layer, (x,) = torch.nn.LSTM(w.width, w.width).to(args.device), loop.xs
        return gradient_step(lambda: layer(x)[0].square().mean(), [*layer.parameters(), x])
    if args.backend:
        loop = replace(loop, cell=torch.compile(loop.cell, backend=args.backend, dynamic=False))
    return gradient_step(loop.loss_by_loop, loop.xs + loop.weights)


class GraphedStep:
    """The first call runs the step, and so compiles it. The rest replay one CUDA graph of it."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._has_run = False
        self._graph = torch.cuda.CUDAGraph()
        self._loss: Tensor | None = None

    def __call__(self) -> Tensor:
        if not self._has_run:
            self._has_run = True
            return self._step()
        if self._loss is None:
            self._loss = self._capture()
        self._graph.replay()
        return self._loss

    def _capture(self) -> Tensor:
        torch.cuda.synchronize()
        # Each stream has its own cache of memory, and other peers share the card.
        torch.cuda.empty_cache()
        # PyTorch asks for a run on a side stream before a capture.
        with torch.cuda.stream(torch.cuda.Stream()):
            self._step()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        with torch.cuda.graph(self._graph):
            return self._step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_workload_options(parser, device="cuda")
    parser.add_argument("--backend", help="a torch.compile backend; eager without it")
    parser.add_argument("--cuda-graph", action="store_true", help="capture the whole step")
    parser.add_argument("--fused-lstm", action="store_true", help="nn.LSTM, which is cuDNN's")
    add_timing_options(parser)
    args = parser.parse_args()
    w, on_gpu = chosen_workload(args), args.device == "cuda"
    if not isinstance(w, Llama | Recurrence):
        parser.error("the workload must be a Llama or a scan")
    if args.fused_lstm and not (isinstance(w, Recurrence) and w.cell == "lstm"):
        parser.error("--fused-lstm needs an LSTM")
    if args.cuda_graph and not on_gpu:
        parser.error("--cuda-graph needs --device cuda")
    if on_gpu and not torch.cuda.is_available():
        raise SystemExit(f"PyTorch {torch.__version__} finds no GPU; install a build for CUDA")

    def more() -> dict[str, float]:
        return {"peak_device_mib": torch.cuda.max_memory_allocated() >> 20} if on_gpu else {}

    torch.manual_seed(0)
    # Inductor's workers may still be writing there.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TRITON_CACHE_DIR=cache)
        step = llama_step(w, args) if isinstance(w, Llama) else recurrence_step(w, args)
        if args.cuda_graph:
            step = GraphedStep(step)
        report(f"torch-{torch.__version__}", args.workload, step, args, more)


if __name__ == "__main__":
    main()
