"""The masked forms of PyTorch's functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradatim._torch.masks import functions
from gradatim._torch.masks.compaction import coordinates_of, spread
from gradatim._torch.masks.counted import check_fit, is_mask
from gradatim._torch.masks.functions import padding_for
from gradatim._torch.masks.padded_call import PaddedCall, require
from gradatim._torch.masks.ragged import Ragged, StandIns
from gradatim._torch.memory import Memory
from gradatim._torch.number_operands import Arguments, Options, plain_name
from gradatim._torch.numbers import (
    fail_unless,
    is_number,
    leaves_of,
    map_leaves,
    numbers_in,
    with_plain_numbers,
)
from gradatim._torch.reads import can_read, scalar_of

Function = Callable[..., Any]


def name_of(function: Any) -> str:
    """That of a property, for its getter."""
    is_getter = getattr(function, "__name__", "") == "__get__"
    return plain_name(function.__self__ if is_getter else function)


def argument(args: Arguments, kwargs: Options, position: int, key: str, default: Any = None) -> Any:
    return args[position] if position < len(args) else kwargs.get(key, default)


def usual_padding(ragged: Ragged) -> Any:
    return padding_for(None, ragged.padded.dtype)


def gives_view(index: Any) -> bool:
    """A list or an array among the indices gives a copy, as a tensor does."""
    parts = index if type(index) is tuple else (index,)
    return all(x is None or x is Ellipsis or type(x) in (int, slice) for x in parts)


class Forms:
    """Each gives a call's result, or raises `NoMaskedForm` before it has written anything."""

    def __init__(self, memory: Memory, stand_ins: StandIns) -> None:
        self._memory = memory
        self._stand_ins = stand_ins
        self._ragged = stand_ins.ragged
        self._prepare = partial(PaddedCall, memory, stand_ins)

    def call(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        require("out" not in kwargs and getattr(function, "__name__", "") not in functions.CHANGES)
        name = name_of(function)
        kwargs = {functions.NUMPY_KEYWORDS.get(key, key): x for key, x in kwargs.items()}
        if name in ("max", "min") and isinstance(argument(args, kwargs, 1, "other"), Tensor):
            name = "maximum"
        if name in functions.FACTS:
            return function(*map_leaves(self._padded, args), **kwargs)
        if name in ("shape", "size", "len", "numel", "nelement"):
            return self._extents(name, args, kwargs)
        if functions.is_pointwise(name):
            return self._pointwise(function, args, kwargs)

        args, kwargs = self._with_plain_numbers(name, (args, kwargs))
        for names, form in (
            (functions.SHAPED | functions.VIEWS, self._view),
            (functions.ROW_WISE, self._row_wise),
            (("embedding",), self._embedding),
            (("cat", "concat", "concatenate"), self._join),
            (functions.NEUTRAL, self._reduction),
            (("mean",), self._mean),
            (("var", "std"), self._variance),
            (functions.LOSSES, self._loss),
            (("ctc_loss", "masked_scatter"), self._prefix),
            (functions.ADDS | functions.OVERWRITES, self._write),
        ):
            if name in names:
                self._require_other_dim(name, args, kwargs)
                return form(function, args, kwargs)
        return require(False)

    def _padded(self, x: Any) -> Any:
        return ragged.padded if (ragged := self._ragged(x)) else x

    def _with_plain_numbers(self, name: str, arguments: Any) -> Any:
        def plain(x: Any) -> Any:
            is_extent = name in functions.SHAPED and self._stand_ins.selection_counted_by(x)
            return x if is_extent else with_plain_numbers(x)

        return map_leaves(plain, arguments)

    def _extents(self, name: str, args: Arguments, kwargs: Options) -> Any:
        ragged = self._ragged(args[0])
        assert ragged
        dim = 0 if name == "len" else argument(args, kwargs, 1, "dim")
        if name in ("shape", "size", "len"):
            return ragged.shape() if dim is None else ragged.shape()[dim]
        per_row = ragged.padded.numel() // ragged.selection.capacity
        return ragged.selection.count if per_row == 1 else ragged.selection.count * per_row

    def _require_other_dim(self, name: str, args: Arguments, kwargs: Options) -> None:
        if name in functions.DIMS and args and (ragged := self._ragged(args[0])):
            position, default = functions.DIMS[name]
            dim = argument(args, kwargs, position, "dim", default)
            require(type(dim) is int and dim % ragged.padded.dim() != ragged.axis)
        require(name not in functions.DIMS or args)

    def _pointwise(self, function: Function, args: Arguments, kwargs: Options) -> Any:
        """Here an integer is no index, and may be a divisor."""
        call = self._prepare(function, (args, kwargs))
        require(call.keeps_rows)
        return call.run(lambda _: 1)

    def _row_wise(self, function: Function, args: Arguments, kwargs: Options) -> Any:
        # A row of padding has no variance.
        require(function is not functional.layer_norm or kwargs["eps"] > 0)
        call = self._prepare(function, (args, kwargs))
        require(call.keeps_rows)
        return call.run(usual_padding)

    def _embedding(self, function: Function, args: Arguments, kwargs: Options) -> Any:
        # A table that is ragged would be read in its padding, past the indices that eager allows.
        require(function is functional.embedding and not self._ragged(args[1]))
        # These would take the padding for a use of the first row.
        require(kwargs["max_norm"] is None and not kwargs["scale_grad_by_freq"])
        return self._row_wise(function, args, kwargs)

    def _join(self, function: Function, args: Arguments, kwargs: Options) -> Any:
        """Along the ragged axis, the padding of all parts moves to the end."""
        parts = argument(args, kwargs, 0, "tensors")
        dim = argument(args, kwargs, 1, "dim", 0)
        padded, operands = list(map(self._padded, parts)), list(map(self._ragged, parts))
        require(all(x.dim() == padded[0].dim() for x in padded))
        axis = dim % padded[0].dim()
        if any(ragged.axis != axis for ragged in operands if ragged):
            return self._row_wise(function, args, kwargs)
        flags = []
        for x, ragged in zip(padded, operands, strict=True):
            if ragged:
                ragged.is_used = True
                flags.append(ragged.is_valid(ragged.selection.capacity))
            else:
                flags.append(x.new_ones(x.shape[axis], dtype=torch.bool))
        is_valid = torch.cat(flags)
        rows = torch.cat(padded, dim).index_select(axis, *coordinates_of(is_valid))
        return self._stand_ins.add(rows, axis, self._stand_ins.selection_of(is_valid))

    def _view(self, function: Function, args: Arguments, kwargs: Options) -> Any:
        name = name_of(function)
        source = self._ragged(args[0]) if args else None
        if name == "getitem" and any(isinstance(x, Tensor) for x in leaves_of(args[1])):
            require(not source)
            return self._row_wise(function, args, kwargs)
        if name in ("to", "type_as") and not source:
            return function(*map_leaves(self._padded, args), **kwargs)
        if name in ("full", "new_full"):
            require(not is_number(kwargs.get("fill_value", args[-1])))
        require(name != "arange" or (len(args) == 1 and not {"end", "step"} & set(kwargs)))
        if name.startswith("new_") and source:
            args = (source.padded, *args[1:])
            if not numbers_in((args, kwargs)):
                return function(*args, **kwargs)
        call = self._prepare(function, (args, kwargs), takes_counts=True)
        require(call.keeps_rows or name == "type")
        if name == "squeeze" and source:
            dims = leaves_of(args[1:] or kwargs.get("dim", source.axis))
            if source.axis in [dim % source.padded.dim() for dim in dims]:
                require(source.selection.capacity != 1)
                require(can_read() and scalar_of(source.selection.count.tensor != 1))
        require(name not in functions.RESHAPES or source)
        return call.run(None, merges=name in functions.RESHAPES)

    def _reduction(self, function: Function, args: Arguments, kwargs: Options) -> Any:
        name = name_of(function)
        if name in functions.NORMS:
            order = argument(args, kwargs, 1, "p", kwargs.get("ord", 2))
            require(order in ("fro", None) or (order != "nuc" and order >= 0))
        call = self._prepare(function, (args, kwargs))
        if name == "cosine_similarity":
            # Its norms would count an operand that is broadcast along the padding.
            places = {x.axis - x.padded.dim() for x in call.operands}
            require(len(places) == 1 and (call.keeps_rows or len(call.operands) == 2))
        result = call.run(lambda x: padding_for(functions.NEUTRAL[name], x.padded.dtype))
        if name in functions.EXTREMES and not call.keeps_rows:
            message = f"{name} needs an element, but the mask chooses none"
            fail_unless(call.selection.count.tensor > 0, message)
        return result

    def _mean(self, function: Function, args: Arguments, kwargs: Options) -> Any:
        call = self._prepare(function, (args, kwargs))
        mean = call.run(lambda _: 0)
        if call.keeps_rows:
            return mean
        wide = torch.promote_types(mean.dtype, torch.float32)
        return (mean * (call.selection.capacity / call.selection.count.tensor.to(wide))).to(
            mean.dtype
        )

    def _variance(self, function: Function, args: Arguments, kwargs: Options) -> Any:
        call = self._prepare(function, (args, kwargs))
        if call.keeps_rows:
            return call.run(usual_padding)
        x, *rest = args
        dim, keepdim = rest[0] if rest else kwargs.get("dim"), kwargs.get("keepdim", False)
        require(len(rest) <= 1 and type(dim) is not bool)
        correction = kwargs.get("correction", kwargs.get("unbiased"))
        deviations = self.call(torch.sub, x, self.call(torch.mean, x, dim, True))
        squares = self.call(torch.sum, self.call(torch.square, deviations), dim, keepdim)
        per_row = call.operands[0].padded.numel() // call.selection.capacity // squares.numel()
        count = call.selection.count.tensor * per_row - (
            1 if correction is None else 1 * correction
        )
        variance = squares / count.clamp_min(0)
        if name_of(function) == "var":
            return variance
        # As in PyTorch, a deviation of 0 has a gradient of 0.
        return torch.where(variance == 0, 0, torch.where(variance == 0, 1, variance).sqrt())

    def _loss(self, function: Function, args: Arguments, kwargs: Options) -> Any:
        """The functions of `torch.nn.functional` pass all but their tensors by keyword."""
        name, reduction = name_of(function), kwargs.get("reduction")
        require(kwargs.get("size_average") is None and kwargs.get("reduce") is None)
        require(reduction in ("none", "mean", "sum", "batchmean"))
        # There the weights change the mean's divisor.
        require(name not in ("mse_loss", "l1_loss", "huber_loss") or kwargs.get("weight") is None)
        source = self._ragged(args[0])
        require(source or reduction != "batchmean")
        if name in functions.CLASS_LOSSES:
            require(source and source.axis == 0 and source.padded.dim() > 1)
            if not self._padded(args[1]).is_floating_point():
                ignored = kwargs["ignore_index"]
                call = self._prepare(function, (args, kwargs))
                require(self._padded(args[1]).dtype is torch.int64)
                return call.run(lambda x: 0 if x.padded.is_floating_point() else ignored)
        losses = self._row_wise(function, args, kwargs | {"reduction": "none"})
        if reduction == "none":
            return losses
        total = self.call(torch.mean if reduction == "mean" else torch.sum, losses)
        return total / self.call(Tensor.size, args[0], 0) if reduction == "batchmean" else total

    def _prefix(self, function: Function, args: Arguments, kwargs: Options) -> Any:
        """For a function that reads only the first elements of one operand, and knows how many."""
        is_ctc = function is functional.ctc_loss
        position = 1 if is_ctc else 2
        ragged = self._ragged(argument(args, kwargs, position, ""))
        require(ragged and ragged.axis == 0 and (ragged.padded.dim() == 1 or not is_ctc))
        require(sum(map(bool, map(self._ragged, leaves_of((args, kwargs))))) == 1)
        assert ragged
        count = ragged.selection.count.tensor * ragged.padded[0].numel()
        if is_ctc:
            is_enough = torch.as_tensor(args[3]).sum() == count
        else:
            is_enough = torch.broadcast_tensors(*args[:2])[1].sum() <= count
        fail_unless(
            is_enough, f"a mask chooses the wrong number of elements for {name_of(function)}"
        )
        ragged.is_used = True
        return function(
            *args[:position],
            ragged.filled(ragged.selection.capacity, 0),
            *args[position + 1 :],
            **kwargs,
        )

    def _write(self, function: Function, args: Arguments, kwargs: Options) -> Any:
        name, target = name_of(function), args[0]
        require("reduce" not in kwargs)
        if name == "setitem" and self._ragged(target) and is_mask(args[1]):
            return self._fill(*args)
        if name == "setitem" and self._ragged(target):
            require(gives_view(args[1]))
            part = self.call(Tensor.__getitem__, target, args[1])
            self.call(Tensor.copy_ if isinstance(args[2], Tensor) else Tensor.fill_, part, args[2])
            return None
        require(not self._ragged(target))
        if name == "setitem" and any(map(is_mask, leaves_of(args[1]))):
            return self._spread(*args)
        if name == "index_put":
            indices = argument(args, kwargs, 1, "indices")
            require(not any(map(is_mask, indices)))
            self._require_row_for_row(target, tuple(indices), argument(args, kwargs, 2, "values"))
        if name == "setitem":
            self._require_row_for_row(*args)
        if name in functions.ADDS or (
            name == "index_put" and argument(args, kwargs, 3, "accumulate")
        ):
            require(self._are_values_ragged(args[1:], kwargs, has_gradient=False))
            return self._prepare(function, (args, kwargs)).run(lambda _: 0)

        # The padding writes the last row again. A value that all rows share would get its gradient
        # from those writes too.
        require(self._are_values_ragged(args[1:], kwargs, has_gradient=True))
        copy = target.clone()
        call = self._prepare(function, ((copy, *args[1:]), kwargs))
        result = call.run(Ragged.last_row)
        written = torch.where(
            call.selection.count.tensor > 0, copy if result is None else result, target
        )
        if result is not None and result is not copy:
            return written
        target.copy_(written)
        return None if result is None else target

    def _require_row_for_row(self, target: Tensor, index: Any, values: Any) -> None:
        """On fake tensors, a write at indices does not check that the values fit them."""

        def fitted(target: Tensor, index: Any, values: Any) -> Tensor:
            return values.expand_as(target[index]) if isinstance(values, Tensor) else target[index]

        require(self._prepare(fitted, ((target, index, values), {})).keeps_rows)

    def _are_values_ragged(self, args: Arguments, kwargs: Options, *, has_gradient: bool) -> bool:
        """Whether all their tensors are; or, if so asked, all that have a gradient."""
        tensors = [x for x in leaves_of((args, kwargs)) if isinstance(x, Tensor)]
        if has_gradient:
            return not any(x.requires_grad for x in tensors if not self._ragged(x))
        return all(map(self._ragged, tensors))

    def _fill(self, target: Tensor, mask: Tensor, value: Any) -> None:
        """`target[mask] = number`, where both are ragged."""
        rows, flags = self._ragged(target), self._ragged(mask)
        require(flags and mask.dtype is torch.bool and not isinstance(value, Tensor))
        assert rows
        assert flags
        require(flags.padded.shape == rows.padded.shape[: flags.padded.dim()])
        require(flags.axis == rows.axis and rows.selection.has_count_of(flags.selection))
        index = (..., *[None] * (rows.padded.dim() - flags.padded.dim()))
        self.call(Tensor.masked_fill_, target, self.call(Tensor.__getitem__, mask, index), value)

    def _spread(self, target: Tensor, index: Any, values: Any) -> None:
        """`target[mask] = values`, perhaps after whole axes."""
        *skipped, mask = index if isinstance(index, tuple) else (index,)
        require(all(type(x) is slice and x == slice(None) for x in skipped))
        require(is_mask(mask) and not self._ragged(mask) and mask.dim() > 0)
        ragged, axis = self._ragged(values), len(skipped)
        require(
            ragged and ragged.axis == axis and ragged.padded.dim() == target.dim() - mask.dim() + 1
        )
        assert ragged
        check_fit(target, axis, mask)
        require(ragged.selection.has_count_of(self._stand_ins.selection_of(mask)))
        ragged.is_used = True
        target.copy_(spread(target, axis, mask.bool(), ragged.padded))
