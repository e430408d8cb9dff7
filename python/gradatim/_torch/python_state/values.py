"""When two Python values would be captured alike."""

import gc
import operator
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

# Values that cannot change. Their subclasses, such as enums, may have attributes that can.
IMMUTABLE = frozenset(
    {
        *(type(None), bool, int, float, complex, str, bytes, range, slice),
        *(torch.dtype, torch.device, torch.memory_format, torch.layout, torch.Size),
        *(kind for kind in np.sctypeDict.values() if kind not in (np.void, np.object_)),
    }
)
# What code can learn about a tensor without an op.
signature = operator.attrgetter("shape", "dtype", "requires_grad", "is_cpu")
NOT_SEARCHED = (type, types.ModuleType, types.FrameType, torch.Tensor, torch.nn.Module)
Path = tuple[int, ...]


class Missing:
    """Stands for an entry that is not there."""


def is_a(value: Any, kinds: Any) -> bool:
    """Unlike `isinstance`, it runs no code of the value's, which may be a lazy proxy."""
    return issubclass(type(value), kinds)


def differences(old: Any, new: Any, path: Path = ()) -> Iterator[tuple[Path, Any, Any]]:
    """The parts that differ, each with its position in any tuples around it."""
    if old is new:
        return
    kind = type(old)
    if kind is type(new):
        # As text, NaN equals itself and 0.0 differs from -0.0.
        if kind in IMMUTABLE and (repr(old) == repr(new) if is_a(old, float) else old == new):
            return
        if kind in (types.MethodType, types.BuiltinMethodType) and old == new:
            return
        if (kind is tuple or hasattr(kind, "_make")) and len(old) == len(new):
            for i, pair in enumerate(zip(old, new, strict=True)):
                yield from differences(*pair, (*path, i))
            return
    yield path, old, new


def is_same(old: Any, new: Any) -> bool:
    return next(differences(old, new), None) is None


def tensors_at(value: Any, path: Path = ()) -> Iterator[tuple[Path, torch.Tensor]]:
    if is_a(value, torch.Tensor):
        yield path, value
    elif is_a(value, tuple):
        for i, part in enumerate(value):
            yield from tensors_at(part, (*path, i))


def held_in(values: Iterable[Any], kinds: Any) -> Iterator[Any]:
    """The objects of those classes among the values, or in them at any depth short of a module."""
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        if type(value) in IMMUTABLE or id(value) in seen:
            continue
        seen.add(id(value))
        if is_a(value, kinds):
            yield value
        elif is_a(value, types.FunctionType):
            pending += value.__closure__ or ()
        elif not is_a(value, NOT_SEARCHED):
            pending += gc.get_referents(value)


def with_part(value: Any, path: Path, part: Any) -> Any:
    if not path:
        return part
    parts = list(value)
    parts[path[0]] = with_part(parts[path[0]], path[1:], part)
    return getattr(value, "_make", tuple)(parts)
