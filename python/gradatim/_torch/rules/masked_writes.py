"""Writes where a mask is true. No shape depends on its count, which is checked in each step."""

from math import prod

from gradatim import _C
from gradatim._C import Tensor, where
from gradatim._torch.rules.table import cast, flat, rule
from gradatim._torch.types import Declined, Type

MASKS = (_C.DType.bool, _C.DType.u8)
WRONG_COUNT = "a mask chooses another number of elements than there are values or other indices"


def ranks_of_chosen(mask: Tensor) -> tuple[Tensor, Tensor]:
    """For each element, how many up to it are true; and how many are in all."""
    return _C.reshape(_C.cumsum(flat(mask), 0), mask.shape), _C.sum(flat(mask), [0])


def spread(values: Tensor, axis: int, ranks: Tensor) -> Tensor:
    """The slice of `values` for each true element of a mask, and some slice for the others."""
    if values.shape[axis] == 0:
        values = _C.pad(values, axis, 0, 1, 0)
    return _C.take(values, _C.minimum(_C.maximum(ranks, 1), values.shape[axis]) - 1, axis)


@rule("masked_scatter")
def masked_scatter(out: Type, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    if prod(out.shape) == 0:
        return x
    # A mask that repeats along the last axes, as one for image tokens does, chooses whole rows.
    mask = _C.before_broadcast(mask)
    shape = [1] * (len(out.shape) - mask.rank) + mask.shape
    outer = max((axis + 1 for axis, extent in enumerate(shape) if extent != 1), default=0)
    row, ones = out.shape[outer:], shape[outer:]
    mask = _C.broadcast_to(_C.reshape(mask, shape[:outer]), out.shape[:outer])
    count = prod(source.shape) // prod(row)
    rows = _C.reshape(_C.slice(flat(source), 0, 0, count * prod(row), 1), [count, *row])
    ranks, total = ranks_of_chosen(mask)
    _C.check(
        total <= count, "the source of masked_scatter has fewer elements than the mask chooses"
    )
    return where(_C.reshape(mask, mask.shape + ones), spread(rows, 0, ranks), x)


def put_under_mask(x: Tensor, before: int, mask: Tensor, values: Tensor, adds: bool) -> Tensor:
    """`x[..., mask] = values`, with so many axes before the mask's."""
    after = x.shape[before + mask.rank :]
    if mask.shape != x.shape[before : before + mask.rank]:
        raise IndexError(f"the mask {mask.shape} does not match {x.shape} from axis {before}")
    rank = before + 1 + len(after)
    shape = ([1] * rank + values.shape)[-rank:]
    if shape[before] == 1:
        values = _C.reshape(values, shape[:before] + [1] * mask.rank + shape[before + 1 :])
    else:
        ranks, total = ranks_of_chosen(mask)
        _C.check(_C.eq(total, shape[before]), WRONG_COUNT)
        values = spread(_C.reshape(values, shape), before, ranks)
    values = _C.broadcast_to(values, x.shape)
    return where(_C.reshape(mask, mask.shape + [1] * len(after)), x + values if adds else values, x)


def without_masks(x: Tensor, indices: list[Tensor | None], values: Tensor) -> list[Tensor | None]:
    """Masks become positions, whose number the other indices or the values must show."""
    given: list[int] = []
    axis, integers = 0, []
    for index in indices:
        width = index.rank if index is not None and index.dtype in MASKS else 1
        if index is not None:
            given += range(axis, axis + width)
            if index.dtype not in MASKS:
                integers.append(index)
            elif index.shape != x.shape[axis : axis + width]:
                raise IndexError(
                    f"the mask {index.shape} does not match {x.shape} from axis {axis}"
                )
        axis += width
    are_neighbours = given[-1] - given[0] < len(given)
    after = x.rank - len(given) - (given[0] if are_neighbours else 0)
    shown = [index.shape[-1] for index in integers if index.rank and index.shape[-1] != 1]
    count = shown[0] if shown else values.shape[-after - 1] if values.rank > after else 1
    if count == 1:
        raise Declined("a mask whose count decides a shape")

    def coordinates(mask: Tensor) -> list[Tensor]:
        ranks, total = ranks_of_chosen(cast(mask, _C.DType.bool))
        _C.check(_C.eq(total, count) | (_C.eq(total, 1) & bool(shown)), WRONG_COUNT)
        places = _C.searchsorted(flat(ranks), _C.minimum(_C.arange(count) + 1, total), False)
        return [
            _C.remainder(_C.floor_divide(places, prod(mask.shape[axis + 1 :])), extent)
            for axis, extent in enumerate(mask.shape)
        ]

    result: list[Tensor | None] = []
    for index in indices:
        result += coordinates(index) if index is not None and index.dtype in MASKS else [index]
    return result
