"""Captured graphs and their state, as what a step file holds."""

from collections.abc import Callable

import torch

from gradatim import _C
from gradatim._torch import cuda
from gradatim._torch.capture import Call, Captured, Slot, state_of
from gradatim._torch.overlap import refuse_overlaps
from gradatim._torch.python_state.holders import Cache, Site
from gradatim._torch.running import wait_for


def refuse_unless_repeatable(captured: Captured, capture_again: Callable[[], Captured]) -> None:
    """A file runs no Python, so each call of the code must go as the captured one did."""

    def lasting_changes(one: Captured) -> list[Site]:
        # What a cache keeps can be computed again, unless that would draw other numbers.
        draws = one.kept and any(slot.is_random_counter for slot in one.slots)
        return [site for site, _, _ in one.changes if draws or not isinstance(site.holder, Cache)]

    if not captured.unsettled or (captured.changes and not lasting_changes(captured)):
        return
    again = capture_again()
    if again.uses_stream or lasting_changes(again):
        raise _C.Error(
            f"the code {again.unsettled} in every call, which a step file cannot repeat; keep that "
            "state in a buffer, and draw random numbers with torch"
        )
    if _C.split_constants(again.graph) != _C.split_constants(captured.graph):
        raise _C.Error(
            f"the code {captured.unsettled}, and computes something else in its next call, which a "
            "step file cannot repeat; if that happens only once, call the code once more first"
        )


def assemble(
    model: torch.nn.Module,
    entry: str,
    graphs: list[Captured],
    *,
    copies: bool,
    memory_budget: int = 0,
    precision: _C.DType = _C.DType.f32,
) -> _C.Bundle:
    """The graphs over one state. Without `copies`, it is good only for saving at once."""
    for captured in graphs:
        slots = [slot for slot in captured.slots if slot.kind != "user_input"]
        refuse_overlaps(slots, [slot.fetch(Call([])) for slot in slots], for_file=True)
    named = state_of(model)
    taken = set(named)
    positions: dict[int, int] = {}
    state: list[tuple[torch.Tensor, str, Slot]] = []

    def source_of(slot: Slot) -> str | int:
        if slot.kind == "user_input":
            return slot.name
        tensor = slot.fetch(Call([]))
        if id(tensor) not in positions:
            name, count = slot.name, 1
            while name in taken and named.get(name) is not tensor:
                name = f"{slot.name}_{(count := count + 1)}"
            taken.add(name)
            positions[id(tensor)] = len(state)
            state.append((tensor, name, slot))
        return positions[id(tensor)]

    given_graphs = [
        _C.GivenGraph(
            captured.graph,
            [source_of(slot) for slot in captured.slots],
            [name for name, _ in captured.outputs],
        )
        for captured in graphs
    ]
    given_state = [
        _C.GivenState(
            cuda.to_dlpack(tensor.detach().contiguous()),
            name,
            _C.TensorKind[slot.kind],
            slot.aliases,
            slot.frozen,
            slot.is_random_counter,
        )
        for tensor, name, slot in state
    ]
    # What is not contiguous has to be copied in any case.
    copies |= not all(tensor.is_contiguous() for tensor, _, _ in state)
    wait_for([tensor for tensor, _, _ in state])
    return _C.assemble(entry, given_graphs, given_state, copies, memory_budget, precision)
