"""What PyTorch code can do that no ATen op shows, and that a graph therefore could not repeat."""

import random
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode

from gradatim._torch.memory import Memory
from gradatim._torch.source_locations import SourceLocations
from gradatim._torch.types import Unsupported

READS = "reading a value; return the tensor, or use torch.where"
GRADIENTS = "a gradient or a backward hook of the code's own"
REFUSED = {
    Tensor.data.__set__: "an assignment to .data; use copy_() under no_grad",
    Tensor.__deepcopy__: "a deep copy of a tensor; use clone()",
    **dict.fromkeys([Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__], READS),
    **dict.fromkeys(
        [
            Tensor.backward,
            Tensor.register_hook,
            Tensor.retain_grad,
            torch.autograd.grad,
            torch.autograd.backward,
        ],
        GRADIENTS,
    ),
}
SETS_FLAG = (Tensor.requires_grad_, Tensor.requires_grad.__set__)


class Guard(TorchFunctionMode):
    def __init__(self, memory: Memory, locations: SourceLocations) -> None:
        super().__init__()
        self.memory = memory
        self.locations = locations

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        fault = REFUSED.get(function)
        if function in SETS_FLAG:
            flag = next(iter([*args[1:], *kwargs.values()]), True)
            if isinstance(args[0], FakeTensor) and flag:
                return args[0]
            if flag != self._requires_grad(args[0]):
                fault = "a change to requires_grad; use detach(), or make the change between steps"
        if fault:
            raise Unsupported(f"Gradatim cannot compile {fault}, {self.locations.locate()}")
        if function == Tensor.requires_grad.__get__:
            return self._requires_grad(args[0])
        return function(*args, **kwargs)

    def _requires_grad(self, x: Tensor) -> bool:
        return self.memory.has_gradient(x) if isinstance(x, FakeTensor) else bool(x.requires_grad)


def refuse_custom_function() -> None:
    """Inside a `torch.autograd.Function`, forward-mode gradients are off.

    Its backward would be lost.
    """
    if torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled():
        return
    codes = [frame.f_code for frame, _ in traceback.walk_stack(None)]
    # A non-reentrant checkpoint uses one for its own bookkeeping.
    if any(code.co_name == "_checkpoint_without_reentrant_generator" for code in codes):
        return
    names = [f", as of {code.co_qualname}" for code in codes if code.co_varnames[:1] == ("ctx",)]
    raise Unsupported("a torch.autograd.Function" + "".join(names[:1]))


@contextmanager
def no_autocast_cache() -> Iterator[None]:
    """A weight cast earlier would pass for a constant, and one cast now would stay fake."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.clear_autocast_cache()
        torch.set_autocast_cache_enabled(was_enabled)


@contextmanager
def watching_generators() -> Iterator[None]:
    """Only warnings, since another thread may have been the one to use them."""
    pythons, torchs = random.getstate(), torch.get_rng_state()
    yield
    if random.getstate() != pythons:
        warnings.warn(
            "a compiled step keeps what Python's random gave as it was captured; use torch.rand",
            stacklevel=2,
        )
    if not torch.get_rng_state().equal(torchs):
        warnings.warn(
            "a compiled step does not repeat a torch.manual_seed; call that between steps",
            stacklevel=2,
        )
