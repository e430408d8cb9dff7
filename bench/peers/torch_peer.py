"""Time a workload in PyTorch, eager or under torch.compile with a cold cache."""

import argparse
import logging
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from peers.workloads import WORKLOADS, Llama, Mlp, Recurrence, add_timing_options, report, rk4

CHUNK_ROWS = 256


def load_inputs(folder: Path | None, tensors: list[Tensor]) -> None:
    """Overwrites the weights, and then the data, with those of `gradatim-bench --save-inputs`."""
    if folder is None:
        return
    for index, tensor in enumerate(tensors):
        values = torch.frombuffer(bytearray((folder / str(index)).read_bytes()), dtype=tensor.dtype)
        tensor.detach().copy_(values.view_as(tensor))


def make_llama(w: Llama, device: str = "cpu") -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        num_hidden_layers=w.layers,
        hidden_size=w.hidden,
        intermediate_size=w.ffn,
        num_attention_heads=w.heads,
        num_key_value_heads=w.kv_heads,
        vocab_size=w.vocab,
        tie_word_embeddings=True,
        use_cache=False,
    )
    with torch.device(device):
        model = LlamaForCausalLM(config).train()
    if w.lora_rank:
        from peft import LoraConfig, get_peft_model

        # It changes the model in place, and leaves the adapters f32.
        get_peft_model(model.bfloat16(), LoraConfig(r=w.lora_rank, target_modules="all-linear"))
    return model


def llama_step(w: Llama, args: argparse.Namespace) -> Callable[[], float]:
    model = make_llama(w)
    if args.checkpoint:
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    tokens = torch.randint(w.vocab, (w.batch, w.length))
    load_inputs(args.inputs, [*model.parameters(), tokens])
    if args.backend:
        for part in model.model.layers if args.per_layer else [model]:
            part.compile(backend=args.backend)

    def autocast() -> torch.autocast:
        return torch.autocast("cpu", torch.bfloat16, enabled=args.bf16)

    def whole_backward() -> Tensor:
        with autocast():
            loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        return loss

    def summed_loss(rows: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(model.lm_head(rows), labels, reduction="sum")

    chunk_loss = summed_loss
    if args.backend:
        chunk_loss = torch.compile(summed_loss, backend=args.backend, dynamic=False)

    def chunked_backward() -> Tensor:
        """Each chunk's gradient is taken at once, so that no logits are kept or made twice."""
        with autocast():
            hidden = model.model(input_ids=tokens).last_hidden_state[:, :-1].flatten(0, 1)
        cut, targets = hidden.detach().requires_grad_(), tokens[:, 1:].flatten()
        total = torch.zeros(())
        for rows, labels in zip(cut.split(CHUNK_ROWS), targets.split(CHUNK_ROWS), strict=True):
            with autocast():
                loss = chunk_loss(rows, labels) / len(targets)
            loss.backward()
            total += loss.detach()
        hidden.backward(cut.grad)
        return total

    def step() -> float:
        loss = chunked_backward() if args.chunked_loss else whole_backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


def mlp_step(w: Mlp, args: argparse.Namespace) -> Callable[[], float]:
    first, second = (torch.nn.Linear(w.width, w.width) for _ in range(2))
    weights = [*first.parameters(), *second.parameters()]
    optimizer = torch.optim.AdamW(weights, 1e-4, fused=True)
    x, y = torch.randn(2, w.batch, w.width)
    load_inputs(args.inputs, [*weights, x, y])

    def loss_of() -> Tensor:
        return F.mse_loss(second(first(x).tanh()), y)

    forward = torch.compile(loss_of, backend=args.backend) if args.backend else loss_of

    def step() -> float:
        loss = forward()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


@dataclass(frozen=True)
class Scan:
    cell: Callable[[Any, list[Tensor]], tuple[Any, Tensor]]
    init: Any
    xs: list[Tensor]
    weights: list[Tensor]

    def loss_by_loop(self) -> Tensor:
        h, ys = self.init, []
        for x in zip(*(t.unbind(0) for t in self.xs), strict=True):
            h, y = self.cell(h, list(x))
            ys.append(y)
        return torch.stack(ys).square().mean()


def make_scan(w: Recurrence) -> Scan:
    def leaf(*shape: int) -> Tensor:
        return (0.1 * torch.randn(shape)).requires_grad_()

    torch.set_default_dtype(torch.float64 if w.cell == "rk4" else torch.float32)
    xs = [leaf(w.length, w.batch, w.state if w.cell == "rk4" else w.width)]
    init: Any
    if w.cell == "gru":
        weights = [leaf(w.width, 3 * w.width), leaf(w.width, 3 * w.width)]
        init = torch.zeros(w.batch, w.width)

        def cell(h: Any, x: list[Tensor]) -> tuple[Any, Tensor]:
            xr, xz, xn = (x[0] @ weights[0]).chunk(3, -1)
            hr, hz, hn = F.layer_norm(h @ weights[1], (3 * w.width,)).chunk(3, -1)
            z = torch.sigmoid(xz + hz)
            h = (1 - z) * torch.tanh(xn + torch.sigmoid(xr + hr) * hn) + z * h
            return h, h
    elif w.cell == "lstm":
        weights = [leaf(w.width, 4 * w.width), leaf(w.width, 4 * w.width), leaf(4 * w.width)]
        init = (torch.zeros(w.batch, w.width), torch.zeros(w.batch, w.width))

        def cell(h: Any, x: list[Tensor]) -> tuple[Any, Tensor]:
            i, f, g, o = (x[0] @ weights[0] + h[0] @ weights[1] + weights[2]).chunk(4, -1)
            memory = torch.sigmoid(f) * h[1] + torch.sigmoid(i) * torch.tanh(g)
            output = torch.sigmoid(o) * torch.tanh(memory)
            return (output, memory), output
    elif w.cell == "rk4":
        weights = [leaf(w.state, w.width), leaf(w.width), leaf(w.width, w.state)]
        init = torch.ones(w.batch, w.state)

        def cell(h: Any, x: list[Tensor]) -> tuple[Any, Tensor]:
            h = rk4(lambda y: torch.tanh(y @ weights[0] + weights[1]) @ weights[2] + x[0], h)
            return h, h
    else:
        xs += [leaf(w.length, w.batch, n) for n in (w.width, w.state, w.state)]
        weights = [leaf(w.width, w.state)]
        init = torch.zeros(w.batch, w.width, w.state)

        def cell(h: Any, x: list[Tensor]) -> tuple[Any, Tensor]:
            u, dt, b, c = x
            dt = F.softplus(dt)[..., None]
            h = torch.exp(-dt * torch.exp(weights[0])) * h + dt * u[..., None] * b[:, None]
            return h, (h * c[:, None]).sum(-1)

    return Scan(cell, init, xs, weights)


def recurrence_step(w: Recurrence, args: argparse.Namespace) -> Callable[[], float]:
    from torch._higher_order_ops.scan import scan

    loop = make_scan(w)
    load_inputs(args.inputs, loop.weights + loop.xs)

    def cell(h: Any, x: list[Tensor]) -> tuple[Any, Tensor]:
        h, y = loop.cell(h, x)
        # PyTorch's scan refuses an output that is also a carry, as all but one cell's are.
        return h, y if w.cell == "ssm" else y.clone()

    def by_scan() -> Tensor:
        return scan(cell, loop.init, loop.xs)[1].square().mean()

    # This module of PyTorch's turns its own debugging output on.
    logging.getLogger("torch._higher_order_ops.partitioner").setLevel(logging.WARNING)
    torch._dynamo.config.capture_scalar_outputs = True  # Inductor's scan lowering needs it
    forward = torch.compile(by_scan, backend=args.backend) if args.backend else loop.loss_by_loop

    def step() -> float:
        loss = forward()
        torch.autograd.grad(loss, loop.xs + loop.weights)
        return float(loss.item())

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--backend", help="a torch.compile backend; eager without it")
    parser.add_argument("--bf16", action="store_true", help="autocast, with f32 weights")
    parser.add_argument("--checkpoint", action="store_true", help="recompute each decoder layer")
    parser.add_argument("--per-layer", action="store_true", help="compile one layer, not the model")
    parser.add_argument("--chunked-loss", action="store_true", help="never hold all the logits")
    parser.add_argument("--inputs", type=Path, help="a folder from gradatim-bench --save-inputs")
    add_timing_options(parser)
    args = parser.parse_args()
    torch.manual_seed(0)
    w = WORKLOADS[args.workload]
    flags = [flag for flag, value in vars(args).items() if value is True and flag != "turns"]
    name = "-".join(["torch", args.backend or "eager", *flags])
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        if isinstance(w, Llama):
            step = llama_step(w, args)
        else:
            step = mlp_step(w, args) if isinstance(w, Mlp) else recurrence_step(w, args)
        report(name, args.workload, step, args)


if __name__ == "__main__":
    main()
