"""Lists of tensors that PyTorch turns into one tensor, against eager PyTorch."""

import gradatim
import pytest
import torch
from torch import nn
from twins import Twins


def filled(x, n):
    x = x.clone()
    x[..., [n, 0]] = 0
    return x


# Of a vector, a float tensor and an integer one.
LITERALS = {
    "tensor": lambda x, t, n: torch.tensor([[t, n], [t.item(), 2]]),
    "keyword": lambda x, t, n: torch.tensor(data=(t, 2.5), dtype=torch.float16),
    "vectors": lambda x, t, n: torch.as_tensor([t[None], x[:1]]),
    "truths": lambda x, t, n: torch.tensor([n > 1, n > 2]),
    "new_tensor": lambda x, t, n: x.new_tensor([t, n]),
    "new": lambda x, t, n: x.new([t, t]),
    "leaf": lambda x, t, n: torch.tensor([t, t], requires_grad=True),
    "Tensor": lambda x, t, n: torch.Tensor([t, t]),
    "LongTensor": lambda x, t, n: torch.LongTensor([n, 1]),
    "index": lambda x, t, n: x[None][:, [n, 0]],
    "long index": lambda x, t, n: x[[n] * 32] / 32,
    "assignment": lambda x, t, n: filled(x, n),
}


@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
@pytest.mark.parametrize("is_computed", [False, True])
@pytest.mark.parametrize("name", LITERALS)
def test_a_list_of_tensors_has_each_call_s_values(name, is_computed):
    def loss(model, x):
        model.t += 1
        model.n += 1
        t, n = (model.t * 1, model.n * 1) if is_computed else (model.t, model.n)
        y = model(x)
        return (LITERALS[name](y, t, n).sum() * y).mean()

    model = nn.Linear(2, 4)
    model.t, model.n = nn.Buffer(torch.tensor(0.5)), nn.Buffer(torch.tensor(0))
    twins = Twins(model, loss)
    twins.compare(torch.randn(3, 2))
    assert twins.step.captures == (3 if name.endswith("Tensor") else 1)


def test_a_function_on_the_raw_elements_is_refused():
    twins = Twins(nn.Linear(2, 2), lambda model, x: model(x.clone().apply_(abs)).sum())
    with pytest.raises(gradatim.Error, match="apply_"):
        twins.step(torch.ones(2))
