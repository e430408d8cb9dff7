"""Autocast inside composite ops.

Eager mode takes such an op apart while autocast is still on, unless autocast has a rule for the
whole. So on a GPU `cross_entropy` gives f32, by the rule for the `nll_loss` in it. The recorder
gets the op whole, with autocast off.
"""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._C import DispatchKey, _SetExcludeDispatchKeyGuard

AUTOCASTS = (DispatchKey.AutocastCPU, DispatchKey.AutocastCUDA)


@functools.cache
def is_composite(op: Any) -> bool:
    return bool(op._can_decompose())


def autocasts_inside(ops: list[Any]) -> list[DispatchKey]:
    """Those that eager mode has on inside the last op. Each op is a part of the one before."""
    ops = [op for op in ops if isinstance(op, torch._ops.OpOverload)]
    if not all(map(is_composite, ops)):
        return []
    with torch._C._RestorePythonTLSSnapshot():
        keys = [
            key for key in AUTOCASTS if not torch._C._dispatch_tls_is_dispatch_key_excluded(key)
        ]
    return [key for key in keys if not any(op.has_kernel_for_dispatch_key(key) for op in ops)]


@contextmanager
def autocasting(keys: list[DispatchKey], *, takes_apart: bool = False) -> Iterator[None]:
    """With `takes_apart`, autograd's layer does that to each composite op, as in eager mode."""
    with ExitStack() as stack:
        for key in [*keys, DispatchKey.AutogradFunctionality] if keys and takes_apart else keys:
            stack.enter_context(_SetExcludeDispatchKeyGuard(key, False))
        yield
