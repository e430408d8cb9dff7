"""Looking inside the objects that hold a call's tensors, and copying them with other tensors.

PyTorch's pytrees take an unregistered class for a leaf. Here an instance of any plain Python class
is the sum of its items and attributes, and is copied without running its code.
"""

import enum
import functools
import gc
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import SUPPORTED_NODES

from gradatim._torch.python_state.decoys import Decoy
from gradatim._torch.python_state.holders import Elements, Entries, Fields, Holder
from gradatim._torch.python_state.objects import fields_of, instance_dict
from gradatim._torch.python_state.values import IMMUTABLE, is_a

# The keys that lead from the root of a tree to one of its nodes.
Path = tuple[Any, ...]

SEQUENCES = (tuple, list, set, frozenset)
CONTAINERS = (*SEQUENCES, deque, dict, OrderedDict)
# An instance of a Python class is made by one of these.
BASES = (object, tuple, list, dict, OrderedDict, types.SimpleNamespace)
NEVER_COPIED = (torch.nn.Module, enum.Enum, Decoy)


class Attribute(NamedTuple):
    """A key that is no index, and no key of a dict."""

    name: str


@functools.lru_cache(1024)
def base_of(kind: type) -> Any:
    """The built-in class that makes the instances, or None if they cannot be copied."""
    if kind is object or issubclass(kind, NEVER_COPIED) or hasattr(kind, "__del__"):
        return None
    for base in kind.__mro__:
        if base in BASES:
            return base
        is_native = type(vars(base).get("__new__")) is types.BuiltinFunctionType
        is_empty = base.__basicsize__ == object.__basicsize__
        if is_native or not (is_empty or base.__dictoffset__ or "__slots__" in vars(base)):
            return None
    return None


@functools.lru_cache(1024)
def slots_of(kind: type) -> dict[str, Any]:
    return {name: slot for name, slot in fields_of(kind).items() if not name.startswith("__")}


def holders_of(node: Any) -> list[Holder]:
    """All that can change in a node: its items, and then its attributes."""
    holders: list[Holder] = []
    if is_a(node, dict):
        holders.append(Entries(node))
    elif is_a(node, (list, deque, set)):
        holders.append(Elements(node))
    return holders + attribute_holders_of(node)


def attribute_holders_of(node: Any) -> list[Holder]:
    kind: type = type(node)
    attributes, slots = instance_dict(node), slots_of(kind)
    # Some dicts are their own `__dict__`.
    holders: list[Holder] = (
        [] if attributes is None or attributes is node else [Entries(attributes)]
    )
    return [*holders, Fields(node, slots)] if slots else holders


def parts_of(node: Any) -> dict[Any, Any] | None:
    """By key, what the node holds. None for a leaf."""
    kind: type = type(node)
    if kind is dict:
        return node  # type: ignore[no-any-return]
    if kind in SEQUENCES:
        return dict(enumerate(node))
    if kind is types.MappingProxyType:
        return {Attribute("data"): gc.get_referents(node)[0]}
    if registered := SUPPORTED_NODES.get(kind):
        if registered.flatten_with_keys_fn:
            return dict(registered.flatten_with_keys_fn(node)[0])
        return dict(enumerate(registered.flatten_fn(node)[0]))
    base = base_of(kind)
    if base is None:
        return None
    parts = {}
    if base in SEQUENCES:
        names = map(Attribute, getattr(kind, "_fields", ()))
        parts = {next(names, i): part for i, part in enumerate(base.__iter__(node))}
    elif issubclass(base, dict):
        parts = dict(base.items(node))
    for holder in attribute_holders_of(node):
        parts |= {Attribute(name): part for name, part in holder.before.items()}
    return parts


def context_of(node: Any) -> Any:
    """What a registered class keeps beside its parts."""
    registered = None if type(node) in (dict, *SEQUENCES) else SUPPORTED_NODES.get(type(node))
    return registered and registered.flatten_fn(node)[1]


def with_parts(node: Any, parts: dict[Any, Any]) -> Any:
    """A copy of the node, whose parts have the same keys."""
    kind: type = type(node)
    if kind is dict:
        return parts
    if kind in SEQUENCES:
        return kind(parts.values())
    if kind is types.MappingProxyType:
        return kind(*parts.values())
    if registered := SUPPORTED_NODES.get(kind):
        return registered.unflatten_fn(list(parts.values()), context_of(node))
    base, entries = base_of(kind), list(parts.items())
    count = base.__len__(node) if hasattr(base, "__len__") else 0
    items, attributes = dict(entries[:count]), entries[count:]
    copy = tuple.__new__(kind, items.values()) if base is tuple else base.__new__(kind)
    if base is not tuple and items:
        holders_of(copy)[0].fill(items)
    if instance_dict(node) is node:
        object.__setattr__(copy, "__dict__", copy)
    for (name,), part in attributes:
        if slot := slots_of(kind).get(name):
            slot.__set__(copy, part)
        else:
            object.__getattribute__(copy, "__dict__")[name] = part
    return copy


def node_at(tree: Any, path: Path) -> Any:
    for key in path:
        tree = (parts_of(tree) or {})[key]
    return tree


def is_container(node: Any) -> bool:
    return type(node) in CONTAINERS


@dataclass
class Tree:
    """An object, as its tensors, its other *values*, and the *branches* that hold them."""

    tensors: dict[Path, torch.Tensor] = field(default_factory=dict)
    values: dict[Path, Any] = field(default_factory=dict)
    # Each with its keys, and after its parts.
    branches: dict[Path, tuple[Any, list[Any]]] = field(default_factory=dict)
    # By id, the values that were not searched, since they come twice or close a cycle.
    leaves: dict[int, Any] = field(default_factory=dict)

    @staticmethod
    def of(root: Any, is_branch: Callable[[Any], bool], leaves: Iterable[int] = ()) -> "Tree":
        """What holds a tensor is a branch in any case. The ids in `leaves` are those of values."""
        tree = Tree()
        tree._add(root, (), is_branch, dict.fromkeys(leaves))
        return tree

    def _add(
        self, node: Any, path: Path, is_branch: Callable[[Any], bool], leaves: dict[int, Any]
    ) -> None:
        if type(node) in IMMUTABLE:
            self.values[path] = node
            return
        if id(node) in leaves:
            self.values[path] = self.leaves[id(node)] = node
            return
        if is_a(node, torch.Tensor):
            self.tensors[path] = node
            return
        parts = parts_of(node)
        is_kept = parts is not None and is_branch(node)
        # A list of names may be long.
        if parts is None or (not is_kept and IMMUTABLE.issuperset(map(type, parts.values()))):
            self.values[path] = node
            return
        sizes = len(self.tensors), len(self.values), len(self.branches)
        # So a cycle ends in a value, and no value is searched twice.
        leaves[id(node)] = node
        for key, part in parts.items():
            self._add(part, (*path, key), is_branch, leaves)
        if is_kept or len(self.tensors) > sizes[0]:
            del leaves[id(node)]
            self.branches[path] = node, list(parts)
            return
        for found, size in zip((self.values, self.branches), sizes[1:], strict=True):
            while len(found) > size:
                found.popitem()
        self.values[path] = node

    def outline(self) -> list[Any]:
        """Equal for trees whose branches are alike."""
        return [
            (path, type(node), repr((keys, context_of(node))))
            for path, (node, keys) in self.branches.items()
        ]

    @property
    def root(self) -> Any:
        return self.branches[()][0] if self.branches else (self.tensors or self.values)[()]

    def with_leaves(self, tensors: Iterable[torch.Tensor], values: Mapping[Path, Any]) -> "Tree":
        """Copies the branches, around those tensors, and those values for some of its own."""
        tree = Tree(dict(zip(self.tensors, tensors, strict=True)), {**self.values, **values})
        nodes = tree.values | tree.tensors
        for path, (node, keys) in self.branches.items():
            nodes[path] = with_parts(node, {key: nodes[*path, key] for key in keys})
            tree.branches[path] = nodes[path], keys
        return tree

    def names(self, path: Path) -> list[str]:
        """The keys as text, less the attribute in which a mapping keeps its items."""
        return [
            key.name if type(key) is Attribute else str(key).strip("[].'")
            for i, key in enumerate(path)
            if not (key == Attribute("data") and is_a(self.branches[path[:i]][0], Mapping))
        ]


class Template:
    """What captured code has made, to be made again in each call with that call's tensors."""

    def __init__(self, tree: Tree, sources: Mapping[int, Path]) -> None:
        """`sources` says, by id, which of its values are parts of the arguments."""
        self._sources = {
            path: sources[id(value)] for path, value in tree.values.items() if id(value) in sources
        }
        # A fake tensor would keep its whole capture alive.
        self._tree = tree.with_leaves(
            [torch.empty(0)] * len(tree.tensors), dict.fromkeys(self._sources)
        )

    def fill(self, tensors: Iterable[torch.Tensor], argument_at: Callable[[Path], Any]) -> Any:
        values = {path: argument_at(source) for path, source in self._sources.items()}
        return self._tree.with_leaves(tensors, values).root
