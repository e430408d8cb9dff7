"""Modules while they are captured: the scope of their ops, and those that are marked as pure."""

import functools
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import CodeType
from typing import Any

import torch
from torch.nn.modules.lazy import LazyModuleMixin

from gradatim._torch.active import active
from gradatim._torch.regions import record_pure
from gradatim._torch.source_locations import SourceLocations
from gradatim._torch.speculation import on_real_tensors
from gradatim._torch.types import SETTINGS

# The rest of a module's attributes are its settings.
BOOKKEEPING = {*vars(torch.nn.Module()), "forward"} - {"training"}
HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class Scopes:
    """Names the model's modules by their paths, and any other from where it is first called."""

    def __init__(self, model: torch.nn.Module, locations: SourceLocations) -> None:
        self._locations = locations
        self._paths = {id(module): path for path, module in model.named_modules()}

    def inside(self, module: torch.nn.Module) -> AbstractContextManager[None]:
        key = id(module)
        # One that is being made has no parts yet.
        if key not in self._paths and "_modules" in vars(module):
            for path, part in module.named_modules():
                self._paths.setdefault(id(part), path)
        return self._locations.inside(self._paths.get(key) or self._locations.scope)


def initialized_if_lazy(code: CodeType) -> AbstractContextManager[None] | None:
    """A lazy module makes real parameters, from the shapes of its inputs."""
    return on_real_tensors() if code is LazyModuleMixin._infer_parameters.__code__ else None


def contents_of(container: Any) -> dict[Any, Any]:
    if isinstance(container, dict):
        return dict(container)
    return dict(enumerate(container)) if isinstance(container, list | tuple | set | deque) else {}


def tensors_held(root: Any, seen: set[int]) -> Iterator[torch.Tensor]:
    """Those in its lists and dicts, at any depth."""
    if isinstance(root, torch.Tensor):
        yield root
    elif id(root) not in seen:
        seen.add(id(root))
        for value in contents_of(root).values():
            yield from tensors_held(value, seen)


def setting_of(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return type(value), *((key, setting_of(part)) for key, part in contents_of(value).items())
    if isinstance(value, torch.Tensor):
        return torch.Tensor
    return repr(value) if isinstance(value, SETTINGS) else id(value)


def identity_of(module: torch.nn.Module, tensors: list[torch.Tensor]) -> Any:
    """Equal for modules that are captured alike."""
    identity = []
    for path, part in module.named_modules(remove_duplicate=False):
        settings = {name: value for name, value in vars(part).items() if name not in BOOKKEEPING}
        hooks = [list(getattr(part, name).values()) for name in HOOKS]
        absent = [name for name, x in (part._parameters | part._buffers).items() if x is None]
        forward = part.forward.args[1] if is_pure_forward(part.forward) else part.forward
        code = forward.__func__ if getattr(forward, "__self__", None) is part else forward
        identity.append((path, type(part), setting_of([settings, hooks, absent, code])))
    ties = tuple(map([id(x) for x in tensors].index, map(id, tensors)))
    return *identity, ties


def call_as_pure(
    module: torch.nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    if torch.compiler.is_dynamo_compiling() or not active.recorder:
        return forward(*args, **kwargs)
    parts = list(module.modules())
    # Its Python may not run at all, if another module's body serves.
    if observer := active.recorder.observer:
        observer.use_wholly(parts)
    tensors = list(tensors_held([vars(part) for part in parts], set()))
    identity = identity_of(module, tensors)
    return record_pure(active.recorder, identity, forward, tensors, (args, kwargs))


def is_pure_forward(forward: Any) -> bool:
    return isinstance(forward, functools.partial) and forward.func is call_as_pure


def mark_pure(module: torch.nn.Module) -> None:
    # Unlike a closure, a partial follows its module into a deep copy or a pickle.
    if not is_pure_forward(module.forward):
        pure = functools.partial(call_as_pure, module, module.forward)
        module.forward = functools.update_wrapper(pure, module.forward, assigned=("__doc__",))
