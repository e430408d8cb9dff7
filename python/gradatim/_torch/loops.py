"""Running a scan: as a plain loop, or as one op if a recorder is listening."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

from gradatim._torch.active import active
from gradatim._torch.python_state.state import UsedState
from gradatim._torch.regions import Cell, check_carry, is_transformed, record_scan
from gradatim._torch.types import Unsupported

if TYPE_CHECKING:
    from gradatim._torch.recorder import Recorder


def record_if_stateless(recorder: "Recorder", cell: Cell, *scan: Any) -> tuple[Any, Any] | None:
    """One run of a cell stands for all, unless it changes Python state. Then that is undone."""
    if recorder.observer is None:
        return record_scan(recorder, cell, *scan)
    state = UsedState({"cell": cell})
    with recorder.observer.feeding(state.follower):
        result = record_scan(recorder, cell, *scan)
    if state.reached.has_stream:
        raise Unsupported(
            f"Gradatim cannot compile a scan whose cell {state.hidden_use()}; pass its values as xs"
        )
    if not state.changes():
        return result
    state.undo()
    return None


def run_scan(cell: Cell, init: Any, xs: Any, length: int, reverse: bool) -> tuple[Any, Any]:
    if (recorder := active.recorder) and not is_transformed():
        record = partial(record_if_stateless, recorder, cell, init, xs, length, reverse)
        if result := recorder.overwrites.body("a scan", (init, xs), record):
            return result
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
