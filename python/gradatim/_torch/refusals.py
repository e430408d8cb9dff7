"""What PyTorch code can do that no ATen op shows, and that a graph therefore could not repeat."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode

from gradatim._torch.active import active
from gradatim._torch.literals import call_with_lists
from gradatim._torch.memory import Memory
from gradatim._torch.source_locations import SourceLocations, users_line
from gradatim._torch.types import Unsupported

READS = "reading a value; return the tensor, or use torch.where"
FILLS_GRAD = "backward() or retain_grad(); use torch.autograd.grad or register_hook"
REFUSED = {
    Tensor.data.__set__: "an assignment to .data; use copy_() under no_grad",
    Tensor.__deepcopy__: "a deep copy of a tensor; use clone()",
    **dict.fromkeys([Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__], READS),
    **dict.fromkeys([Tensor.__repr__, Tensor.__format__], "printing a tensor; return it instead"),
    **dict.fromkeys([Tensor.backward, torch.autograd.backward, Tensor.retain_grad], FILLS_GRAD),
    **dict.fromkeys([Tensor.apply_, Tensor.map_, Tensor.map2_], "apply_ or map_; use tensor ops"),
    # `GradientCalls` takes these first where the Python is followed.
    torch.autograd.grad: "a gradient of the code's own",
    Tensor.register_hook: "a new backward hook on a tensor that outlasts the program",
}
GENERATOR_STATE = ("seed", "manual_seed", "initial_seed", "get_state", "set_state")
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
        # As `module.to()` does, where the module already has that dtype and device.
        if function == Tensor.data.__set__ and args[0] is args[1]:
            return None
        fault = REFUSED.get(function)
        if function in SETS_FLAG:
            flag = next(iter([*args[1:], *kwargs.values()]), True)
            if isinstance(args[0], FakeTensor) and flag:
                return args[0]
            if not isinstance(args[0], FakeTensor) and active.recorder:
                active.recorder.freezer.set_flag(args[0], flag)
            elif flag != self._requires_grad(args[0]):
                fault = "a change to requires_grad; use detach(), or make the change between steps"
        if fault:
            raise Unsupported(f"Gradatim cannot compile {fault}, {self.locations.locate()}")
        if function is Tensor.data_ptr and isinstance(args[0], FakeTensor):
            return self._address(args[0])
        if function == Tensor.requires_grad.__get__:
            return self._requires_grad(args[0])
        result = call_with_lists(function, args, kwargs)
        if function == Tensor.data.__get__ and (alias := self.memory.find(result)):
            alias.is_data = True
        return result

    def _address(self, x: Tensor) -> int:
        """A made-up one, for code that asks whether a tensor is aligned, or is another's alias."""
        alias = self.memory.alias(x)
        given = self.memory.input_of(alias)
        start = given.real.data_ptr() if given else (2**20 + alias.storage.serial) << 40
        return int(start + x.storage_offset() * x.element_size())

    def _requires_grad(self, x: Tensor) -> bool:
        return self.memory.has_gradient(x) if isinstance(x, FakeTensor) else bool(x.requires_grad)


def refuse_custom_function() -> None:
    """Inside a `torch.autograd.Function`, forward-mode gradients are off.

    Its backward would be lost.
    """
    if torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled():
        return
    codes = [frame.f_code for frame, _ in traceback.walk_stack(None)]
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


def refuse_builtin(builtin: Any) -> None:
    """Raises for a call that changes how later ops act, unseen by the recorder."""
    name = builtin.__name__
    if isinstance(builtin.__self__, torch.Generator) and name in GENERATOR_STATE:
        fault = (
            "seeding, saving or restoring a generator, as torch.manual_seed and fork_rng do; "
            "do that between steps"
        )
    elif name == "_push_saved_tensors_default_hooks":
        fault = "hooks on saved tensors; remove them, and give a memory_budget to save memory"
    else:
        return
    file, line = users_line()
    raise Unsupported(f"Gradatim cannot compile {fault}, at {file}:{line}")
