"""Rotary embeddings that are written with complex numbers train as one step."""

import copy

import gradatim
import pytest
import torch
from torch.utils.checkpoint import checkpoint


def rotate(x, turns):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * turns.unsqueeze(0).to(x.device)).flatten(2).type_as(x)


class Rotary(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)
        self.angles = torch.nn.Parameter(torch.randn(3, 2))
        self.register_buffer("table", torch.polar(torch.ones(8, 2), torch.randn(8, 2)))

    def forward(self, x, positions):
        learned = torch.polar(torch.ones_like(self.angles), self.angles) * 0.5
        h = checkpoint(rotate, self.linear(x), learned, use_reentrant=False)
        h = rotate(rotate(h, self.table[1:4].view(3, 2)), self.table[positions].conj())
        others = torch.cat([torch.exp(1j * self.angles), torch.complex(h[0, :, :1], h[1, :, 2:])])
        return (h * x).sum() + (others.real * others.T.reshape(6, 2).imag).sum()


def test_rotary_embeddings_follow_eager():
    torch.manual_seed(0)
    model = Rotary()
    reference = copy.deepcopy(model)
    optimizer = torch.optim.SGD(reference.parameters(), 0.1)
    step = gradatim.training_step(model, torch.optim.SGD(model.parameters(), 0.1))
    for change in (lambda m: m, lambda m: m.table.mul_(2), lambda m: setattr(m, "table", -m.table)):
        change(model), change(reference)
        batch = torch.randn(2, 3, 4), torch.randint(8, (3,))
        optimizer.zero_grad()
        loss = reference(*batch)
        loss.backward()
        optimizer.step()
        torch.testing.assert_close(step(*batch), loss)
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda z: torch.fft.fft(z).real.sum(), "on complex numbers"),
        (lambda z: z.mul_(2).real.sum(), "on complex numbers"),
        (lambda z: torch.view_as_real(z).mul_(2).sum(), "a write"),
        (lambda z: (z.real.sum(), z), "complex64"),
    ],
)
def test_other_uses_are_errors(use, message):
    model = torch.nn.Linear(2, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    step = gradatim.training_step(
        model, optimizer, loss_fn=lambda: use(torch.view_as_complex(model.weight * 2))
    )
    with pytest.raises(gradatim.Error, match=message):
        step()
