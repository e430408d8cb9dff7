"""Complex tensors in the middle of a step, each as its real part and its imaginary part.

That is enough for rotary embeddings. No complex tensor enters or leaves a program, so under Dynamo,
where any value may have to, PyTorch runs these ops.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_map_only

from gradatim._torch.memory import Memory
from gradatim._torch.speculation import on_real_tensors
from gradatim._torch.types import Unsupported


class Parts(NamedTuple):
    real: Any
    imag: Any


def product(a: Any, b: Any) -> Parts:
    if not isinstance(a, Parts):
        return product(b, a)
    if not isinstance(b, Parts):
        return Parts(a.real * b, a.imag * b)
    return Parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def polar(radius: Tensor, angle: Tensor) -> Parts:
    return Parts(radius * angle.cos(), radius * angle.sin())


def from_last_axis(x: Tensor) -> Parts:
    if x.shape[-1:] != (2,):
        raise RuntimeError("Tensor must have a last dimension of size 2")
    return Parts(*x.unbind(-1))


def converted(x: Parts, *, dtype: torch.dtype | None = None, **options: Any) -> Parts:
    if dtype and not dtype.is_complex:
        raise Unsupported("a conversion that drops an imaginary part; use .real")
    return Parts(
        *(torch.ops.aten._to_copy(part, dtype=dtype and dtype.to_real(), **options) for part in x)
    )


MAKERS: dict[str, Callable[..., Parts]] = {
    "polar": polar,
    "complex": lambda real, imag: Parts(*(x.clone() for x in torch.broadcast_tensors(real, imag))),
    "view_as_complex": from_last_axis,
}
FORMULAS: dict[str, Callable[..., Any]] = {
    **MAKERS,
    "mul": product,
    "exp": lambda x: polar(x.real.exp(), x.imag),
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "_conj": lambda x: Parts(x.real, -x.imag),
    "_to_copy": converted,
}
# These act on each part alone.
MOVES = [
    "alias",
    "cat",
    "clone",
    "detach",
    "expand",
    "index",
    "index_select",
    "permute",
    "select",
    "slice",
    "squeeze",
    "stack",
    "t",
    "transpose",
    "unsqueeze",
    "view",
    "_reshape_alias",
    "_unsafe_view",
]


def is_complex(x: Any) -> bool:
    if isinstance(x, list):
        return any(map(is_complex, x))
    return x.dtype.is_complex if isinstance(x, Tensor) else isinstance(x, complex)


class ComplexParts:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        # The complex tensors from before the step, by their ids. A fake one holds its own parts.
        self._tables: dict[int, tuple[Tensor, Parts]] = {}

    def record(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        name = op.overloadpacket.__name__
        if op._schema.is_mutable or op is torch.ops.aten.view.dtype:
            raise Unsupported(f"a rule for {op} on complex numbers")
        if name == "view_as_real":
            # A write to it would not reach the complex tensor.
            pairs = torch.stack(self._split(args[0]), -1)
            return self._memory.fresh(self._memory.read(pairs), writable=False)
        if name in FORMULAS:
            operands = (self._split(x) if is_complex(x) else x for x in args)
            result = FORMULAS[name](*operands, **kwargs)
            return self._join(result) if isinstance(result, Parts) else result
        if name in MOVES:
            sides = (
                tree_map_only(Tensor, lambda x, i=i: self._split(x)[i], args[0]) for i in (0, 1)
            )
            return self._join(Parts(*(op(side, *args[1:], **kwargs) for side in sides)))
        if op._can_decompose():
            return op.decompose(*args, **kwargs)
        raise Unsupported(f"a rule for {op} on complex numbers")

    def _split(self, x: Tensor | complex) -> Parts:
        if isinstance(x, complex):
            return Parts(x.real, x.imag)
        if parts := getattr(x, "complex_parts", None):
            return Parts(*parts)
        if id(x) not in self._tables:
            if (
                isinstance(x, FakeTensor)
                or not x.dtype.is_complex
                or x.requires_grad
                or x.is_conj()
            ):
                raise Unsupported("a way to use this tensor as a complex one")
            with on_real_tensors():
                pairs = torch.view_as_real(x)
            self._tables[id(x)] = x, from_last_axis(pairs)
        return self._tables[id(x)][1]

    def _join(self, parts: Parts) -> Tensor:
        like = parts.real
        if like.dtype not in (torch.float32, torch.float64):
            raise Unsupported(f"complex numbers made of {like.dtype}")
        with no_dispatch():
            dtype = like.dtype.to_complex()
            meta = torch.empty_strided(like.shape, like.stride(), dtype=dtype, device="meta")
            fake = FakeTensor(self._memory.fake_mode, meta, like.fake_device)
        fake.complex_parts = parts
        return fake
