"""One call of a PyTorch function, made on padded tensors in place of its stand-ins."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch._subclasses import fake_tensor
from torch.utils._pytree import tree_map_only

from gradatim._torch.masks.ragged import Ragged, Selection, StandIns
from gradatim._torch.memory import Memory
from gradatim._torch.numbers import is_number, leaves_of, map_leaves
from gradatim._torch.regions import tensors_in
from gradatim._torch.speculation import on_real_tensors
from gradatim._torch.types import Type

# A prime that no real extent equals. A trial on fake tensors with so many rows shows whether a call
# is valid for any count, and where the ragged axis goes.
ANY_COUNT = 2**31 - 1


class NoMaskedForm(Exception):
    """The call needs its operands' real shapes."""


def require(condition: Any) -> None:
    if not condition:
        raise NoMaskedForm


@contextmanager
def failures_unlogged() -> Iterator[None]:
    """PyTorch prints the trace of each op that fails on fake tensors."""
    was_disabled, fake_tensor.log.disabled = fake_tensor.log.disabled, True
    try:
        yield
    finally:
        fake_tensor.log.disabled = was_disabled


def ragged_axis(trial: Tensor) -> int | None:
    axes = [axis for axis, extent in enumerate(trial.shape) if extent > ANY_COUNT // 2]
    require(len(axes) <= 1 and all(trial.shape[axis] % ANY_COUNT == 0 for axis in axes))
    return axes[0] if axes else None


class PaddedCall:
    def __init__(
        self,
        memory: Memory,
        stand_ins: StandIns,
        function: Callable[..., Any],
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
        *,
        takes_counts: bool = False,
    ) -> None:
        """With `takes_counts`, a count among the arguments is the extent of a ragged axis."""
        self._memory = memory
        self._stand_ins = stand_ins
        self._function = function
        self._arguments = arguments
        self._takes_counts = takes_counts
        leaves = leaves_of(arguments)
        self.operands = [ragged for ragged in map(stand_ins.ragged, leaves) if ragged]
        self._selections = [ragged.selection for ragged in self.operands]
        self._selections += filter(None, map(self._counted, leaves))
        require(self._selections)
        self.selection = min(self._selections, key=lambda one: one.capacity)
        self._trials = self._try()
        self._axes = list(map(ragged_axis, self._trials))

    @property
    def keeps_rows(self) -> bool:
        """Whether each result has the ragged axis."""
        return None not in self._axes

    def _counted(self, x: Any) -> Selection | None:
        return self._stand_ins.selection_counted_by(x) if self._takes_counts else None

    def _try(self) -> list[Tensor]:
        def for_trial(x: Any) -> Any:
            if ragged := self._stand_ins.ragged(x):
                like = Type.of(ragged.padded)
                like.shape[ragged.axis] = ANY_COUNT
                return self._memory.blank(like)
            if is_number(x):
                return ANY_COUNT if self._counted(x) else x.kind(1)
            return self._memory.blank(Type.of(x)) if isinstance(x, Tensor) else x

        with on_real_tensors():
            args, kwargs = map_leaves(for_trial, self._arguments)
            try:
                with self._memory.fake_mode, failures_unlogged():
                    return tensors_in(self._function(*args, **kwargs))
            except Exception as error:
                raise NoMaskedForm from error

    def run(self, padding: Callable[[Ragged], Any] | None, *, merges: bool = False) -> Any:
        """With no `padding`, the function gets the padded tensors themselves, and not copies.

        If it `merges` axes, the result may have a multiple of the rows.
        """
        factors = [
            self._factor(*pair, merges) for pair in zip(self._trials, self._axes, strict=True)
        ]
        require(all(map(self.selection.has_count_of, self._selections)))
        capacity = self.selection.capacity
        # For the id of each tensor that the function gets: that, its stand-in, and its operand.
        given: dict[int, tuple[Tensor, Tensor, Ragged]] = {}

        def padded(x: Any) -> Any:
            if not (ragged := self._stand_ins.ragged(x)):
                return capacity if self._counted(x) else x
            rows = ragged.filled(capacity, padding(ragged)) if padding else ragged.rows(capacity)
            given[id(rows)] = rows, x, ragged
            ragged.is_used = True
            return rows

        args, kwargs = map_leaves(padded, self._arguments)
        result = self._function(*args, **kwargs)
        for rows, _, ragged in given.values():
            if padding and self._memory.alias(rows).storage.version > 0:
                ragged.rows(capacity).copy_(rows)
        places = zip(self._axes, factors, strict=True)

        def wrapped(y: Tensor) -> Tensor:
            axis, factor = next(places)
            if id(y) in given:
                return given[id(y)][1]
            return y if axis is None else self._stand_ins.add(y, axis, self._times(factor))

        return tree_map_only(Tensor, wrapped, result)

    def _factor(self, trial: Tensor, axis: int | None, merges: bool) -> int:
        if axis is None:
            return 1
        if merges:
            # The rows stay in front of the padding only if the same elements lie outside them.
            source = self.operands[0]
            require(math.prod(trial.shape[:axis]) == math.prod(source.padded.shape[: source.axis]))
        factor = trial.shape[axis] // ANY_COUNT
        require(merges or factor == 1)
        return int(factor)

    def _times(self, factor: int) -> Selection:
        one = self.selection
        if factor == 1:
            return one
        return self._stand_ins.selection(one.count.tensor * factor, one.capacity * factor)
