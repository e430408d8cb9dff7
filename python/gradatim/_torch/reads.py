"""The ways in which Python reads a tensor's value, and what each becomes in a capture."""

import contextlib
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode

from gradatim._torch.active import active
from gradatim._torch.number_operands import call_with_numbers
from gradatim._torch.numbers import fail_unless, number_of, numbers_in
from gradatim._torch.source_locations import calling_frame, users_line
from gradatim._torch.speculation import on_real_tensors
from gradatim._torch.types import Unsupported

if TYPE_CHECKING:
    from gradatim._torch.recorder import Recorder

ARRAYS = (Tensor.numpy, Tensor.__array__)
WHOLE_READS = (*ARRAYS, Tensor.tolist, Tensor.__repr__, Tensor.__format__)


def can_read() -> bool:
    return bool(active.recorder and active.recorder.speculation)


def may_defer() -> bool:
    """Whether to hand the code a stand-in, such as a `Number`, for a value that it may not need."""
    speculation = active.recorder and active.recorder.speculation
    if speculation:
        speculation.has_deferred |= speculation.defers
    return not speculation or speculation.defers


def value_of(x: Tensor, recorder: "Recorder | None") -> Tensor:
    """A real tensor, which is not to be written."""
    if not (recorder and recorder.speculation):
        raise Unsupported(
            "a way to read a value in mid-graph; return the tensor, or use torch.where"
        )
    recorder.locations.locate()
    return recorder.speculation.read(x, users_line())


def scalar_of(x: Tensor) -> Any:
    if x.numel() != 1:
        raise RuntimeError(f"a Tensor with {x.numel()} elements cannot be converted to Scalar")
    value = value_of(x, active.recorder)
    with on_real_tensors():
        return value.item()


def truth_of(x: Tensor) -> bool:
    if x.numel() != 1:
        count = "more than one value" if x.numel() else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {count} is ambiguous")
    return bool(scalar_of(x if x.dtype is torch.bool else x != 0))


def read_whole(function: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    has_gradient = x.requires_grad
    value = value_of(x, active.recorder)
    with on_real_tensors():
        copy = value.clone().requires_grad_(has_gradient and function in ARRAYS)
    with on_real_tensors(), torch.set_grad_enabled(has_gradient and torch.is_grad_enabled()):
        result = function(copy, *args, **kwargs)
    if function in ARRAYS:
        # In eager mode a write to the array would change the tensor.
        result.flags.writeable = False
    return result


@contextlib.contextmanager
def no_reads() -> Iterator[None]:
    recorder = active.recorder
    assert recorder
    speculation, recorder.speculation = recorder.speculation, None
    try:
        yield
    finally:
        recorder.speculation = speculation


def assertion_in(frame: FrameType) -> str | None:
    """If that is one of PyTorch's functions that raise unless a value is true: its message."""
    # Newer versions test a distribution's arguments through this helper.
    if frame.f_code.co_name == "_all_true_or_runtime_assert" and frame.f_back:
        frame = frame.f_back
    code = frame.f_code
    if code is torch._check_with.__code__:
        # There may be no message, or one that shows a value.
        with contextlib.suppress(Exception), no_reads():
            message = frame.f_locals["message"]
            return message if isinstance(message, str) else str(message())
        return "the condition of torch._check is false"
    if code is Distribution.__init__.__code__:
        names = frame.f_locals
        owner = type(names["self"]).__name__
        constraint = describe(names["constraint"])
        return f"the parameter {names['param']} of {owner} must satisfy {constraint}"
    if code is Distribution._validate_sample.__code__:
        names = frame.f_locals
        owner = type(names["self"]).__name__
        return f"a value must be within the support of {owner}, {describe(names['support'])}"
    return None


def describe(constraint: Any) -> str:
    with contextlib.suppress(Unsupported), no_reads():
        return repr(constraint)
    return type(constraint).__name__.lstrip("_")


class Reads(TorchFunctionMode):
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is Tensor.item and args[0].numel() == 1 and may_defer():
            return number_of(args[0])
        if function is Tensor.__bool__ and (message := assertion_in(calling_frame())):
            fail_unless(args[0], message)
            return True
        if function in WHOLE_READS and can_read():
            return read_whole(function, *args, **kwargs)
        if numbers_in((args, kwargs)):
            return call_with_numbers(function, args, kwargs)
        return function(*args, **kwargs)


# ATen's ops that give Python a value, as rewrites.
SCALAR_READS: dict[str, Callable[..., Any]] = {
    "_local_scalar_dense": scalar_of,
    "is_nonzero": truth_of,
    "equal": lambda a, b: a.shape == b.shape and truth_of((a == b).all()),
    "allclose": lambda *args, **options: truth_of(torch.isclose(*args, **options).all()),
    "_is_all_true": torch.all,
    "_is_any_true": torch.any,
}
