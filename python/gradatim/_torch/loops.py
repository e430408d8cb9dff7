"""Running a scan: as a plain loop, or as one op if a recorder is listening."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

from gradatim._torch.active import active
from gradatim._torch.regions import Cell, check_carry, record_scan


def run_scan(cell: Cell, init: Any, xs: Any, length: int, reverse: bool) -> tuple[Any, Any]:
    if active.recorder:
        return record_scan(active.recorder, cell, init, xs, length, reverse)
    carry, steps = init, []
    for t in reversed(range(length)) if reverse else range(length):
        carry, y = cell(carry, tree_map_only(torch.Tensor, lambda x, t=t: x[t], xs))
        check_carry(init, carry)
        steps.append(y)

    def stack(*parts: Any) -> Any:
        return (
            torch.stack(parts[::-1] if reverse else parts)
            if isinstance(parts[0], torch.Tensor)
            else parts[0]
        )

    return carry, tree_map(stack, *steps)


def scan_graph(
    body: Callable[..., Any],
    init: list[torch.Tensor],
    xs: list[torch.Tensor],
    consts: Any,
    length: int | None = None,
    reverse: bool = False,
) -> list[Any]:
    """A scan in an FX graph. As for the operator of PyTorch, the body takes and gives lists."""

    def cell(carry: list[torch.Tensor], x: list[torch.Tensor]) -> tuple[Any, Any]:
        results = list(body(*carry, *x, *consts))
        return results[: len(carry)], results[len(carry) :]

    carry, ys = run_scan(cell, list(init), list(xs), length or xs[0].shape[0], reverse)
    return [*carry, *ys]
