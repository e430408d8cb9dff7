"""Time attention over a long sequence, with its three gradients, beside eager PyTorch.

The two take turns in one process. The exit status is 1 if a gain is below `--least`.
"""

import argparse
import statistics

import gradatim
import torch
from torch import Tensor, nn
from torch.nn import functional

from torch_steps import Step, seconds


class Attention(nn.Module):
    """Its queries, keys and values are its parameters."""

    def __init__(self, shape: tuple[int, ...], causal: bool) -> None:
        super().__init__()
        self.operands = nn.ParameterList(torch.randn(shape) for _ in range(3))
        self.causal = causal

    def forward(self, target: Tensor) -> Tensor:
        y = functional.scaled_dot_product_attention(*self.operands, is_causal=self.causal)
        return functional.mse_loss(y, target)


def make_steps(shape: tuple[int, ...], causal: bool) -> dict[str, Step]:
    target = torch.randn(shape)

    def make() -> tuple[Attention, torch.optim.Optimizer]:
        torch.manual_seed(0)
        model = Attention(shape, causal)
        return model, torch.optim.SGD(model.parameters(), lr=1)

    model, optimizer = make()

    def eager() -> float:
        loss = model(target)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    ours = gradatim.training_step(*make())
    return {"Gradatim": lambda: ours(target).item(), "eager": eager}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=16_000)
    parser.add_argument("--heads", type=int, default=2)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--least", type=float, default=1.1)
    args = parser.parse_args()

    print("| Attention | Gradatim | Eager | Gain |\n|---|---|---|---|")
    gains = []
    for name, causal in (("causal", True), ("full", False)):
        steps = make_steps((1, args.heads, args.tokens, args.width), causal)
        torch.testing.assert_close(*(step() for step in steps.values()), rtol=1e-4, atol=0)
        times = [[seconds(step) for step in steps.values()] for _ in range(args.rounds)]
        ours, eager = map(statistics.median, zip(*times, strict=True))
        gains.append(eager / ours)
        print(f"| {name} | {ours:.3f} s | {eager:.3f} s | {gains[-1]:.2f}x |", flush=True)
    raise SystemExit(min(gains) < args.least)


if __name__ == "__main__":
    main()
