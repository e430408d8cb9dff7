"""PyTorch functions that are given a `Number`, recorded with its tensor in its place."""

from collections.abc import Callable
from typing import Any

import torch

from gradatim._torch.numbers import (
    call_with_plain_numbers,
    is_lazy,
    map_numbers,
    numbers_in,
    with_plain_numbers,
)

Arguments = tuple[Any, ...]
Options = dict[str, Any]

# These take a tensor wherever they take a number.
TAKE_TENSORS = {
    *("add", "sub", "subtract", "mul", "multiply", "div", "divide", "truediv", "true_divide"),
    *("floordiv", "floor_divide", "mod", "remainder", "pow", "eq", "ne", "lt", "le", "gt", "ge"),
    *("where", "masked_fill", "fill", "lerp", "clamp", "clip", "clamp_min", "clamp_max"),
}
TRUE_DIVISIONS = ("div", "divide", "truediv", "true_divide")
# For those that scale their second operand by a number: its keyword.
FACTORS = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
# For those that fill a new tensor with a number: its position.
FILLS = {"full": 1, "full_like": 1, "new_full": 2}
# Likewise for those that make a tensor of numbers.
LITERALS = {"tensor": 0, "as_tensor": 0, "scalar_tensor": 0, "new_tensor": 1}


def plain_name(function: Any) -> str:
    """That of `add`, `add_`, `__add__`, `__radd__` and `__iadd__` alike."""
    name: str = getattr(function, "__name__", "")
    is_variant = name[:3] in ("__r", "__i") and name[3:-2] in TAKE_TENSORS
    return name[3:-2] if is_variant else name.strip("_")


def as_operand(number: Any, x: torch.Tensor, *, scales: bool, divides: bool) -> torch.Tensor:
    """A scalar tensor that takes part in type promotion with `x` as the Python number would."""
    # A quotient is a float, so its number need not fit the integers of `x`.
    dtype = torch.result_type(x, 1.0 if divides else number.kind() if is_lazy(number) else number)
    if x.is_floating_point() and (x.dim() > 0 or scales):
        # PyTorch's kernels keep a number in f32, even beside 16-bit tensors.
        dtype = torch.promote_types(dtype, torch.float32)
    return (number.tensor if is_lazy(number) else torch.tensor(number, dtype=dtype)).to(
        x.device, dtype
    )


def with_example(args: Arguments, position: int) -> Arguments:
    """Numbers of the same types, from which PyTorch infers the same dtype."""
    example = map_numbers(lambda number: number.kind(), args[position])
    return *with_plain_numbers(args[:position]), example, *with_plain_numbers(args[position + 1 :])


def stacked(data: Any, like: torch.Tensor) -> torch.Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([stacked(part, like) for part in data])
    x = data.tensor if is_lazy(data) else torch.as_tensor(data, dtype=like.dtype).detach()
    return x.to(like.device, like.dtype)


def each_tensor(name: str, args: Arguments, kwargs: Options) -> Any:
    """A `_foreach_` function as calls to the method of each tensor."""
    if name.startswith("addc") and len(args) > 3:
        args, kwargs = args[:3], {"value": args[3]}
    method = getattr(torch.Tensor, name)
    results = []
    for i in range(len(args[0])):
        own = tuple(x[i] if isinstance(x, list | tuple) else x for x in args)
        options = {key: x[i] if isinstance(x, list | tuple) else x for key, x in kwargs.items()}
        results.append(call_with_numbers(method, own, options))
    return results


def call_with_numbers(function: Callable[..., Any], args: Arguments, kwargs: Options) -> Any:
    """A function that needs a number's value, as for a shape, reads it."""
    name, numbers = plain_name(function), numbers_in((args, kwargs))
    if not numbers or not all(map(is_lazy, numbers)) or "out" in kwargs:
        return call_with_plain_numbers(function, (), args, kwargs)
    if name.startswith("foreach_") and isinstance(args[0], list | tuple):
        method = function.__name__.removeprefix("_foreach_")
        if method.rstrip("_") in {*TAKE_TENSORS, *FACTORS}:
            return each_tensor(method, args, kwargs)
    if is_lazy(factor := kwargs.get(FACTORS.get(name, ""))) and len(args) > 1:
        rest = {key: value for key, value in kwargs.items() if key != FACTORS[name]}
        is_tensor = isinstance(args[1], torch.Tensor)
        scaled = (
            call_with_numbers(torch.mul, (args[1], factor), {}) if is_tensor else args[1] * factor
        )
        return call_with_numbers(function, (args[0], scaled, *args[2:]), rest)

    position = FILLS.get(name, LITERALS.get(name, len(args)))
    if numbers_in(args[position : position + 1]):
        result = function(*with_example(args, position), **with_plain_numbers(kwargs))
        return result.copy_(stacked(args[position], result))
    if name == "setitem" and is_lazy(args[2]):
        return function(args[0], with_plain_numbers(args[1]), stacked(args[2], args[0]))

    operands = [*args, *(x for key, x in kwargs.items() if key != "condition")]
    if name == "where" and "condition" not in kwargs:
        del operands[1 if function is torch.Tensor.where else 0]
    beside = [x for x in operands if isinstance(x, torch.Tensor)]
    if name not in TAKE_TENSORS or not beside:
        return call_with_plain_numbers(function, (), args, kwargs)
    widest = max(beside, key=lambda x: (x.is_floating_point(), x.dim() > 0, x.element_size()))
    divides = name in TRUE_DIVISIONS and not kwargs.get("rounding_mode")
    scales = divides or name in ("mul", "multiply")

    def converted(x: Any) -> Any:
        # Both bounds of a clamp are tensors, or neither is.
        is_bound = name in ("clamp", "clip") and type(x) in (int, float)
        is_operand = is_lazy(x) or is_bound
        return as_operand(x, widest, scales=scales, divides=divides) if is_operand else x

    result = function(*map(converted, args), **{key: converted(x) for key, x in kwargs.items()})
    # A 16-bit scalar has been promoted by the number's f32.
    return result.to(widest.dtype) if scales and widest.is_floating_point() else result
