"""For each kind of Python object: the state that it holds, and the objects that it leads to."""

import array
import contextlib
import contextvars
import ctypes
import functools
import gc
import io
import mmap
import queue
import random
import threading
import types
import weakref
from collections import OrderedDict, deque
from typing import Any, NamedTuple

import numpy as np
import torch

from gradatim._torch.python_state import holders
from gradatim._torch.python_state.holders import Holder
from gradatim._torch.python_state.values import is_a

# Comparing a larger array before each step would cost about as much as capturing again.
MAX_ARRAY_BYTES = 16 << 20
IMMUTABLE_TYPE, HEAP_TYPE = 1 << 8, 1 << 9
CACHED_FUNCTION = type(functools.cache(print))
ARRAYS = (np.ndarray, array.array, bytearray, memoryview, mmap.mmap, ctypes.Array)
# They cannot change, but what they hold can.
WRAPPERS: tuple[type, ...] = (
    *(tuple, frozenset, types.MappingProxyType, type({}.keys()), type({}.values())),
    *(type({}.items()), types.MethodType, functools.partial, property, staticmethod, classmethod),
)
HOLDERS: list[tuple[Any, type[Holder] | None]] = [
    (dict, holders.Entries),
    ((list, deque, set), holders.Elements),
    (types.CellType, holders.Variable),
    (contextvars.ContextVar, holders.ContextVariable),
    (CACHED_FUNCTION, holders.Cache),
    (queue.SimpleQueue, holders.Queue),
    (random.SystemRandom, None),
    (holders.RandomState.KINDS, holders.RandomState),
    (ARRAYS, holders.Buffer),
]


def is_mutable_class(kind: type) -> bool:
    # A capture itself changes that one, for as long as it lasts.
    is_patched = kind is torch.autograd.function.FunctionMeta
    return kind.__flags__ & (IMMUTABLE_TYPE | HEAP_TYPE) == HEAP_TYPE and not is_patched


@functools.lru_cache(1024)
def fields_of(kind: type) -> dict[str, Any]:
    """The descriptors of what each instance keeps in itself."""
    if kind is types.FunctionType:
        return {name: vars(kind)[name] for name in ("__code__", "__defaults__", "__kwdefaults__")}
    if not is_mutable_class(kind):
        return {}
    return {"__class__": vars(object)["__class__"]} | {
        name: descriptor
        for base in reversed(kind.__mro__)
        for name, descriptor in vars(base).items()
        if is_mutable_class(base)
        and (type(descriptor) is types.MemberDescriptorType or name == "__dict__")
        and type(descriptor) in (types.MemberDescriptorType, types.GetSetDescriptorType)
    }


def native_fields_of(kind: type) -> dict[str, Any]:
    """The descriptors of attributes that an extension computes, and that no holder covers."""
    if issubclass(kind, torch.Tensor):
        return {name: getattr(torch._C.TensorBase, name) for name in ("grad", "_version")}
    if issubclass(kind, (*ARRAYS, type, np.dtype)) or kind.__module__ == "builtins":
        return {}
    return {
        name: descriptor
        for base in reversed(kind.__mro__)
        for name, descriptor in vars(base).items()
        if holders.is_native(descriptor) and not name.startswith("__")
    }


def instance_dict(value: Any) -> dict[str, Any] | None:
    # A module has a dozen OrderedDicts for its hooks, and nobody gives one attributes.
    if type(value) is OrderedDict:
        return None
    if type(value).__dictoffset__ == 0 or is_a(value, (type, threading.local)):
        return None
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return attributes if is_a(attributes, dict) else None


class Traits(NamedTuple):
    """What all the instances of a class have in common."""

    contents: type[Holder] | None
    fields: dict[str, Any]
    native_fields: dict[str, Any]
    # Whether they surely have no parts, and no state that cannot be compared.
    is_simple: bool


@functools.lru_cache(1024)
def traits_of(kind: type) -> Traits:
    contents = next((holder for kinds, holder in HOLDERS if issubclass(kind, kinds)), None)
    is_simple = kind in (dict, OrderedDict, list, types.CellType, torch.nn.Parameter)
    return Traits(contents, fields_of(kind), native_fields_of(kind), is_simple)


def why_opaque(value: Any) -> str | None:
    """Says what the value is, if it has state that cannot be compared."""
    if is_a(value, ARRAYS):
        size = value.nbytes if is_a(value, np.ndarray) else memoryview(value).nbytes
        if size > MAX_ARRAY_BYTES:
            return f"an array of over {MAX_ARRAY_BYTES >> 20} MiB"
        return "an array of objects" if is_a(value, np.ndarray) and value.dtype.hasobject else None
    if is_a(value, torch.ScriptMethod):
        return "a TorchScript method"
    return "an iterator or a queue" if is_stream(value) else None


def is_iterator(value: Any) -> bool:
    is_native = type(getattr(type(value), "__next__", None)) is types.WrapperDescriptorType
    return is_native and not is_a(value, (io.IOBase, *weakref.ProxyTypes))


def is_stream(value: Any) -> bool:
    """Whether using it changes it in a way that cannot be seen. A file's methods can be."""
    return is_iterator(value) or is_a(value, (queue.SimpleQueue, random.SystemRandom))


def parts_of(value: Any) -> list[Any]:
    """What using the value may use too, and stays the same."""
    if is_a(value, types.FunctionType):
        return list(value.__closure__ or ())
    if is_a(value, (tuple, frozenset)):
        return list((tuple if is_a(value, tuple) else frozenset).__iter__(value))
    if is_a(value, weakref.ProxyTypes):
        with contextlib.suppress(ReferenceError):
            return [getattr(value.__init__, "__self__", None)]
        return []
    # What a generator gives is seen as it yields.
    if is_a(value, WRAPPERS) or (is_iterator(value) and not is_a(value, types.GeneratorType)):
        return gc.get_referents(value)
    if is_a(value, (types.BuiltinMethodType, types.MethodWrapperType)):
        return [] if is_a(value.__self__, types.ModuleType) else [value.__self__]
    if is_a(value, weakref.ref):
        return [weakref.ref.__call__(value)]
    if is_a(value, np.random.Generator):
        return [value.bit_generator]
    if is_a(value, type):
        return list(value.__bases__)
    # NumPy's `seed` is a plain function, which leads to no generator.
    if value is np.random or value is np.random.seed:
        return [np.random.mtrand._rand]
    return []
