"""Where a ragged tensor starts, and the mode that follows it through the code."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradatim._torch.masks.compaction import coordinates_of
from gradatim._torch.masks.counted import check_fit, is_mask
from gradatim._torch.masks.forms import Forms, argument, name_of
from gradatim._torch.masks.functions import SHAPED
from gradatim._torch.masks.padded_call import NoMaskedForm, require
from gradatim._torch.masks.ragged import StandIns
from gradatim._torch.number_operands import Arguments, Options
from gradatim._torch.numbers import leaves_of, with_plain_numbers
from gradatim._torch.reads import may_defer
from gradatim._torch.types import Unsupported

if TYPE_CHECKING:
    from gradatim._torch.recorder import Recorder

ASK_FOR_GRADIENTS = ("grad", "register_hook", "retain_grad")


def axes_taken(index: Any) -> int:
    if index is None or index is Ellipsis or isinstance(index, bool):
        return 0
    return index.dim() if is_mask(index) else 1


class Masks(TorchFunctionMode):
    def __init__(self, recorder: "Recorder") -> None:
        super().__init__()
        self._stand_ins = StandIns(recorder)
        self._forms = Forms(recorder.memory, self._stand_ins)

    def has_stand_ins(self) -> bool:
        return bool(self._stand_ins)

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(function)
        with suppress(NoMaskedForm):
            if source := self._source(name, args, kwargs):
                return source(args, kwargs)
            if self._stand_ins and self._has_ragged(name, (args, kwargs)):
                return self._forms.call(function, *args, **kwargs)
        if self._stand_ins:
            self._make_exact(name, args, kwargs)
        return function(*args, **kwargs)

    def _has_ragged(self, name: str, arguments: Any) -> bool:
        leaves, stand_ins = leaves_of(arguments), self._stand_ins
        is_shaped = name in SHAPED and any(map(stand_ins.selection_counted_by, leaves))
        return is_shaped or any(map(stand_ins.ragged, leaves))

    def _make_exact(self, name: str, args: Arguments, kwargs: Options) -> None:
        targets = leaves_of((args[1:], kwargs) if name == "grad" else args)
        if name in ASK_FOR_GRADIENTS and any(map(self._stand_ins.was_bypassed, targets)):
            raise Unsupported("Gradatim cannot give the gradient of the rows that a mask chooses")
        for x in leaves_of((args, kwargs)):
            self._stand_ins.make_exact(x)

    def _source(self, name: str, args: Arguments, kwargs: Options) -> Callable[..., Any] | None:
        if name == "getitem" and any(map(is_mask, leaves_of(args[1]))):
            return self._index
        if name in ("nonzero", "argwhere"):
            return self._nonzero
        if name == "where" and len(args) + len(kwargs) == 1:
            return lambda args, kwargs: self._nonzero(args, kwargs | {"as_tuple": True})
        return self._masked_select if name == "masked_select" else None

    def _coordinates(self, mask: Tensor) -> tuple[list[Tensor], Any]:
        if ragged := self._stand_ins.ragged(mask):
            mask = ragged.filled(ragged.selection.capacity, 0)
        require(mask.dim() > 0 and mask.numel() > 0 and may_defer())
        return coordinates_of(mask != 0), self._stand_ins.selection_of(mask)

    def _nonzero(self, args: Arguments, kwargs: Options) -> Any:
        require(args and "out" not in kwargs)
        columns, selection = self._coordinates(args[0])
        if kwargs.get("as_tuple"):
            return tuple(self._stand_ins.add(column, 0, selection) for column in columns)
        return self._stand_ins.add(torch.stack(columns, 1), 0, selection)

    def _masked_select(self, args: Arguments, kwargs: Options) -> Any:
        x, mask = argument(args, kwargs, 0, "input"), argument(args, kwargs, 1, "mask")
        require("out" not in kwargs and not any(map(self._stand_ins.ragged, (x, mask))))
        require(mask.dtype is torch.bool)
        return self._index(torch.broadcast_tensors(x, mask), {})

    def _index(self, args: Arguments, _: Options) -> Any:
        x, index = args
        parts = with_plain_numbers(index if isinstance(index, tuple) else (index,))
        require(not isinstance(index, list))
        if table := self._stand_ins.ragged(x):
            # A mask over the rows of a ragged tensor is false in their padding.
            mask = self._stand_ins.ragged(parts[0])
            require(len(parts) == 1 and mask and mask.axis == table.axis == 0)
            assert mask
            require(table.selection.capacity == mask.selection.capacity)
            require(table.selection.has_count_of(mask.selection))
            x, table.is_used = table.padded, True
        plain: list[Any] = []
        axis = 0
        for part in parts:
            if part is Ellipsis:
                axis += x.dim() - sum(map(axes_taken, parts))
            if is_mask(part):
                require(table or not self._stand_ins.ragged(part))
                check_fit(x, axis, part)
                plain += self._nonzero((part,), {"as_tuple": True})
            else:
                plain.append(part)
            axis += axes_taken(part)
        return self._forms.call(Tensor.__getitem__, x, tuple(plain))
