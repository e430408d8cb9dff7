"""Taking the commonest of PyTorch's functions past the modes that have nothing to do for them."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gradatim import _C
from gradatim._torch.types import SETTINGS

# Given plain arguments, each only reads a tensor's type, or calls ATen's ops.
NAMES = """
    size dim numel stride is_contiguous is_floating_point
    view reshape flatten transpose t permute unsqueeze squeeze expand split chunk cat stack
    to float type_as contiguous clone
    add sub mul div neg pow sqrt rsqrt exp tanh sigmoid relu gelu silu softmax sum mean
    linear matmul bmm conv2d scaled_dot_product_attention
"""
FUNCTIONAL = "relu silu softmax dropout layer_norm embedding pad cross_entropy"
COMMON = frozenset(
    [getattr(Tensor, name).__get__ for name in ("shape", "dtype", "ndim")]
    + [getattr(functional, name) for name in FUNCTIONAL.split()]
    + [
        vars(owner)[name]
        for owner in (torch._C.TensorBase, torch, torch._C._nn)
        for name in NAMES.split()
        if type(vars(owner).get(name)) in (type(torch.cat), type(Tensor.view))
    ]
)
LITERALS = frozenset({*SETTINGS, type(...)})
OPERANDS = LITERALS | {FakeTensor, Tensor, torch.nn.Parameter}
SEQUENCES = (tuple, list, torch.Size)


def are_plain(values: Iterable[Any]) -> bool:
    """Whether they hold no stand-in for a number, and no object with methods of the user's."""
    for value in values:
        kind = type(value)
        if kind not in OPERANDS and not (kind in SEQUENCES and are_plain(value)):
            return False
    return True


def is_basic_index(index: Any) -> bool:
    for part in index if type(index) is tuple else (index,):
        bounds = (part.start, part.stop, part.step) if type(part) is slice else (part,)
        if not LITERALS.issuperset(map(type, bounds)):
            return False
    return True


class Shortcuts(TorchFunctionMode):
    """It lies on `beneath` modes of ours, which need to see every call while `is_needed()`."""

    def __init__(self, beneath: int, is_needed: Callable[[], bool]) -> None:
        super().__init__()
        self._beneath = beneath
        self._is_needed = is_needed

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = _C.call_unobserved(self._call_if_common, function, args, kwargs)
        return function(*args, **kwargs) if result is self else result

    def _call_if_common(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function is Tensor.__getitem__:
            is_common = type(args[0]) in OPERANDS and is_basic_index(args[1])
        else:
            is_common = function in COMMON and are_plain(args) and are_plain(kwargs.values())
        # Any further mode may be the user's, whose code has to be observed.
        if (
            not is_common
            or torch._C._len_torch_function_stack() != self._beneath
            or torch._C._len_torch_dispatch_stack() != 1
            or self._is_needed()
        ):
            return self
        modes = [torch._C._pop_torch_function_stack() for _ in range(self._beneath)]
        try:
            return function(*args, **kwargs)
        finally:
            for mode in reversed(modes):
                torch._C._push_on_torch_function_stack(mode)
