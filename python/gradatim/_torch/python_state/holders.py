"""The kinds of mutable Python state. Each is seen as a dict, of which the code uses some keys."""

import _random
import contextlib
import gc
import pickle
import random
import types
from collections import OrderedDict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gradatim._torch.python_state.values import (
    IMMUTABLE,
    Missing,
    Path,
    is_a,
    is_same,
    with_part,
)

Contents = dict[Any, Any]


class Holder:
    # Whether it can change while `owner` holds the same objects, and so must be read on every call.
    is_polled = False
    # Whether it is a module's dict of buffers.
    holds_buffers = False

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        # As it was when the code could first reach it.
        self.before = self.read()
        self.used: set[Any] = set()
        # Whether all the keys are used, and their order.
        self.is_whole = False
        # For messages: how the code gets to the owner.
        self.name = ""

    def read(self) -> Contents:
        raise NotImplementedError

    def write(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def get(self, key: Any) -> Any:
        return self.read().get(key, Missing)

    def describe(self, key: Any) -> str:
        return self.name

    def use(self, key: Any) -> Any:
        self.used.add(key)
        return self.get(key)

    def use_all(self) -> list[Any]:
        self.is_whole = True
        return list(self.read().values())

    def used_items(self) -> Iterable[tuple[Any, Any]]:
        if self.is_whole:
            return self.before.items()
        return [(key, self.before[key]) for key in sorted(self.used & self.before.keys(), key=str)]

    def forget_unused(self) -> None:
        self.before = dict(self.used_items())

    def changes(self) -> list[tuple[Any, Any, Any]]:
        """The key, the old value and the new of each used entry that holds another object."""
        before, now = self.before, self.read()
        changed = [
            (key, old, new)
            for key in (before | now if self.is_whole else self.used)
            if (old := before.get(key, Missing)) is not (new := now.get(key, Missing))
        ]
        if self.is_whole and len(now) > 1 and before.keys() == now.keys():
            moved = (old for old, new in zip(before, now, strict=True) if not is_same(old, new))
            changed += [(key, Missing, now[key]) for key in moved]
        return changed

    def restore(self) -> None:
        for key, old, _ in self.changes():
            self.write(key, old)

    def fill(self, contents: Contents) -> None:
        for key in self.read() | contents:
            self.write(key, contents.get(key, Missing))


class Entries(Holder):
    """A dict. The methods of a subclass are passed over, since they are code that is observed."""

    def __init__(self, owner: Any) -> None:
        self.kind: Any = OrderedDict if issubclass(type(owner), OrderedDict) else dict
        self.holds_attributes = False
        super().__init__(owner)

    def read(self) -> Contents:
        owner = self.owner
        return owner.copy() if type(owner) is dict else dict(self.kind.items(owner))

    def get(self, key: Any) -> Any:
        return dict.get(self.owner, key, Missing)

    def use(self, key: Any) -> Any:
        self.used.add(key)
        return dict.get(self.owner, key, Missing)

    def write(self, key: Any, value: Any) -> None:
        if value is Missing:
            self.kind.__delitem__(self.owner, key)
        else:
            self.kind.__setitem__(self.owner, key, value)

    def describe(self, key: Any) -> str:
        if self.holds_attributes:
            return f"{self.name}.{key}".lstrip(".")
        return f"{self.name}[{key!r}]" if type(key) in IMMUTABLE else self.name

    def use_all(self) -> list[Any]:
        self.is_whole = True
        contents = self.read()
        return [*contents.values(), *contents]

    def restore(self) -> None:
        if self.is_whole:
            self.fill(self.before)
        else:
            super().restore()

    def fill(self, contents: Contents) -> None:
        self.kind.clear(self.owner)
        for key, value in contents.items():
            self.write(key, value)


class Elements(Holder):
    """A list, a deque or a set."""

    def __init__(self, owner: Any) -> None:
        self.kind: Any = next(kind for kind in (list, deque, set) if is_a(owner, kind))
        super().__init__(owner)

    def read(self) -> Contents:
        return dict(enumerate(self.kind.__iter__(self.owner)))

    def get(self, key: Any) -> Any:
        return super().get(key) if self.kind is set else self.kind.__getitem__(self.owner, key)

    def write(self, key: Any, value: Any) -> None:
        self.fill(self.read() | {key: value})

    def describe(self, key: Any) -> str:
        return f"{self.name}[{key}]"

    def restore(self) -> None:
        self.fill(self.before)

    def fill(self, contents: Contents) -> None:
        self.kind.clear(self.owner)
        (set.update if self.kind is set else self.kind.extend)(self.owner, contents.values())


class Variable(Holder):
    """The cell of a variable that a function has from the one around it."""

    def read(self) -> Contents:
        try:
            return {None: self.owner.cell_contents}
        except ValueError:
            return {}

    def write(self, key: Any, value: Any) -> None:
        if value is Missing:
            del self.owner.cell_contents
        else:
            self.owner.cell_contents = value


class Attributes(Holder):
    """Those that are not in a dict."""

    def describe(self, key: Any) -> str:
        return f"{self.name}.{key}"


class ClassAttributes(Attributes):
    def read(self) -> Contents:
        return dict(vars(self.owner))

    def get(self, key: Any) -> Any:
        return vars(self.owner).get(key, Missing)

    def write(self, key: Any, value: Any) -> None:
        if value is Missing:
            type.__delattr__(self.owner, key)
        else:
            type.__setattr__(self.owner, key, value)


class Fields(Attributes):
    """What an object keeps in itself: its class, its dict and its slots."""

    def __init__(self, owner: Any, descriptors: dict[str, Any]) -> None:
        self.descriptors = descriptors
        super().__init__(owner)

    def read(self) -> Contents:
        contents = {}
        for name, descriptor in self.descriptors.items():
            try:
                contents[name] = self._read_field(name, descriptor)
            except AttributeError:
                continue
        return contents

    def _read_field(self, name: str, descriptor: Any) -> Any:
        # A lazy module and its parameters change their class, and with it this descriptor.
        if name == "__dict__" and not is_a(self.owner, descriptor.__objclass__):
            return object.__getattribute__(self.owner, name)
        return descriptor.__get__(self.owner)

    def use(self, key: Any) -> Any:
        if key not in self.descriptors:
            return Missing
        self.used.add(key)
        return self.get(key)

    def write(self, key: Any, value: Any) -> None:
        if value is Missing:
            self.descriptors[key].__delete__(self.owner)
        else:
            self.descriptors[key].__set__(self.owner, value)


class NativeField(Fields):
    """An attribute that an extension computes, such as the value of a `multiprocessing.Value`."""

    is_polled = True

    def read(self) -> Contents:
        # It may raise anything, as that of a NumPy iterator which has been closed does.
        with contextlib.suppress(Exception):
            return super().read()
        return {}

    def write(self, key: Any, value: Any) -> None:
        with contextlib.suppress(AttributeError):
            super().write(key, value)


class ThreadLocal(Attributes):
    is_polled = True

    def read(self) -> Contents:
        return dict(self.owner.__dict__)

    def write(self, key: Any, value: Any) -> None:
        Entries(self.owner.__dict__).write(key, value)


class ContextVariable(Holder):
    is_polled = True

    def read(self) -> Contents:
        return {None: self.owner.get(Missing)}

    def write(self, key: Any, value: Any) -> None:
        # Only the token of the code's own `set` could unset it.
        if value is not Missing:
            self.owner.set(value)


class RequiresGrad(Holder):
    def read(self) -> Contents:
        with torch._C.DisableTorchFunction():
            return {None: self.owner.requires_grad}

    def write(self, key: Any, value: Any) -> None:
        with torch._C.DisableTorchFunction():
            self.owner.requires_grad = value

    def describe(self, key: Any) -> str:
        return f"the requires_grad of a tensor of shape {list(self.owner.shape)}"


class Cache(Holder):
    """A function under `functools.lru_cache`. A hit reorders its entries, which is no change."""

    def read(self) -> Contents:
        return {id(part): part for part in sorted(self._parts(), key=id)}

    def _parts(self) -> Iterable[Any]:
        attributes = vars(self.owner)
        for part in gc.get_referents(self.owner):
            if type(part) is dict and part is not attributes:
                yield from part.values()
            elif part is not attributes:
                yield part

    def restore(self) -> None:
        self.owner.cache_clear()


class Queue(Holder):
    """What was put in a `SimpleQueue`. Another thread may have taken it, so it stays there."""

    def read(self) -> Contents:
        parts = gc.get_referents(self.owner)
        return {id(x): x for part in parts for x in (part if type(part) is list else [part])}

    def restore(self) -> None:
        pass


class Buffer(Holder):
    """The bytes of an array."""

    is_polled = True

    def array(self) -> Any:
        return np.asarray(self.owner if is_a(self.owner, np.ndarray) else memoryview(self.owner))

    def read(self) -> Contents:
        array = self.array()
        return {None: (array.shape, array.dtype.str, array.tobytes())}

    def write(self, key: Any, value: Any) -> None:
        shape, _, contents = value
        array = self.array()
        if array.shape == shape:
            array[...] = np.frombuffer(contents, array.dtype).reshape(shape)


class RandomState(Holder):
    """One of Python's or NumPy's generators."""

    is_polled = True
    KINDS = (random.Random, np.random.RandomState, np.random.BitGenerator)
    # Code that draws changes the state. Only with these can it depend on the state and not.
    PEEKS = frozenset({"seed", "state", "getstate", "get_state", "setstate", "set_state"})

    def read(self) -> Contents:
        owner = self.owner
        if is_a(owner, random.Random):
            return {None: pickle.dumps(_random.Random.getstate(owner))}
        is_legacy = is_a(owner, np.random.RandomState)
        return {None: pickle.dumps(owner.get_state(legacy=False) if is_legacy else owner.state)}

    def write(self, key: Any, value: Any) -> None:
        owner, state = self.owner, pickle.loads(value)
        if is_a(owner, np.random.BitGenerator):
            owner.state = state
        elif is_a(owner, random.Random):
            _random.Random.setstate(owner, state)
        else:
            owner.set_state(state)

    def describe(self, key: Any) -> str:
        return f"the random generator of {self.name}"


@dataclass(frozen=True)
class Site:
    """Where a tensor is held: in an entry, perhaps inside tuples."""

    holder: Holder
    key: Any
    path: Path

    def get(self) -> torch.Tensor:
        value = self.holder.get(self.key)
        for position in self.path:
            value = value[position]
        return value

    def set(self, tensor: torch.Tensor) -> None:
        self.holder.write(self.key, with_part(self.holder.get(self.key), self.path, tensor))

    def __str__(self) -> str:
        return self.holder.describe(self.key) + "".join(f"[{i}]" for i in self.path)


def is_native(descriptor: Any) -> bool:
    """Whether it gives an attribute without running Python."""
    if type(descriptor) is property:
        return type(descriptor.fget).__name__ in ("instancemethod", "builtin_function_or_method")
    return type(descriptor) is types.GetSetDescriptorType
