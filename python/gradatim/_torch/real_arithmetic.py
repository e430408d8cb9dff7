"""Arithmetic on a capture's Python floats, recorded with no ATen op.

An optimizer does dozens of these for each parameter, and ops on fake tensors are slow.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch

from gradatim import _C
from gradatim._torch.active import active
from gradatim._torch.types import Type, device_among

F64 = _C.DType.f64
REAL_OPERATORS: dict[str, Callable[[Any, Any], _C.Tensor]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv")},
    "pow": _C.pow,
}


def record_real(name: str, a: torch.Tensor | float, b: torch.Tensor | float) -> torch.Tensor:
    """Each operand is a plain number or a fake scalar that has no gradient."""
    recorder = active.recorder
    assert recorder
    recorder.locations.locate()
    memory = recorder.memory
    with torch._C.DisableTorchFunction():
        x, y = (
            _C.astype(memory.read(one), F64)
            if isinstance(one, torch.Tensor)
            else _C.full([], float(one), F64)
            for one in (a, b)
        )
        if name == "truediv" and (isinstance(b, torch.Tensor) or b == 0):
            _C.check(_C.ne(y, 0), "a Python number is divided by zero")
        device = device_among(one.device for one in (a, b) if isinstance(one, torch.Tensor))
        return memory.add(memory.blank(Type(F64, [], device)), REAL_OPERATORS[name](x, y)).fake
