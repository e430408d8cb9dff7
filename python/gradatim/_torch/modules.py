"""A module while it is captured: its scopes, its assignments, and putting it back as it was."""

import functools
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from gradatim import _C
from gradatim._torch.active import active
from gradatim._torch.control import PURE_MARK
from gradatim._torch.regions import record_pure
from gradatim._torch.types import SETTINGS, Type

BOOKKEEPING = set(vars(torch.nn.Module())) - {"training"}


def contents_of(container: Any) -> dict[Any, Any]:
    if isinstance(container, dict):
        return dict(container)
    return dict(enumerate(container)) if isinstance(container, list | tuple | set | deque) else {}


def walk(root: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """`root`, and all that is in its lists and dicts at any depth."""
    yield path, root
    if isinstance(root, dict | list | tuple | set | deque) and id(root) not in seen:
        seen.add(id(root))
        for key, value in contents_of(root).items():
            yield from walk(value, f"{path}[{key!r}]", seen)


def attributes_of(model: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    seen: set[int] = set()
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            if name != "_buffers":
                yield from walk(value, f"{path}.{name}".lstrip("."), seen)


def buffers_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Unlike `named_buffers`, it lists a shared buffer under each of its names."""
    return {
        f"{path}.{name}".lstrip("."): buffer
        for path, module in model.named_modules()
        for name, buffer in module._buffers.items()
        if buffer is not None
    }


def setting_of(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return type(value), *((key, setting_of(part)) for key, part in contents_of(value).items())
    if isinstance(value, torch.Tensor):
        return torch.Tensor
    return repr(value) if isinstance(value, SETTINGS) else id(value)


def as_pure(module: torch.nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
    identity = []
    for path, part in module.named_modules(remove_duplicate=False):
        settings = {name: value for name, value in vars(part).items() if name not in BOOKKEEPING}
        hooks = [*part._forward_hooks.values(), *part._forward_pre_hooks.values()]
        absent = [name for name, x in (part._parameters | part._buffers).items() if x is None]
        identity.append((path, type(part), setting_of([settings, hooks, absent])))
    held = [*attributes_of(module), *buffers_of(module).items()]
    tensors = [value for _, value in held if isinstance(value, torch.Tensor)]
    # Which of them are tied.
    ties = tuple(map([id(x) for x in tensors].index, map(id, tensors)))

    def call(*args: Any, **kwargs: Any) -> Any:
        if not active.recorder:
            return forward(*args, **kwargs)
        return record_pure(active.recorder, (*identity, ties), forward, tensors, (args, kwargs))

    return call


def scoped(
    path: str, forward: Callable[..., Any], original: Callable[..., Any]
) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not active.recorder:
            return forward(*args, **kwargs)
        with active.recorder.locations.inside(path or active.recorder.locations.scope):
            return forward(*args, **kwargs)

    return call


class Watched:
    """Within `watching`, the model's code may do as it likes. Afterwards the model is as it was."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model
        self.buffers = buffers_of(model)
        self.attributes = dict(attributes_of(model))
        # The buffers that were assigned to, each with its new tensor.
        self.assignments: list[tuple[torch.Tensor, torch.Tensor]] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        modules = list(self.model.named_modules())
        containers = [
            value
            for value in self.attributes.values()
            if isinstance(value, dict | list | set | deque)
        ]
        containers += [part for _, module in modules for part in (vars(module), module._buffers)]
        copies = [(container, container.copy()) for container in containers]
        forwards = [
            as_pure(m, m.forward) if getattr(m, PURE_MARK, False) else m.forward for _, m in modules
        ]
        try:
            for (path, module), forward in zip(modules, forwards, strict=True):
                vars(module)["forward"] = scoped(path, forward, module.forward)
            yield
            self._check_attributes()
            self._find_assignments()
        finally:
            for container, copy in copies:
                container.clear()
                (container.update if isinstance(container, dict | set) else container.extend)(copy)

    def _check_attributes(self) -> None:
        for path, value in attributes_of(self.model):
            if isinstance(value, torch.Tensor) and self.attributes.get(path) is not value:
                raise _C.Error(
                    f"the module puts a tensor in {path}, which a compiled step cannot repeat; "
                    "return the tensor, or register a buffer of its shape and assign to that"
                )
            before = self.attributes.get(path)
            if type(value) in (int, float) and type(before) in (int, float) and value != before:
                warnings.warn(
                    f"the module changes {path}, which a compiled step keeps at {before}; "
                    "use a buffer",
                    stacklevel=2,
                )

    def _find_assignments(self) -> None:
        now = buffers_of(self.model)
        for path in self.buffers | now:
            old, new = self.buffers.get(path), now.get(path)
            if old is new:
                continue
            if old is None or new is None or Type.of(old) != Type.of(new):
                was, becomes = (
                    f"{x.dtype}{list(x.shape)}" if x is not None else "None" for x in (old, new)
                )
                raise _C.Error(
                    f"the buffer {path} is {was}, and cannot be assigned {becomes}; it "
                    "must keep its shape and dtype"
                )
            if sum(buffer is old for buffer in self.buffers.values()) > 1:
                raise _C.Error(
                    f"the buffer {path} is shared, and assigning to it would end that; use copy_()"
                )
            self.assignments.append((old, new))


class Watch:
    """Watches a model, and any other module from when the captured code first calls it."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.roots = [Watched(model)]
        self._known = {id(module) for module in model.modules()}

    @contextmanager
    def watching(self) -> Iterator[None]:
        thread = threading.get_ident()

        def adopt(module: torch.nn.Module, _: Any) -> None:
            if threading.get_ident() == thread and id(module) not in self._known:
                self._known.update(map(id, module.modules()))
                self.roots.append(Watched(module))
                stack.enter_context(self.roots[-1].watching())

        with ExitStack() as stack:
            stack.enter_context(self.roots[0].watching())
            stack.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(adopt))
            yield

    def others(self) -> list[torch.nn.Module]:
        return [root.model for root in self.roots[1:]]

    def assignments(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        return [assignment for root in self.roots for assignment in root.assignments]
