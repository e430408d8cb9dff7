"""A whole step beside the same training in eager mode."""

import copy
from functools import partial

import gradatim
import torch
from torch.testing import assert_close


class Twins:
    """`loss` takes a model and a batch's tensors."""

    def __init__(self, model, loss, **settings):
        self.model, self.eager, self.loss = model, copy.deepcopy(model), loss
        self.optimizer = torch.optim.SGD(self.eager.parameters(), 0.01, **settings)
        optimizer = torch.optim.SGD(model.parameters(), 0.01, **settings)
        self.step = gradatim.training_step(model, optimizer, loss_fn=partial(loss, model))

    def compare(self, batches):
        """Returns the last result."""
        close = partial(assert_close, rtol=1e-4, atol=1e-5, equal_nan=True)
        for batch in batches:
            arguments = batch if isinstance(batch, tuple) else (batch,)
            self.optimizer.zero_grad()
            wanted = self.loss(self.eager, *arguments)
            (wanted[0] if isinstance(wanted, tuple) else wanted).backward()
            self.optimizer.step()
            result = self.step(*arguments)
            close(result, wanted)
            close(self.model.state_dict(), self.eager.state_dict())
        return result
