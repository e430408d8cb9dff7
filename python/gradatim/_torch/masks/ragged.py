"""Padded tensors, and the stand-ins that the code holds for them."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._mode_utils import no_dispatch

from gradatim import _C
from gradatim._torch.memory import Alias
from gradatim._torch.numbers import Number, fail_unless
from gradatim._torch.reads import can_read, scalar_of, value_of
from gradatim._torch.speculation import on_real_tensors
from gradatim._torch.types import Type

if TYPE_CHECKING:
    from gradatim._torch.recorder import Recorder


@dataclass(eq=False)
class Selection:
    """The first `count` of `capacity` rows."""

    count: Number
    capacity: int
    # Those that are known to have the same count.
    equals: set["Selection"] = field(default_factory=set)

    def has_count_of(self, other: "Selection") -> bool:
        if other is self or other in self.equals:
            return True
        is_same = self.count.tensor == other.count.tensor
        if not can_read():
            fail_unless(is_same, "two masks whose results are combined must choose as many places")
        elif not scalar_of(is_same):
            return False
        self.equals.add(other)
        return True


@dataclass(eq=False)
class Ragged:
    padded: Tensor
    axis: int
    selection: Selection
    # Whether a masked form has used it, and so has gone around its stand-in.
    is_used: bool = False

    def shape(self) -> torch.Size:
        extents: list[Any] = list(self.padded.shape)
        extents[self.axis] = self.selection.count
        return torch.Size(extents)

    def rows(self, capacity: int) -> Tensor:
        is_whole = capacity == self.selection.capacity
        return self.padded if is_whole else self.padded.narrow(self.axis, 0, capacity)

    def is_valid(self, capacity: int) -> Tensor:
        """For each row, whether it lies before the padding."""
        return torch.arange(capacity, device=self.padded.device) < self.selection.count.tensor

    def filled(self, capacity: int, padding: Any) -> Tensor:
        """A copy with that in the padding, through which no gradient goes back, not even NaN."""
        rows = self.rows(capacity)
        is_valid = self.is_valid(capacity).view(capacity, *[1] * (rows.dim() - self.axis - 1))
        if not isinstance(padding, Tensor):
            padding = rows.new_full((), padding)
        return torch.where(is_valid, rows, padding)

    def last_row(self) -> Tensor:
        """Zeros if it has none."""
        count = self.selection.count.tensor
        row = self.padded.detach().index_select(self.axis, (count - 1).clamp_min(0).view(1))
        return torch.where(count > 0, row, torch.zeros_like(row))


class StandIns:
    """A stand-in is a fake tensor that has no value until something asks the memory for it."""

    def __init__(self, recorder: "Recorder") -> None:
        self._recorder = recorder
        self._memory = recorder.memory
        # By the id of a stand-in, which the entry keeps alive.
        self._all: dict[int, tuple[Tensor, Ragged]] = {}
        self._by_count: dict[int, Selection] = {}
        self._by_mask: dict[_C.Tensor, Selection] = {}

    def __bool__(self) -> bool:
        return bool(self._all)

    def selection(self, count: Tensor, capacity: int) -> Selection:
        selection = Selection(Number(count), capacity)
        self._by_count[id(selection.count)] = selection
        return selection

    def selection_of(self, mask: Tensor) -> Selection:
        value = self._memory.read(mask)
        selection = self._by_mask.get(value) or self.selection((mask != 0).sum(), mask.numel())
        # What a body records cannot be used outside it.
        if self._memory.depth == 0:
            self._by_mask[value] = selection
        return selection

    def selection_counted_by(self, x: Any) -> Selection | None:
        return self._by_count.get(id(x))

    def add(self, padded: Tensor, axis: int, selection: Selection) -> Tensor:
        ragged = Ragged(padded, axis, selection)
        stand_in = self._memory.blank(Type.of(padded), padded.stride())
        self._all[id(stand_in)] = stand_in, ragged
        self._memory.deferred[id(stand_in)] = partial(self._make_exact, stand_in, ragged)
        return stand_in

    def ragged(self, x: Any) -> Ragged | None:
        """What `x` stands for, unless it has become an ordinary tensor, or always was one."""
        return self._all[id(x)][1] if id(x) in self._memory.deferred else None

    def was_bypassed(self, x: Any) -> bool:
        return id(x) in self._all and self._all[id(x)][1].is_used

    def make_exact(self, x: Any) -> None:
        if self.ragged(x):
            self._memory.alias(x)

    def _make_exact(self, stand_in: Tensor, ragged: Ragged) -> Alias:
        padded, axis = ragged.padded, ragged.axis
        # The code may have ended by now, and returned the tensor or kept it.
        value = value_of(ragged.selection.count.tensor, self._recorder)
        with on_real_tensors(), no_dispatch():
            count = int(value)
            shape = [count if i == axis else extent for i, extent in enumerate(padded.shape)]
            dense = [math.prod(shape[i + 1 :]) for i in range(len(shape))]
            stand_in.as_strided_(shape, dense if padded.is_contiguous() else padded.stride())

        def put_back(whole: _C.Tensor, part: _C.Tensor) -> _C.Tensor:
            return _C.concat([part, _C.slice(whole, axis, count, whole.shape[axis], 1)], axis)

        parent = self._memory.alias(padded)
        return self._memory.add_view(
            stand_in, parent, lambda x: _C.slice(x, axis, 0, count, 1), put_back
        )
