"""What `.item()` gives in a capture: a Python number that stays in the graph for as long as it can.

Arithmetic on it is recorded. Any other use reads its value, and so becomes a decision.
"""

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._pytree import SequenceKey, register_pytree_node

from gradatim import _C
from gradatim._torch.real_arithmetic import REAL_OPERATORS, record_real
from gradatim._torch.source_locations import calling_frame

Plain = bool | int | float
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
DIVISIONS = ("truediv", "floordiv", "mod")
ARITHMETIC = ("add", "sub", "mul", "pow", *DIVISIONS)
CHECKS = frozenset(name for name in vars(torch) if name.startswith("_check"))


class Extent(int, torch.SymInt):
    """What a lazy integer passes for. PyTorch's parser takes a SymInt in `view(n, -1)`."""


class Number:
    __slots__ = ("tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        # A scalar of f64, i64 or bool. If the code keeps the number, it becomes real after the run.
        self.tensor = tensor

    @property
    def kind(self) -> type:
        dtype = self.tensor.dtype
        return float if dtype.is_floating_point else bool if dtype is torch.bool else int

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`. `torch._check` takes a SymBool, and asks its node to expect true."""
        disguises: dict[type, type] = {bool: torch.SymBool, int: Extent} if is_lazy(self) else {}
        return disguises.get(self.kind, self.kind)

    @property
    def node(self) -> SimpleNamespace:
        return SimpleNamespace(expect_true=lambda *_, **__: self)

    def plain(self) -> Plain:
        value: Plain = torch.ops.aten._local_scalar_dense(self.tensor)
        return value

    def __getattr__(self, name: str) -> Any:
        # With this the parser takes it for any one argument, even for a whole shape.
        if name == "__torch_function__" and self.__class__ is not Extent:
            return call_with_plain_numbers
        # Libraries look for marks on their arguments, which must not count as reading the value.
        getattr(self.kind, name)
        return getattr(self.plain(), name)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __neg__(self) -> Any:
        return calculate("mul", self, -1)

    def __abs__(self) -> Any:
        is_recorded = is_lazy(self) and self.kind is not bool
        return number_of(self.tensor.abs()) if is_recorded else abs(self.plain())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.plain(), dtype)

    def __reduce_ex__(self, _: Any) -> Any:
        return self.kind, (self.plain(),)


def is_number(x: Any) -> bool:
    return type(x) is Number


def is_lazy(x: Any) -> bool:
    return is_number(x) and isinstance(x.tensor, FakeTensor)


def number_of(x: torch.Tensor) -> Any:
    """`x.item()`."""
    scalar = x.detach().reshape(())
    if x.dtype is not torch.bool:
        return Number(scalar.to(torch.float64 if x.is_floating_point() else torch.int64, copy=True))
    # No object can stand for True under `is`, so only code that calls `torch._check` gets one.
    is_checked = not CHECKS.isdisjoint(calling_frame().f_code.co_names)
    return Number(scalar.clone()) if is_checked else bool(scalar)


def fail_unless(condition: torch.Tensor, message: str) -> None:
    torch.ops.aten._assert_async.msg(condition, message)


def calculate(name: str, a: Any, b: Any) -> Any:
    """Python's binary operator of that name, where one operand is a `Number`."""
    function = getattr(operator, name)
    if any(isinstance(x, torch.Tensor) for x in (a, b)):
        return NotImplemented
    is_real = name == "truediv" or any(isinstance(x, float) for x in (a, b))
    if not (
        all(
            is_lazy(x) or type(x) in (bool, float) or (type(x) is int and abs(x) < 2**53)
            for x in (a, b)
        )
        and (is_real or name != "pow")
    ):
        return function(*with_plain_numbers((a, b)))
    if is_real and name in REAL_OPERATORS:
        operands = (x.tensor if is_number(x) else x for x in (a, b))
        return Number(_C.call_unobserved(record_real, name, *operands))
    dtype = torch.float64 if is_real else torch.int64
    x, y = (
        one.tensor.to(dtype) if is_number(one) else torch.full((), one, dtype=dtype, device="cpu")
        for one in (a, b)
    )
    if name in DIVISIONS and (is_number(b) or b == 0):
        fail_unless(y != 0, "a Python number is divided by zero")
    if name == "mul" and not is_real:
        fail_unless((x.double() * y).abs() < 2.0**63, "a product of integers exceeds 64 bits")
    return number_of(function(x, y))


def add_operators(name: str) -> None:
    setattr(Number, f"__{name}__", lambda self, other: calculate(name, self, other))
    if name in ARITHMETIC:
        setattr(Number, f"__r{name}__", lambda self, other: calculate(name, other, self))


def add_reader(name: str, function: Callable[..., Any]) -> None:
    setattr(Number, f"__{name}__", lambda self, *rest: function(self.plain(), *rest))


def reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: function(b, a)


reader: Callable[..., Any]
for operation in (*COMPARISONS, *ARITHMETIC):
    add_operators(operation)
for reader in (float, int, hash, repr, str, format, round, divmod, math.floor, math.ceil):
    add_reader(reader.__name__, reader)
for reader in (math.trunc, operator.index, operator.pos, operator.invert):
    add_reader(reader.__name__, reader)
for reader in (operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift, divmod):
    add_reader(reader.__name__.rstrip("_"), reader)
    add_reader("r" + reader.__name__.rstrip("_"), reflected(reader))


def rebuild(tensors: Any, _: None) -> Any:
    """Given the tensor that a run has computed, it is a plain number again."""
    (x,) = tensors
    is_computed = isinstance(x, torch.Tensor) and not isinstance(x, FakeTensor) and x.dim() == 0
    return x.item() if is_computed else Number(x)


register_pytree_node(
    Number,
    lambda number: ([number.tensor], None),
    rebuild,
    serialized_type_name="gradatim.Number",
    flatten_with_keys_fn=lambda number: ([(SequenceKey(0), number.tensor)], None),
)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Over the arguments of a PyTorch function. Unlike in a pytree, a `Number` is a leaf."""
    kind = type(value)
    if kind is slice:
        return slice(*map_leaves(function, (value.start, value.stop, value.step)))
    if kind is dict:
        return {key: map_leaves(function, part) for key, part in value.items()}
    if not issubclass(kind, list | tuple):
        return function(value)
    parts = [map_leaves(function, part) for part in value]
    if all(map(operator.is_, parts, value)):
        return value
    return parts if issubclass(kind, list) else tuple(parts)


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    return leaves


def map_numbers(function: Callable[[Number], Any], value: Any) -> Any:
    return map_leaves(lambda x: function(x) if is_number(x) else x, value)


def numbers_in(value: Any) -> list[Number]:
    return list(filter(is_number, leaves_of(value)))


def with_plain_numbers(value: Any) -> Any:
    return map_numbers(Number.plain, value)


def call_with_plain_numbers(function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
    args, kwargs = with_plain_numbers((args, kwargs or {}))
    return function(*args, **kwargs)


def settle(value: Any, old: set[int]) -> Any:
    """After a run, puts plain numbers in what the code has made. The `old` ids are passed over."""
    if is_number(value):
        return value.plain()
    if id(value) in old:
        return value
    old.add(id(value))
    if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_make")):
        parts = [settle(part, old) for part in value]
        is_changed = any(map(operator.is_not, parts, value))
        return getattr(value, "_make", tuple)(parts) if is_changed else value
    if isinstance(value, dict | list):
        for key, part in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if (plain := settle(part, old)) is not part:
                value[key] = plain
    return value
