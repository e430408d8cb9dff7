"""`DistributedDataParallel` around a program.

A capture gets the wrapped module alone. What the wrapper does before and after that module's
forward pass is done before and after the program, so its own reducer averages the gradients.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch.nn.parallel import DistributedDataParallel

from gradatim._torch.active import active
from gradatim._torch.types import Unsupported
from gradatim._torch.update import Retry

Result = TypeVar("Result")
# For each wrapper that has run in a forward pass, whether it is to average the gradients.
Forwards = dict[DistributedDataParallel, bool]


class NewWrapper(Retry):
    def __init__(self, module: DistributedDataParallel) -> None:
        self.module = module


def notice(module: torch.nn.Module) -> None:
    """Ends a capture that comes to a wrapper which is not bypassed."""
    if isinstance(module, DistributedDataParallel) and "_pre_forward" not in vars(module):
        if module.mixed_precision is not None or module._delay_all_reduce_params:
            raise Unsupported(
                "a compiled step cannot follow mixed_precision or delay_all_reduce_named_params "
                'in DistributedDataParallel; leave them out, and give precision="bf16"'
            )
        raise NewWrapper(module)


@contextmanager
def averaging(forwards: Forwards) -> Iterator[None]:
    """With `no_sync` for those that are not to average."""
    with ExitStack() as stack:
        for module, averages in forwards.items():
            if not averages:
                stack.enter_context(module.no_sync())
        yield


def before_forward(module: DistributedDataParallel, averages: bool) -> None:
    """This broadcasts the buffers, so each rank must do it once, however often it tries a call."""
    with averaging({module: averages}):
        # It may move its arguments to a device, and then needs one.
        type(module)._pre_forward(module, None)


class Wrappers:
    """Those that a step has come to."""

    def __init__(self, *, communicates: bool) -> None:
        self._communicates = communicates
        # For each, the methods that bypass it. Guards watch them, so they are made once.
        self._bypasses: dict[DistributedDataParallel, dict[str, Any]] = {}
        # Those whose forward pass has run in some call, and in the latest attempt.
        self.used: list[DistributedDataParallel] = []
        self.forwards: Forwards = {}
        self._averages = True

    def signature(self) -> list[bool]:
        return [module.require_backward_grad_sync for module in self.used]

    def call(self, attempt: Callable[[], Result], *, averages: bool = True) -> Result:
        """Repeats the attempt for as long as it raises `Retry`."""
        self._averages = averages
        for module in self.used:
            before_forward(module, averages)
        while True:
            known, self.forwards = len(self.used), {}
            try:
                with self.bypassed():
                    return attempt()
            except NewWrapper as found:
                self._add(found.module)
            except Retry:
                for module in self.used[known:]:
                    before_forward(module, averages)

    @contextmanager
    def bypassed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module, methods in self._bypasses.items():
                vars(module).update(methods)
                for name in methods:
                    stack.callback(vars(module).pop, name)
            yield

    def _add(self, module: DistributedDataParallel) -> None:
        def before(*args: Any, **kwargs: Any) -> Any:
            self._note_forward(module)
            return args, kwargs

        self._bypasses[module] = {"_pre_forward": before, "_post_forward": lambda output: output}

    def _note_forward(self, module: DistributedDataParallel) -> None:
        if not (self._communicates and torch.is_grad_enabled()):
            return
        self.forwards[module] = module.require_backward_grad_sync
        if module not in self.used:
            self.used.append(module)
            if active.recorder:
                raise Retry
            before_forward(module, self._averages)
