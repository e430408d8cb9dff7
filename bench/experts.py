"""Time a training step of a mixture of 16 experts, top 2, beside eager PyTorch.

Eager mode runs the layer in each of two ways, and the faster counts. All take turns in one process.
The exit status is 1 if Gradatim is the slower.
"""

import argparse
import statistics

import gradatim
import torch
from torch import Tensor, nn
from torch.nn import functional

from torch_steps import Step, seconds

EXPERTS, CHOSEN = 16, 2


class Mixture(nn.Module):
    """Sorts the tokens by expert, and multiplies them with `grouped_mm`."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(width)
        self.router = nn.Linear(width, EXPERTS, bias=False)
        self.up = nn.Parameter(torch.randn(EXPERTS, 2 * hidden, width) / width**0.5)
        self.down = nn.Parameter(torch.randn(EXPERTS, width, hidden) / hidden**0.5)

    def experts(self, rows: Tensor, counts: Tensor) -> Tensor:
        offsets = counts.cumsum(0, dtype=torch.int32)
        gate, up = functional.grouped_mm(rows, self.up.mT, offs=offsets).chunk(2, -1)
        return functional.grouped_mm(functional.silu(gate) * up, self.down.mT, offs=offsets)

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        weights, chosen = self.router(x).softmax(-1).topk(CHOSEN)
        order = chosen.flatten().argsort(stable=True)
        tokens = order // CHOSEN
        counts = (chosen.view(-1, 1) == torch.arange(EXPERTS)).sum(0)
        # The norm stands for earlier layers: the experts' input needs a gradient.
        rows = self.experts(self.norm(x).index_select(0, tokens), counts)
        y = x.index_add(0, tokens, rows * weights.flatten()[order, None])
        return functional.mse_loss(y, target)


class LoopedMixture(Mixture):
    """One expert after another, each on its own rows."""

    def experts(self, rows: Tensor, counts: Tensor) -> Tensor:
        results = []
        for part, up, down in zip(rows.split(counts.tolist()), self.up, self.down, strict=True):
            gate, value = functional.linear(part, up).chunk(2, -1)
            results.append(functional.linear(functional.silu(gate) * value, down))
        return torch.cat(results)


def make_steps(tokens: int, width: int, hidden: int) -> dict[str, Step]:
    batch = torch.randn(tokens, width), torch.randn(tokens, width)

    def make(kind: type[Mixture]) -> tuple[Mixture, torch.optim.Optimizer]:
        torch.manual_seed(0)
        model = kind(width, hidden)
        return model, torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def eager(kind: type[Mixture]) -> Step:
        model, optimizer = make(kind)

        def step() -> float:
            loss = model(*batch)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return float(loss.item())

        return step

    ours = gradatim.training_step(*make(Mixture))
    return {
        "Gradatim": lambda: ours(*batch).item(),
        "eager, grouped_mm": eager(Mixture),
        "eager, a loop": eager(LoopedMixture),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--hidden", type=int, default=512, help="the width inside an expert")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    steps = make_steps(args.tokens, args.width, args.hidden)
    losses = {way: [step() for _ in range(2)][-1] for way, step in steps.items()}
    torch.testing.assert_close(min(losses.values()), max(losses.values()), rtol=1e-4, atol=0)
    times = [{way: seconds(step) for way, step in steps.items()} for _ in range(args.rounds)]
    medians = {way: statistics.median(row[way] for row in times) for way in steps}

    print("| Way | Step |\n|---|---|")
    for way, median in medians.items():
        print(f"| {way} | {median:.3f} s |")
    ours = medians.pop("Gradatim")
    gain = min(medians.values()) / ours
    print(f"\nThe gain over the faster eager way is {gain:.2f}x.")
    raise SystemExit(gain < 1)


if __name__ == "__main__":
    main()
