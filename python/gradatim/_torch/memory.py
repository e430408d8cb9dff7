"""PyTorch's tensors are views of memory that changes, and ours are values.

This maps one to the other.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod

import torch
from torch._subclasses.fake_tensor import FakeTensor

from gradatim import _C
from gradatim._torch.fake_kernels import FakeKernels
from gradatim._torch.rules.indexing import overwrite
from gradatim._torch.rules.table import flat
from gradatim._torch.types import (
    CPU,
    TORCH_DTYPES,
    Type,
    Unsupported,
    device_among,
    is_floating,
    storage_of,
)

View = Callable[[_C.Tensor], _C.Tensor]
# From the whole and a new value for the part, to the new whole.
Inverse = Callable[[_C.Tensor, _C.Tensor], _C.Tensor]


class SharedMemory(Unsupported):
    """Two inputs lie in one storage, and one of them is written."""


def keeping_history(new: _C.Tensor, old: _C.Tensor) -> _C.Tensor:
    """The gradient ignores a write that autograd does not track."""
    return _C.redirect_gradient(new, old) if is_floating(new.dtype) else new


def distinct(value: _C.Tensor) -> _C.Tensor:
    """An equal value with a gradient of its own, which each of PyTorch's tensors needs."""
    if not is_floating(value.dtype):
        return value
    copy = _C.reshape(value, value.shape)
    vars(copy).update(vars(value))
    return copy


def take_flag(fake: torch.Tensor) -> bool:
    """Clears the `requires_grad` that a factory or `Variable` has set, unseen, on a new tensor."""
    with torch._C.DisableTorchFunction():
        if is_set := fake.requires_grad and fake.is_leaf:
            fake.requires_grad = False
    return bool(is_set)


@dataclass(eq=False, slots=True)
class Storage:
    # The nesting depth of the body that made it. Only that body may write it.
    depth: int
    version: int = 0
    # Whether a write was made with gradients on.
    is_tracked: bool = False
    # Whether any write increments the tensor's version counter.
    is_announced: bool = False
    # For each write through `.data`, how many the capture had made before.
    overwrites: list[int] = field(default_factory=list)
    serial: int = field(default_factory=itertools.count().__next__)

    def counted_writes(self) -> int:
        """Those that autograd notices in a tensor that it has saved."""
        return self.version - len(self.overwrites)


@dataclass(eq=False, slots=True)
class Alias:
    """A tensor: all of a storage, or a view of its `parent`."""

    fake: torch.Tensor
    storage: Storage
    # As of that version of the storage.
    value: _C.Tensor
    version: int = 0
    parent: "Alias | None" = None
    view: View = field(default=lambda x: x)
    inverse: Inverse | None = None
    # Whether it shares its parent's memory, but has a history of its own.
    detaches: bool = False
    # Its value before the writes that autograd has not tracked, if there were any.
    tracked: _C.Tensor | None = None
    # Whether it is its parent's `.data`, which has a version counter of its own.
    is_data: bool = False

    def root(self) -> "Alias":
        return self.parent.root() if self.parent else self

    def read(self) -> _C.Tensor:
        if self.parent is None or self.version == self.storage.version:
            return self.value
        value = self.view(self.parent.read())
        return keeping_history(value, self.value) if self.detaches else value

    def refresh(self) -> None:
        """Makes all later reads of this version give one value, which then gets their gradients."""
        if self.parent and self.version != self.storage.version:
            self.parent.refresh()
            self.tracked = (self.tracked or self.value) if self.detaches else None
            self.value, self.version = self.read(), self.storage.version

    def history_owner(self) -> "Alias":
        return self.parent.history_owner() if self.parent and not self.detaches else self

    def is_detached(self) -> bool:
        return self.detaches or (self.parent is not None and self.parent.is_detached())

    def is_through_data(self) -> bool:
        return self.is_data or (self.parent is not None and self.parent.is_through_data())

    def put_back(self, whole: _C.Tensor, part: _C.Tensor) -> _C.Tensor:
        if self.inverse:
            return self.inverse(whole, part)
        places = self.view(_C.reshape(_C.arange(prod(whole.shape)), whole.shape))
        return _C.reshape(overwrite(flat(whole), 0, flat(places), flat(part)), whole.shape)


@dataclass(eq=False)
class Input:
    """A real tensor that the captured code used."""

    real: torch.Tensor
    placeholder: _C.Tensor
    alias: Alias

    def is_written(self) -> bool:
        return self.alias.storage.version > 0


class Memory:
    def __init__(self) -> None:
        self.kernels = FakeKernels()
        self.fake_mode = self.kernels.mode
        self.inputs: list[Input] = []
        # The values that the code has made to require a gradient.
        self.leaves: list[_C.Tensor] = []
        self.depth = 0
        # The GPU that the code has used, if any.
        self.device = CPU
        self.announces_writes = True
        # How many writes the code has made through `.data`.
        self.overwrites = 0
        # By id, the fake tensors that get their shape and value when something first needs them.
        self.deferred: dict[int, Callable[[], Alias]] = {}
        # By the id of a fake or real tensor, which an alias or an input keeps alive.
        self._aliases: dict[int, Alias] = {}
        self._inputs_in: dict[int, list[Input]] = {}
        self._input_of: dict[Storage, Input] = {}

    def blank(self, like: Type, strides: tuple[int, ...] | None = None) -> torch.Tensor:
        return self.kernels.blank(like.shape, strides, TORCH_DTYPES[like.dtype], like.device)

    def add(self, fake: torch.Tensor, value: _C.Tensor, depth: int | None = None) -> Alias:
        """Makes `fake` a tensor with a storage of its own."""
        if fake.fake_device != self.device:
            self.device = device_among([self.device, fake.fake_device])
        return self.bind(fake, Alias(fake, Storage(self.depth if depth is None else depth), value))

    def fresh(
        self,
        value: _C.Tensor,
        strides: tuple[int, ...] | None = None,
        *,
        writable: bool = True,
        device: torch.device | None = None,
    ) -> torch.Tensor:
        fake = self.blank(Type(value.dtype, value.shape, device or self.device), strides)
        return self.add(fake, value, None if writable else -1).fake

    def add_view(
        self,
        fake: torch.Tensor,
        parent: Alias,
        view: View,
        inverse: Inverse | None = None,
        *,
        detaches: bool = False,
    ) -> Alias:
        alias = Alias(
            fake,
            parent.storage,
            view(parent.read()),
            parent.storage.version,
            parent,
            view,
            inverse,
            detaches,
        )
        return self.bind(fake, alias)

    def bind(self, tensor: torch.Tensor, alias: Alias) -> Alias:
        self._aliases[id(tensor)] = alias
        return alias

    def add_input(self, real: torch.Tensor) -> Input:
        """Gives a placeholder for `real`, but does not bind `real` itself to it."""
        if isinstance(real, FakeTensor) and real.dtype.is_complex:
            raise Unsupported(f"a way to return or keep a {real.dtype}; use view_as_real")
        if isinstance(real, FakeTensor):
            raise Unsupported(
                "the value of a tensor that a cache or a global has kept from an earlier capture"
            )
        if type(real) not in (torch.Tensor, torch.nn.Parameter):
            raise Unsupported(f"the tensor subclass {type(real).__name__}")
        like = Type.of(real)
        placeholder = _C.placeholder(like.dtype, like.shape)
        alias = self.add(self.blank(like, real.stride()), placeholder, depth=0)
        given = self._input_of[alias.storage] = Input(real, placeholder, alias)
        self.inputs.append(given)
        return given

    def alias(self, tensor: torch.Tensor) -> Alias:
        key = id(tensor)
        if key in self.deferred:
            self.deferred[key]()
            del self.deferred[key]
        if key not in self._aliases:
            given = self.add_input(tensor)
            self._inputs_in.setdefault(storage_of(tensor), []).append(given)
            self.bind(tensor, given.alias)
            self._check_sharing(storage_of(tensor))
        return self._aliases[key]

    def find(self, tensor: torch.Tensor) -> Alias | None:
        """Its alias, if it has one by now."""
        return self._aliases.get(id(tensor))

    def release(self) -> None:
        """Lets go of the real tensors at once, where a cycle would hold them until a collection."""
        for held in (self.inputs, self._aliases, self._inputs_in, self._input_of):
            held.clear()

    def input_of(self, alias: Alias) -> Input | None:
        return self._input_of.get(alias.storage)

    def read(self, tensor: torch.Tensor) -> _C.Tensor:
        alias = self.alias(tensor)
        if take_flag(alias.fake):
            self.leaves.append(alias.value)
        # A value from a body is of no use after it.
        if alias.storage.depth == self.depth:
            alias.refresh()
        return alias.read()

    def history(self, tensor: torch.Tensor) -> _C.Tensor:
        """The value that gets the tensor's gradient."""
        value = self.read(tensor)
        return self.alias(tensor).tracked or value

    def set_history(self, tensor: torch.Tensor, value: _C.Tensor) -> None:
        """`value` equals the tensor's, and gets its gradient from now on."""
        alias = self.alias(tensor)
        alias.value, alias.version, alias.tracked = value, alias.storage.version, None
        alias.detaches = alias.parent is not None

    def trained_inputs(self) -> list[Input]:
        """Those that require a gradient."""
        with torch._C.DisableTorchFunction():
            return [given for given in self.inputs if given.real.requires_grad]

    def _all_leaves(self) -> list[_C.Tensor]:
        return [given.placeholder for given in self.trained_inputs()] + self.leaves

    def has_gradient(self, tensor: torch.Tensor) -> bool:
        if tensor.dtype.is_complex:
            return any(map(self.has_gradient, getattr(tensor, "complex_parts", ())))
        return _C.requires_gradient(self.read(tensor), self._all_leaves())

    def is_leaf(self, tensor: torch.Tensor) -> bool:
        return self.history(tensor) in self._all_leaves()

    def forget_factors(self) -> None:
        """No later loss goes around the result of a product."""
        for alias in self._aliases.values():
            vars(alias.value).pop("factors", None)

    def write(self, tensor: torch.Tensor, value: _C.Tensor) -> None:
        alias = self.alias(tensor)
        storage, root = alias.storage, alias.root()
        if storage.depth != self.depth:
            raise Unsupported(
                "a write from inside a scan or a pure function to a tensor from outside"
            )
        # Autograd tracks the write up the chain of views, as far as the first detached one.
        is_tracked = torch.is_grad_enabled()
        updates = [(alias, distinct(value))] if is_tracked and alias is not root else []
        step: Alias | None = alias
        while step:
            if step.detaches or step is root:
                updates.append((step, value if is_tracked else keeping_history(value, step.read())))
                step.tracked = None if is_tracked else step.tracked or step.value
                storage.is_tracked |= is_tracked and step is root
                is_tracked = False
            value = step.put_back(step.parent.read(), value) if step.parent else value
            step = step.parent

        storage.is_announced |= self.announces_writes
        storage.version += 1
        if alias.is_through_data():
            storage.overwrites.append(self.overwrites)
            self.overwrites += 1
        for step, value in updates:
            step.value, step.version = value, storage.version
        if storage.version == 1 and (given := self.input_of(root)):
            self._check_sharing(storage_of(given.real))

    def _check_sharing(self, storage: int) -> None:
        sharers = self._inputs_in.get(storage, [])
        if len(sharers) > 1 and any(given.is_written() for given in sharers):
            raise SharedMemory("a write to a tensor that shares its memory with another input")

    @contextmanager
    def unannounced(self) -> Iterator[None]:
        self.announces_writes = False
        try:
            yield
        finally:
            self.announces_writes = True

    @contextmanager
    def body(self, stand_ins: dict[int, Alias] | None = None) -> Iterator[None]:
        """Within it, the tensors with these ids are those aliases."""
        stand_ins = stand_ins or {}
        outer = {key: self._aliases[key] for key in stand_ins}
        self._aliases |= stand_ins
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
            self._aliases |= outer
