"""The `_foreach_*` ops, each as a loop over the plain op. Fusion makes up for the loop."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Plain = Callable[..., Tensor]

NAMED_ALIKE = """
    abs acos add asin atan ceil clamp_max clamp_min clone cos cosh div erf erfc exp expm1 floor frac
    lerp lgamma log log10 log1p log2 max mm mul neg pow reciprocal round rsqrt sigmoid sign sin sinh
    sqrt sub tan tanh trunc
"""


def taking_numbers(op: Plain) -> Plain:
    def plain(x: Tensor, y: Tensor | float) -> Tensor:
        if not isinstance(y, Tensor):
            y = x.new_full((), y, dtype=torch.result_type(x, y))
        return op(x, y)

    return plain


def power_sum(x: Tensor, order: float = 2, dtype: torch.dtype | None = None) -> Tensor:
    return x.to(dtype or x.dtype).abs().pow(order).sum()


PLAIN: dict[str, Plain] = {
    **{name: getattr(torch, name) for name in NAMED_ALIKE.split()},
    "maximum": taking_numbers(torch.maximum),
    "minimum": taking_numbers(torch.minimum),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "powsum": power_sum,
    "copy": lambda x, source, *_: torch.empty_like(x).copy_(source),
    "zero": torch.zeros_like,
}
# Their last argument is a vector, with one factor for each tensor.
WITH_FACTORS: dict[str, Plain] = {
    "addcmul": lambda x, a, b, factor: x + factor * a * b,
    "addcdiv": lambda x, a, b, factor: x + factor * a / b,
}


def each(plain: Plain) -> Callable[..., list[Tensor]]:
    def loop(*arguments: Any, **options: Any) -> list[Tensor]:
        lengths = {len(argument) for argument in arguments if isinstance(argument, list)}
        if len(lengths) != 1:
            raise RuntimeError(f"the lists must have one length, but have {sorted(lengths)}")
        return [
            plain(*(x[i] if isinstance(x, list) else x for x in arguments), **options)
            for i in range(lengths.pop())
        ]

    return loop


def each_with_factors(plain: Plain) -> Callable[..., list[Tensor]]:
    return lambda xs, a, b, factors: each(plain)(xs, a, b, list(factors.unbind()))


def in_place(plain: Plain) -> Plain:
    def write(x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        result = plain(x, *arguments, **options)
        if not torch.can_cast(result.dtype, x.dtype):
            raise RuntimeError(f"a result of {result.dtype} cannot be written to {x.dtype}")
        return x.copy_(result)

    return write


def returning_nothing(loop: Callable[..., list[Tensor]]) -> Callable[..., None]:
    def run(*arguments: Any, **options: Any) -> None:
        loop(*arguments, **options)

    return run


FOREACH: dict[str, Callable[..., Any]] = {}
for table, loop, overload in ((PLAIN, each, ""), (WITH_FACTORS, each_with_factors, ".Tensor")):
    for name, op in table.items():
        FOREACH[f"_foreach_{name}{overload}"] = loop(op)
        FOREACH[f"_foreach_{name}_{overload}"] = returning_nothing(loop(in_place(op)))
