"""An optimizer's dicts while its `step` is captured.

The code gets a `Table` for each. A tensor or a number that it takes from one becomes an input of
the graph, and what it leaves there becomes a store. The real dicts change only after a run.
"""

from collections.abc import Callable, Hashable, Iterator, MutableMapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._pytree import TreeSpec, tree_flatten

from gradatim import _C
from gradatim._torch.capture import Builder
from gradatim._torch.memory import Alias, Storage
from gradatim._torch.numbers import Number, is_lazy, is_number
from gradatim._torch.python_state.values import IMMUTABLE, Missing
from gradatim._torch.rules.table import cast
from gradatim._torch.types import Type, Unsupported, storage_of
from gradatim._torch.update import Commit, Spare, Spares

NUMBERS: dict[type, Type] = {
    **dict.fromkeys([int, np.int64], Type(_C.DType.i64, [])),
    **dict.fromkeys([float, np.float64, np.float32], Type(_C.DType.f64, [])),
}
TENSORS = (torch.Tensor, FakeTensor)


def layout_of(value: Any, varies: bool) -> Any:
    """Equal for values that are captured alike. If it `varies`, its numbers are inputs."""
    kind = type(value)
    if kind in TENSORS:
        return value.shape, value.dtype, value.device
    if kind is Number or (varies and kind in NUMBERS):
        return NUMBERS.get(value.kind if kind is Number else kind)
    if kind in IMMUTABLE:
        # As text, NaN equals itself and 0.0 differs from -0.0.
        return repr(value)
    if kind in (tuple, list):
        return kind, *(layout_of(part, varies) for part in value)
    if kind is dict:
        return {key: layout_of(part, varies) for key, part in value.items()}
    # Holding it keeps its id from being used again.
    return id(value), value


def flatten(value: Any) -> tuple[list[Any], TreeSpec]:
    leaves, tree = tree_flatten(value, is_leaf=lambda part: type(part) not in (tuple, list, dict))
    return leaves, tree


@dataclass
class Source:
    """One of the real dicts. `load_state_dict` replaces them, so each call looks it up."""

    identity: Hashable
    # For a step file. The key goes in its braces.
    name: str
    read: Callable[[], dict[Any, Any]]
    # The same, made if it is not there yet.
    write: Callable[[], dict[Any, Any]]
    varies: Callable[[Any], bool]

    def layout(self) -> dict[Any, Any]:
        items = self.read().items()
        return {key: layout_of(x, self.varies(key)) for key, x in items if key != "params"}

    def leaf(self, key: Any, position: int) -> Any:
        value = self.read().get(key, Missing)
        if type(value) not in (tuple, list, dict):
            return Missing if position else value
        return next(iter(flatten(value)[0][position:]), Missing)


@dataclass(eq=False)
class Cell:
    """An input of the graph, for one tensor or number in a table."""

    placeholder: _C.Tensor
    is_number: bool
    spare: Spare
    held: Callable[[], Any]
    # Its value while the real dict holds nothing of its type.
    initial: float

    def fits(self, value: Any) -> bool:
        if self.is_number:
            return NUMBERS.get(type(value)) == self.spare.like
        return type(value) is torch.Tensor and Type.of(value) == self.spare.like

    def fetch(self, is_new: bool) -> torch.Tensor:
        value = self.held()
        if is_new and not self.fits(value):
            return self.spare.get().fill_(self.initial)
        return self.spare.get().fill_(value) if self.is_number else value

    def result(self) -> Any:
        """What the real dict is to hold after a run."""
        if self.is_number:
            return self.spare.get().item()
        return value if self.fits(value := self.held()) else self.spare.take()


class Cells:
    """Those of one capture."""

    def __init__(self, builder: Builder, spares: Spares) -> None:
        self.builder = builder
        self.memory = builder.recorder.memory
        self._spares = spares
        self._cells: dict[tuple[Any, ...], Cell] = {}
        # The storages of the real tensors that the code has taken, and of the fakes that it kept.
        self._taken: set[int] = set()
        self._kept: set[Storage] = set()
        # The tensors that the code has filled with one number.
        self.fills: dict[Alias, float] = {}
        # The entries that the next call will find with another layout.
        self.changed: list[tuple[Hashable, Any]] = []
        # The scalars that are no tensor's: step counts, and the numbers of the parameter groups.
        self.counters: list[_C.Tensor] = []
        self.settings: list[_C.Tensor] = []

    def at(self, source: Source, key: Any, position: int, value: Any, initial: float = 0) -> Cell:
        """For values like that one."""
        is_tensor = type(value) in TENSORS
        like = (
            Type.of(value)
            if is_tensor
            else NUMBERS[value.kind if is_number(value) else type(value)]
        )
        place = source.identity, key, position, is_tensor, repr(like)
        if place not in self._cells:
            spare = self._spares.at(place, like, value.stride() if is_tensor else None)
            name = source.name.replace("{}", f"{key}.{position}" if position else str(key), 1)
            placeholder = self.builder.add_buffer(name, like, lambda _: cell.fetch(is_new))
            held = partial(source.leaf, key, position)
            cell = self._cells[place] = Cell(placeholder, not is_tensor, spare, held, initial)
            is_new = not cell.fits(held())
            if like.shape in ([], [1]):
                is_setting = not is_tensor and type(source.identity) is not int
                (self.settings if is_setting else self.counters).append(placeholder)
        return self._cells[place]

    def stand_in(self, source: Source, key: Any, position: int, value: Any) -> Any:
        """What the code gets for a value in a real dict, or for a number that it has put there."""
        kind = type(value)
        if kind in NUMBERS and source.varies(key):
            cell, strides = self.at(source, key, position, value, value), None
        elif kind is torch.Tensor:
            if value.numel() and storage_of(value) in self._taken:
                raise Unsupported(f"its state {key!r} shares its memory with other state")
            self._taken.add(storage_of(value))
            cell, strides = self.at(source, key, position, value), value.stride()
        elif kind in IMMUTABLE or kind in (torch.nn.Parameter, FakeTensor, Number):
            return value
        else:
            raise Unsupported(f"it keeps a {kind.__name__} in {key!r}")
        fake = self.memory.blank(cell.spare.like, strides)
        self.memory.add(fake, cell.placeholder)
        return Number(fake) if cell.is_number else fake

    def adopt(self, source: Source, key: Any, position: int, value: Any) -> None:
        """New state such as `zeros_like(p)` becomes an input, as it is in all later calls.

        So the first call needs no program of its own.
        """
        if type(value) is FakeTensor:
            alias = self.memory.alias(value)
            fill = self.fills.pop(alias, None)
            if fill is not None and alias.storage.version == 0:
                # PyTorch's factories return a detached view, of a tensor that nothing else has.
                alias.parent, alias.detaches = None, False
                alias.value = self.at(source, key, position, value, fill).placeholder

    def keep(self, x: torch.Tensor, what: str) -> _C.Tensor:
        """The value to store for a tensor that outlasts the call. A store makes a copy of it."""
        alias = self.memory.alias(x)
        if alias.storage in self._kept or self.memory.input_of(alias):
            raise Unsupported(f"{what} shares its memory with another tensor")
        self._kept.add(alias.storage)
        return alias.read()

    def store(self, source: Source, key: Any, position: int, value: Any) -> tuple[Any, bool]:
        """The value's cell, or itself if it is a constant, and whether it is stored."""
        kind = type(value)
        if kind in TENSORS:
            new = self.keep(value, f"its state {key!r}")
        elif is_lazy(value) and value.kind in NUMBERS:
            new = self.memory.read(value.tensor)
        elif kind in NUMBERS and source.varies(key):
            new = cast(value, NUMBERS[kind].dtype)
        elif kind in IMMUTABLE or kind is torch.nn.Parameter:
            return value, False
        else:
            raise Unsupported(f"it keeps a {kind.__name__} in {key!r}")
        cell = self.at(source, key, position, value)
        if new is not cell.placeholder:
            self.builder.stores[cell.placeholder] = new
        return cell, new is not cell.placeholder

    def sort(self) -> None:
        """The graph must not depend on the order in which the code came to them."""
        slots = self.builder.slots
        for cell in sorted(self._cells.values(), key=lambda cell: slots[cell.placeholder].name):
            slots[cell.placeholder] = slots.pop(cell.placeholder)


class Table(MutableMapping[Any, Any]):
    """It is no `dict`, whose entries C code could take unseen."""

    def __init__(self, cells: Cells, source: Source, **fixed: Any) -> None:
        """The code gets the `fixed` values as they are, for those keys that the dict has."""
        self._cells = cells
        self._source = source
        self._entries = dict(source.read())
        self._fixed = {key: fixed[key] for key in fixed.keys() & self._entries.keys()}
        # The keys whose values have not been made inputs.
        self._raw = set(self._entries)
        self._used: set[Any] = set()

    def __getitem__(self, key: Any) -> Any:
        if key in self._fixed:
            return self._fixed[key]
        if key in self._raw:
            leaves, tree = flatten(self._entries[key])
            stand_in = partial(self._cells.stand_in, self._source, key)
            with torch._C.DisableTorchFunction():
                self._entries[key] = tree.unflatten(map(stand_in, range(len(leaves)), leaves))
            self._raw.remove(key)
            self._used.add(key)
        return self._entries[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if key in self._fixed:
            raise Unsupported(f"it assigns to {key!r}")
        self._raw.discard(key)
        if key not in self._source.read() and key not in self._used:
            with torch._C.DisableTorchFunction():
                for position, leaf in enumerate(flatten(value)[0]):
                    self._cells.adopt(self._source, key, position, leaf)
            if type(value) in NUMBERS:
                self._raw.add(key)
        self._entries[key] = value
        self._used.add(key)

    def __delitem__(self, key: Any) -> None:
        del self._entries[key]
        self._raw.discard(key)

    def __contains__(self, key: Any) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def replace(self, entries: dict[Any, Any]) -> None:
        """Once the code has ended: it has left those in place of this table's."""
        self._entries, self._used = entries, set(entries)

    def finish(self) -> list[Commit]:
        """Adds the stores."""
        source, real = self._source, self._source.read()
        changed = [key for key in real if key not in self._entries]
        commits: list[Commit] = [partial(remove, source, key) for key in changed]
        for key in filter(self._used.__contains__, self._entries):
            value, varies = self._entries[key], source.varies(key)
            leaves, tree = flatten(value)
            stored = [self._cells.store(source, key, *leaf) for leaf in enumerate(leaves)]
            differs = layout_of(value, varies) != layout_of(real.get(key, Missing), varies)
            changed += [key] * differs
            if differs or any(is_stored and part.is_number for part, is_stored in stored):
                commits.append(partial(assign, source, key, tree, [part for part, _ in stored]))
        self._cells.changed += [(source.identity, key) for key in changed]
        return commits


def remove(source: Source, key: Any) -> None:
    del source.write()[key]


def assign(source: Source, key: Any, tree: TreeSpec, parts: list[Any]) -> None:
    leaves = [part.result() if type(part) is Cell else part for part in parts]
    source.write()[key] = leaves[0] if tree.is_leaf() else tree.unflatten(leaves)


class States(MutableMapping[Any, Any]):
    """For `optimizer.state`, which has a dict for each parameter, and perhaps other entries."""

    def __init__(
        self, present: list[torch.Tensor], table_of: Callable[[torch.Tensor], Table], rest: Table
    ) -> None:
        self._table_of = table_of
        self._rest = rest
        self._states: dict[torch.Tensor, Any] = {x: table_of(x) for x in present}

    def _holder(self, key: Any) -> MutableMapping[Any, Any]:
        return self._states if isinstance(key, torch.Tensor) else self._rest

    def __getitem__(self, key: Any) -> Any:
        if key not in self:
            if not isinstance(key, torch.Tensor):
                raise Unsupported(f"it keeps a dict in state[{key!r}]")
            self._states[key] = self._table_of(key)
        return self._holder(key)[key]

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._holder(key)[key] = value

    def __delitem__(self, key: Any) -> None:
        raise Unsupported("it deletes from its state")

    def __contains__(self, key: Any) -> bool:
        return key in self._holder(key)

    def __iter__(self) -> Iterator[Any]:
        return iter([*self._states, *self._rest])

    def __len__(self) -> int:
        return len(self._states) + len(self._rest)

    def tables(self) -> Iterator[Table]:
        yield self._rest
        for parameter, state in self._states.items():
            if type(state) is Table:
                yield state
            elif type(state) is dict:
                table = self._table_of(parameter)
                table.replace(state)
                yield table
            else:
                raise Unsupported(f"it keeps a {type(state).__name__} as a parameter's state")
