"""Compares a function, compiled whole, with the same in eager PyTorch."""

import torch
from torch.utils._pytree import tree_leaves


def compiled(function):
    torch._dynamo.reset()
    return torch.compile(
        function, backend="gradatim", fullgraph=True, dynamic=False, options={"strict": True}
    )


def results_and_gradients(function, arguments):
    arguments = [x.detach().clone().requires_grad_(x.requires_grad) for x in arguments]
    results = tree_leaves(function(*arguments))
    outputs = [y for y in results if y.requires_grad]
    if not outputs:
        return results, []
    cotangents = [torch.arange(y.numel()).view(y.shape).add(1).sin().to(y.dtype) for y in outputs]
    leaves = [x for x in arguments if x.requires_grad]
    return results, torch.autograd.grad(outputs, leaves, cotangents, materialize_grads=True)


def assert_as_eager(function, *arguments, **tolerances):
    torch.testing.assert_close(
        results_and_gradients(compiled(function), arguments),
        results_and_gradients(function, arguments),
        equal_nan=True,
        **tolerances,
    )
