"""Fake quantization, whose gradient passes straight through wherever the value is in range."""

from gradatim import _C
from gradatim._C import Tensor
from gradatim._torch.rules.custom_gradients import with_derivatives
from gradatim._torch.rules.table import Operand, cast, rule, widened, with_extent
from gradatim._torch.types import Declined, Type, is_floating

F32 = _C.DType.f32


@rule("fake_quantize_per_tensor_affine")
def per_tensor(out: Type, a: Tensor, scale: Operand, zero: Operand, low: int, high: int) -> Tensor:
    # PyTorch's kernel has the scale and its inverse in f32, whatever the input's type.
    x, step, offset = widened(a, out), cast(scale, F32), widened(zero, out)
    level = _C.round(x * widened(1 / step, out)) + offset
    value = (_C.minimum(_C.maximum(level, low), high) - offset) * widened(step, out)
    return with_derivatives(value, (x, widened((level >= low) & (level <= high), out)))


@rule("fake_quantize_per_channel_affine")
def per_channel(
    out: Type, x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int
) -> Tensor:
    if is_floating(zero.dtype):
        raise Declined("a zero point that is no integer")
    shape = with_extent([1] * x.rank, axis, x.shape[axis])
    return per_tensor(out, x, _C.reshape(scale, shape), _C.reshape(zero, shape), low, high)
