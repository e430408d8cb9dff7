"""Tensors that share memory. A program checks its own inputs, but gets copies of strided ones."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gradatim import _C
from gradatim._torch.capture import Slot


def span_of(x: torch.Tensor) -> tuple[int, int]:
    last = sum((extent - 1) * stride for extent, stride in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr(), x.data_ptr() + (last + 1) * x.element_size()


def footprint(x: torch.Tensor) -> NDArray[Any]:
    """An array at the tensor's addresses, which may be a GPU's. It must not be read."""
    size = x.element_size()
    interface = {
        "data": (x.data_ptr(), True),
        "shape": tuple(x.shape),
        "strides": tuple(stride * size for stride in x.stride()),
        "typestr": f"|V{size}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def share_memory(x: torch.Tensor, y: torch.Tensor) -> bool:
    """Exactly: two columns of one matrix do not."""
    return x.device == y.device and bool(np.shares_memory(footprint(x), footprint(y)))


def conflict(first: Slot, second: Slot, for_file: bool) -> bool:
    """A parameter is updated after all reads, so a copy of it reads what eager mode does."""
    written = [slot for slot in (first, second) if slot.is_written]
    return len(written) == 2 or any(for_file or slot.kind != "parameter" for slot in written)


def refuse_overlaps(slots: list[Slot], tensors: list[torch.Tensor], *, for_file: bool) -> None:
    """A file has a copy of each tensor, so there no write would show in another."""
    spans = sorted((*span_of(x), i) for i, x in enumerate(tensors) if x.numel() > 0)
    still_open: list[tuple[int, int]] = []
    for start, end, i in spans:
        x = tensors[i]
        repeats = any(n > 1 and step == 0 for n, step in zip(x.shape, x.stride(), strict=True))
        if slots[i].is_written and repeats:
            raise _C.Error(
                f"the step writes {slots[i].name}, whose elements share memory; clone() it first"
            )
        still_open = [(other_end, j) for other_end, j in still_open if other_end > start]
        for _, j in still_open:
            if conflict(slots[i], slots[j], for_file) and share_memory(x, tensors[j]):
                raise _C.Error(
                    f"{slots[j].name} and {slots[i].name} share memory, and the step writes it; "
                    "keep one tensor, and take the view of it in forward"
                )
        still_open.append((end, i))
