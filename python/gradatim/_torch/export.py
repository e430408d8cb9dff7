"""`gradatim.export`."""

from collections.abc import Mapping
from typing import Any

import torch

from gradatim._loaded import ExportedStep
from gradatim._torch.capture import Builder, Captured, assemble
from gradatim._torch.recorder import Recorder, record
from gradatim._torch.running import draw_key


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
    with torch.random.fork_rng(devices=[]):
        counter = draw_key()

    def capture(recorder: Recorder) -> Captured:
        builder = Builder(recorder, module)
        return builder.finish(builder.call(module, args, kwargs or {}), counter)

    # A no_grad around the export must not apply to the exported module.
    with torch.enable_grad():
        return ExportedStep(assemble(module, entry, [record(capture)], copies=True))
