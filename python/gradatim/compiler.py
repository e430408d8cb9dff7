"""Choosing which functions are compiled."""

import functools
import re
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast, overload

from gradatim._C import Error

__all__ = ["disable", "enable"]

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


def _release(version: str) -> list[int]:
    """[2, 8] for "2.8.0a0" and "2.8.0+cpu" alike."""
    numbers = re.fullmatch(r"v?(\d+(?:\.\d+)*)(?:[a-z+._-].*)?", version.strip())
    if not numbers:
        raise ValueError(f"{version!r} is not a version such as '2.7.0'")
    release = [int(part) for part in numbers[1].split(".")]
    while release and release[-1] == 0:
        release.pop()
    return release


def disable(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Leaves `function` to PyTorch: a graph break in `torch.compile`, an error in a whole step."""
    import torch

    from gradatim._torch.active import active

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if active.recorder:
            name = getattr(function, "__qualname__", type(function).__name__)
            raise Error(
                f"{name} is disabled, but a whole step must be one graph; call it outside the step"
            )
        return function(*args, **kwargs)

    return cast("Callable[Parameters, Result]", torch.compiler.disable(call))


@overload
def enable(function: Function, *, min_version: str | None = None) -> Function: ...
@overload
def enable(*, min_version: str | None = None) -> Callable[[Function], Function]: ...
def enable(function: Any = None, *, min_version: str | None = None) -> Any:
    """Compiles `function` if the installed PyTorch has reached `min_version`, or disables it."""
    import torch

    is_reached = min_version is None or _release(torch.__version__) >= _release(min_version)
    decorate = (lambda plain: plain) if is_reached else disable
    return decorate if function is None else decorate(function)
