"""Tensors in a list that PyTorch makes a tensor of, as in `torch.tensor([a, b])` or `x[:, [i, j]]`.

It copies their values with dispatch switched off, so a graph would keep those of its capture.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradatim._torch.numbers import leaves_of, map_leaves
from gradatim._torch.speculation import on_real_tensors

CONSTRUCTORS = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor, Tensor.new)
INDEXERS = (Tensor.__getitem__, Tensor.__setitem__)
CONVERSIONS = (Tensor.__float__, Tensor.__int__, Tensor.__index__, Tensor.__bool__)
# PyTorch takes a shorter list with tensors in it for a tuple of indices.
LONG_INDEX = 32


def lists_tensors(data: Any) -> bool:
    return isinstance(data, list | tuple) and any(map(torch.is_tensor, leaves_of(data)))


def construct(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    data = next(filter(lists_tensors, (*args, *kwargs.values())), None)
    if data is None:
        return function(*args, **kwargs)

    def zeros_for(x: Any) -> Any:
        return torch.zeros(x.shape, dtype=x.dtype, device="cpu") if torch.is_tensor(x) else x

    # From this PyTorch infers the result's type, and raises its usual errors.
    with on_real_tensors():
        example = map_leaves(zeros_for, data)
    result = function(
        *(example if x is data else x for x in args),
        **{key: example if x is data else x for key, x in kwargs.items()},
    )
    convert = partial(torch.as_tensor, dtype=result.dtype, device=result.device)
    with torch.no_grad():
        parts = [convert(leaf).reshape(-1) for leaf in leaves_of(data)]
        return result.copy_(torch.cat(parts).view(result.shape))


def as_index(part: Any) -> Any:
    if not lists_tensors(part):
        return part
    index = construct(torch.tensor, part)
    return index if index.dtype in (torch.bool, torch.uint8) else index.long()


def without_lists(index: Any) -> Any:
    if isinstance(index, tuple):
        return tuple(map(as_index, index))
    is_short = isinstance(index, list) and len(index) < LONG_INDEX
    return list(map(as_index, index)) if is_short else as_index(index)


def call_with_lists(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls any of PyTorch's functions, so that the recorder sees each such tensor."""
    if function in CONSTRUCTORS:
        return construct(function, *args, **kwargs)
    if function in INDEXERS:
        return function(args[0], without_lists(args[1]), *args[2:])
    # No mode sees a call to `torch.Tensor` or `torch.LongTensor`, only these calls inside it.
    if function in CONVERSIONS:
        keys, set_excluded = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
        with set_excluded(keys.Python, False), set_excluded(keys.PythonTLSSnapshot, False):
            return function(*args)
    return function(*args, **kwargs)
