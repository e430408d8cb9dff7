"""The arguments and results of ATen's ops. They nest only in lists, so no pytree is needed."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


def map_tensors(
    function: Callable[[Tensor], Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    def mapped(value: Any) -> Any:
        if type(value) is list:
            return list(map(mapped, value))
        return function(value) if issubclass(type(value), Tensor) else value

    return tuple(map(mapped, args)), kwargs and {key: mapped(x) for key, x in kwargs.items()}


def leaves_in(value: Any) -> list[Any]:
    if not isinstance(value, (list, tuple)):
        return [value]
    leaves = []
    for part in value:
        if isinstance(part, (list, tuple)):
            leaves += leaves_in(part)
        else:
            leaves.append(part)
    return leaves
