"""`gradatim.export`."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch

from gradatim import _C
from gradatim._loaded import ExportedStep
from gradatim._torch.arguments import Arguments, refuse_lost_inputs
from gradatim._torch.assemble import assemble, refuse_unless_repeatable
from gradatim._torch.capture import Builder, Captured, used_state
from gradatim._torch.python_state.holders import Cache
from gradatim._torch.python_state.state import Change
from gradatim._torch.recorder import Recorder, record
from gradatim._torch.running import draw_key


def describe(x: Any) -> str:
    return f"{x.dtype}{list(x.shape)}" if isinstance(x, torch.Tensor) else "None"


def refuse_buffer_change(change: Change) -> None:
    site, old, new = change
    if describe(old) != describe(new):
        raise _C.Error(
            f"the buffer {site} is {describe(old)}, and cannot be assigned {describe(new)}; it "
            "must keep its shape and dtype"
        )
    raise _C.Error(
        f"the buffer {site} or its new value is shared, and a step file cannot follow an "
        "assignment to it; use copy_()"
    )


def refuse_kept_tensors(captured: Captured) -> None:
    """A step file holds buffers, and no other Python state."""
    for change in captured.changes:
        if change.site.holder.holds_buffers:
            refuse_buffer_change(change)
    assigned = [slot.assignment.site for slot in captured.slots if slot.assignment]
    for site in [*assigned, *(site for site, _ in captured.kept)]:
        if not (site.holder.holds_buffers or isinstance(site.holder, Cache)):
            raise _C.Error(
                f"the module puts a tensor in {site}, which a step file cannot repeat; "
                "return the tensor, or register a buffer of its shape and assign to that"
            )


def export(
    module: torch.nn.Module,
    example_inputs: Any = (),
    kwargs: dict[str, Any] | None = None,
    *,
    entry: str = "main",
) -> ExportedStep:
    """Captures `module(*example_inputs, **kwargs)`, with a copy of the module's state.

    An assignment to a buffer becomes a store. The module is left as it was, even if this fails.
    """
    if isinstance(example_inputs, Mapping):
        example_inputs, kwargs = (), {**example_inputs, **(kwargs or {})}
    args = (example_inputs,) if isinstance(example_inputs, torch.Tensor) else tuple(example_inputs)
    arguments = Arguments(args, kwargs or {})
    refuse_lost_inputs(arguments)
    with torch.random.fork_rng(devices=[]):
        counter = draw_key()

    def capture(recorder: Recorder) -> Captured:
        state = used_state(module, module)
        undo.callback(state.undo)
        builder = Builder(recorder, module, state)
        return builder.finish(builder.call(module, arguments), counter)

    # A no_grad around the export must not apply to the exported module.
    with torch.enable_grad(), ExitStack() as undo:
        captured = record(capture)
        refuse_kept_tensors(captured)
        # The caches hold fake tensors, which another capture cannot use.
        for site, _ in captured.kept:
            site.holder.restore()
        refuse_unless_repeatable(captured, lambda: record(capture))
    return ExportedStep(assemble(module, entry, [captured], copies=True))
