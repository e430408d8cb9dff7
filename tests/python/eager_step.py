"""What `training_step` must do, written as a plain PyTorch loop."""

import contextlib
import copy
from functools import partial

import gradatim
import torch
from torch import nn
from torch.testing import assert_close

close = partial(assert_close, rtol=2e-4, atol=2e-5)


class EagerStep:
    def __init__(self, model, optimizer, *, loss_fn, clip=None, accumulate=1):
        self.model, self.loss_fn, self.clip, self.accumulate = model, loss_fn, clip, accumulate
        self.optimizers = optimizer if isinstance(optimizer, list) else [optimizer]
        self.count, self.divisor, self.grad_norm = 0, 1, None

    def __call__(self, *args):
        is_last = self.count + 1 >= self.accumulate
        if self.count == 0:
            self.divisor = self.accumulate
        no_sync = getattr(self.model, "no_sync", contextlib.nullcontext)
        with contextlib.nullcontext() if is_last else no_sync():
            loss = self.loss_fn(*args)
            (loss / self.divisor).backward()
        self.count += 1
        if is_last:
            self.flush()
        return loss.detach()

    def flush(self):
        for p in self.model.parameters():
            if p.grad is not None:
                p.grad *= self.divisor / self.count
        self.grad_norm = nn.utils.clip_grad_norm_(self.model.parameters(), self.clip or torch.inf)
        for optimizer in self.optimizers:
            optimizer.step()
        self.model.zero_grad()
        self.count = 0


def squares(model, x):
    return model(x).square().mean()


class Pair:
    """A whole step and an eager one, on copies of a model."""

    def __init__(self, model, make_optimizer, loss=squares, wrap=lambda model: model, **options):
        self.models = [wrap(model), wrap(copy.deepcopy(model))]
        self.optimizers = [make_optimizer(list(one.parameters())) for one in self.models]
        self.step, self.eager = (
            make(one, optimizer, loss_fn=partial(loss, one), **options)
            for make, one, optimizer in zip(
                (gradatim.training_step, EagerStep), self.models, self.optimizers, strict=True
            )
        )

    def __call__(self, *args):
        close(self.step(*args), self.eager(*args))
        self.compare()

    def compare(self):
        close(*(model.state_dict() for model in self.models))
        close(self.step.grad_norm, self.eager.grad_norm)
        assert all(p.grad is None for p in self.models[0].parameters())
        if not isinstance(self.optimizers[0], list):
            states = (optimizer.state_dict()["state"].items() for optimizer in self.optimizers)
            close(*({i: state for i, state in items if state} for items in states))
