"""Truncated backpropagation through time, over sequences of varying length.

A batch is padded, and cut into windows of one length, so one program serves every step. The hidden
state goes on from one window to the next, and the gradient does not.
"""

import gradatim
import torch
from torch import Tensor, nn

BATCH, WIDTH, WINDOW = 16, 32, 20


class Echo(nn.Module):
    """Learns to repeat its input two steps late."""

    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.GRUCell(1, WIDTH)
        self.head = nn.Linear(WIDTH, 1)

    def forward(
        self, hidden: Tensor, xs: Tensor, targets: Tensor, is_real: Tensor
    ) -> tuple[Tensor, Tensor]:
        def step(h: Tensor, row: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            x, goes_on = row
            # A sequence that has ended keeps its last state.
            h = torch.where(goes_on, self.cell(x, h), h)
            return h, self.head(h)

        hidden, ys = gradatim.scan(step, hidden, (xs, is_real))
        return ((ys - targets).square() * is_real).sum() / is_real.sum(), hidden


def main() -> None:
    torch.manual_seed(0)
    model = Echo()
    step = gradatim.training_step(model, torch.optim.Adam(model.parameters(), lr=0.01), clip=1)
    for batch in range(61):
        lengths = torch.randint(10, 100, (BATCH,))
        padded = -(-int(lengths.max()) // WINDOW) * WINDOW
        xs = torch.randn(padded, BATCH, 1)
        targets = nn.functional.pad(xs, (0, 0, 0, 0, 2, -2))
        is_real = (torch.arange(padded)[:, None] < lengths)[..., None]

        hidden = torch.zeros(BATCH, WIDTH)
        for window in zip(*(x.split(WINDOW) for x in (xs, targets, is_real)), strict=True):
            loss, hidden = step(hidden, *window)
        if batch % 20 == 0:
            print(f"batch {batch:2}  loss {loss:.4f}")


if __name__ == "__main__":
    main()
