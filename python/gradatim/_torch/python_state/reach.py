"""Following names from object to object, and noting the state on the way."""

import math
import threading
import types
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._ops import OpOverloadPacket, _OpNamespace
from torch._subclasses.fake_tensor import FakeTensor

from gradatim._torch.python_state import holders, objects
from gradatim._torch.python_state.holders import Entries, Holder
from gradatim._torch.python_state.values import IMMUTABLE, Missing, is_a

Names = frozenset[str]

# Where a Module keeps the attributes that its `__getattr__` finds.
REGISTRIES = ("_parameters", "_buffers", "_modules")
# They change only along with the hooks that they are for.
HOOK_OPTIONS = {
    "_forward_hooks_always_called",
    "_forward_hooks_with_kwargs",
    "_forward_pre_hooks_with_kwargs",
}
IMPLICIT_FIELDS = {"__class__", "__dict__"}
METHODS = (types.MethodType, types.BuiltinMethodType)
SHARED = (type, types.ModuleType, types.FunctionType)
# `torch.ops` fills itself on first use. The dispatcher borrows its entries, so none may be undone.
OPERATOR_TABLES = (type(torch.ops), _OpNamespace, OpOverloadPacket)
NOT_FOLLOWED = IMMUTABLE | {FakeTensor, types.CodeType, *OPERATOR_TABLES}
KEYS = IMMUTABLE - {slice}
# A container this long is walked once for each set of names, and not once for each call.
LONG = 100


class Node:
    """An object that the code can reach."""

    def __init__(self, value: Any) -> None:
        self.value = value
        kind: type = type(value)
        contents, fields, self.native_fields, is_simple = objects.traits_of(kind)
        self.dict = objects.instance_dict(value) if kind.__dictoffset__ else None
        self.parts = [] if is_simple else objects.parts_of(value)
        self.opaque = None if is_simple else objects.why_opaque(value)
        is_hidden = self.opaque and not objects.is_stream(value)
        self.contents = contents(value) if contents and not is_hidden else None
        self.attributes: Holder | None = None
        if issubclass(kind, type):
            self.attributes = holders.ClassAttributes(value)
        elif issubclass(kind, threading.local):
            self.attributes = holders.ThreadLocal(value)
        elif fields:
            self.attributes = holders.Fields(value, fields)
        self.native: dict[str, Holder] = {}
        # Whether the code may have used all of it, and not only some attributes or items.
        self.is_used = False
        self.names: set[str] = set()
        # The holder of `dict`.
        self.entries: Entries | None = None
        # The sets of names that it has been walked with, each with the count of stores by then.
        self.walked: dict[Names, float] = {}


@dataclass
class Reached:
    """What existed before the code ran, and was used."""

    objects: list[Any] = field(default_factory=list)
    holders: list[Holder] = field(default_factory=list)
    tensors: list[torch.Tensor] = field(default_factory=list)
    # Descriptions of the objects whose state cannot be compared.
    opaque: list[str] = field(default_factory=list)
    has_stream: bool = False
    # The generators that the code could only draw from.
    drawn_only: set[Holder] = field(default_factory=set)
    # By id, how many of the others hold each object.
    references: Counter[int] = field(default_factory=Counter)
    # The ids of the containers, old or new, whose methods the code called.
    called: set[int] = field(default_factory=set)


def is_followed(value: Any) -> bool:
    kind = type(value)
    if kind in NOT_FOLLOWED or value is Missing:
        return False
    return not issubclass(kind, type) or objects.is_mutable_class(value)


class Reach:
    def __init__(self) -> None:
        # By id. Each node keeps its object alive, so that no id is used twice.
        self._nodes: dict[int, Node] = {}
        # By the classes that an attribute may come from, the holders of those that can change.
        self._class_holders: dict[tuple[type, ...], list[Holder]] = {}
        # Modules and classes outlast a call, so they count however the code came by them.
        self._lasting: dict[int, tuple[str, Any]] = {}
        # The ids of the code objects that ran.
        self.ran: set[int] = set()
        # Those of the containers whose methods were called.
        self.called: set[int] = set()
        # Whether a number has chosen what was followed.
        self.depends_on_numbers = False
        self.stores = 0

    def node(self, value: Any) -> Node:
        """The first call takes the object's snapshot."""
        key = id(value)
        return self._nodes.get(key) or self._add_node(key, value)

    def _add_node(self, key: int, value: Any) -> Node:
        node, kind = Node(value), type(value)
        self._nodes[key] = node
        if kind is types.FunctionType:
            # Few functions have attributes that the code names.
            self._add_function(node)
        elif node.dict is not None:
            self._attribute_entries(node)
            if issubclass(kind, torch.nn.Module):
                self._add_module(node.dict)
            elif issubclass(kind, types.ModuleType) and node.dict:
                self._lasting[key] = node.dict.get("__name__", ""), value
        elif issubclass(kind, type):
            self._lasting[key] = value.__qualname__, value
            # Python calls these methods, though no code names them.
            for name, method in list(vars(value).items()):
                if type(method) is types.FunctionType and name.startswith("__"):
                    self.attribute(value, name)
                    self.node(method)
        return node

    def _attribute_entries(self, node: Node) -> Entries:
        assert node.dict is not None
        node.entries = self._entries(node.dict)
        node.entries.holds_attributes = True
        return node.entries

    def _add_module(self, attributes: dict[str, Any]) -> None:
        for name in REGISTRIES:
            if is_a(attributes.get(name), dict):
                entries = self._entries(attributes[name])
                entries.holds_attributes, entries.holds_buffers = True, name == "_buffers"

    def _add_function(self, node: Node) -> None:
        assert node.attributes
        self.use(node.attributes.before.values())
        for cell in node.parts:
            held = self.node(cell).contents
            assert held
            # The function may be a wrapper that is not observed, around one that is.
            if callable(held.get(None)):
                self.use([cell])

    def _entries(self, mapping: dict[Any, Any]) -> Entries:
        entries = self.node(mapping).contents
        assert isinstance(entries, Entries)
        return entries

    def add_root(self, name: str, value: Any) -> None:
        self._lasting[id(value)] = name, value
        self.use([value])

    def variable(self, scope: dict[str, Any], name: str) -> Any:
        """A global of the module with that dict."""
        entries = self._entries(scope)
        entries.holds_attributes = True
        self._lasting[id(scope)] = "", scope
        return entries.use(name)

    def item(self, value: Any, key: Any, *, is_variable: bool = False) -> Any:
        """`value[key]`, or Missing if finding that may run code."""
        kind = type(value)
        is_dict = (
            is_a(value, dict) and kind.__getitem__ is dict.__getitem__ and kind.get is dict.get
        )
        if not is_dict or hasattr(kind, "__missing__") or type(key) not in KEYS:
            return Missing
        self.depends_on_numbers |= is_variable and type(key) not in (str, type(None))
        found = self._entries(value).use(key)
        return None if found is Missing else found

    def attribute(self, value: Any, name: str) -> list[Any]:
        """All that `value.name` may come from. The last is it, unless that is a descriptor."""
        if not is_followed(value):
            return []
        node = self.node(value)
        node.names.add(name)
        classes = type(value).__mro__
        if issubclass(type(value), type):
            classes = value.__mro__[1:] + classes
        found = [holder.use(name) for holder in self._holders_of(classes)]
        found += self._own(node, name)
        return [one for one in found if one is not Missing]

    def _holders_of(self, classes: tuple[type, ...]) -> list[Holder]:
        found = self._class_holders.get(classes)
        if found is None:
            nodes = map(self.node, filter(objects.is_mutable_class, reversed(classes)))
            found = self._class_holders[classes] = [x.attributes for x in nodes if x.attributes]
        return found

    def _own(self, node: Node, name: str) -> list[Any]:
        found = []
        if descriptor := node.native_fields.get(name):
            if name not in node.native:
                node.native[name] = holders.NativeField(node.value, {name: descriptor})
            node.native[name].use(name)
        if node.attributes and name != "__dict__":
            found.append(node.attributes.use(name))
        if node.dict is None:
            return found
        attributes = node.entries or self._attribute_entries(node)
        if name == "__dict__":
            return [*found, node.dict]
        if name in HOOK_OPTIONS:
            return found
        if name not in node.dict and issubclass(type(node.value), torch.nn.Module):
            for registry in map(attributes.use, REGISTRIES):
                if issubclass(type(registry), dict):
                    found.append(self._entries(registry).use(name))
        return [*found, attributes.use(name)]

    def use(
        self, values: Iterable[Any], names: Names = frozenset(), *, opens: bool = False
    ) -> None:
        """The code may do anything with the values, but takes only attributes with those names.

        With `opens` it may take any attribute of the values, or of their elements.
        """
        plain, to_open = ([], list(values)) if opens else (list(values), [])
        opened: set[Node] = set()
        while plain or to_open:
            opens = bool(to_open)
            value = (to_open or plain).pop()
            kind = type(value)
            if kind is FakeTensor:
                value, kind, opens = torch.Tensor, type(torch.Tensor), False
            elif kind in NOT_FOLLOWED or not is_followed(value):
                continue
            node, is_shared = self.node(value), issubclass(kind, SHARED)
            if opens and is_shared:
                opens = False
                plain += () if kind is types.FunctionType else self._open(value)
            if opens and node not in opened:
                opened.add(node)
            elif node.walked.get(names, -1) >= self.stores:
                continue
            node.is_used = True
            inside = self._inside(node)
            node.walked[names] = math.inf if is_shared or len(inside) > LONG else self.stores
            # As in `partial(getattr, options)`.
            opens_parts = opens or (node.parts and any(part is getattr for part in node.parts))
            (to_open if opens_parts else plain).extend(inside)
            plain += self._named(node, names, opens)

    def use_length(self, value: Any) -> None:
        """The code appends to it. A log may be long, so its elements are not followed."""
        contents = self.node(value).contents
        assert contents
        contents.is_whole = True

    def note_store(self) -> None:
        """Objects may now lead to others than before."""
        self.stores += 1

    def _inside(self, node: Node) -> list[Any]:
        kind = type(node.value)
        if kind is types.FunctionType:
            # Its own code says what it does with its variables, if it runs.
            return []
        if issubclass(kind, METHODS):
            for owner in node.parts:
                self.attribute(owner, getattr(node.value, "__name__", ""))
        return [*node.parts, *(node.contents.use_all() if node.contents else ())]

    def _named(self, node: Node, names: Names, opens: bool) -> list[Any]:
        node.names |= names
        found: list[Any] = [type(node.value)]
        if node.dict is not None or node.attributes or node.native_fields:
            for name in names:
                found += self._own(node, name)
        if opens:
            found += [node.dict, *(node.attributes.use_all() if node.attributes else ())]
            for kind in filter(objects.is_mutable_class, type(node.value).__mro__):
                found += self._open(kind)
        return found

    def _open(self, value: Any) -> list[Any]:
        """Uses all the attributes of a class or a module, and gives the plain values among them."""
        node = self.node(value)
        holder = node.attributes if is_a(value, type) else self._entries(node.dict or {})
        assert holder
        if holder.is_whole:
            return []
        return [part for part in holder.use_all() if not is_a(part, SHARED)]

    def finish(self, roots: list[tuple[str, Any]]) -> Reached:
        """Leaves out what the code made for itself, which the roots did not lead to.

        Nothing can be followed afterwards.
        """
        self._use_variables()
        reached = Reached(called=self.called)
        for start in (roots, self._lasting.values()):
            pending = deque(start)
            while pending:
                name, value = pending.popleft()
                if node := self._nodes.get(id(value)):
                    reached.references[id(value)] += 1
                    if reached.references[id(value)] == 1:
                        reached.objects.append(value)
                        pending += self._add(node, name, reached)
        # Left to grow old, they would soon set off a collection of the whole heap.
        self._nodes.clear()
        return reached

    def _add(self, node: Node, name: str, reached: Reached) -> Iterator[tuple[str, Any]]:
        """Yields what the node leads to."""
        value = node.value
        if is_a(value, torch.Tensor):
            reached.tensors.append(value)
        if node.opaque and node.is_used:
            reached.opaque.append(f"{name}, {node.opaque}")
            reached.has_stream |= objects.is_stream(value)
        if isinstance(node.contents, holders.RandomState) and node.names.isdisjoint(
            node.contents.PEEKS
        ):
            reached.drawn_only.add(node.contents)

        if is_a(value, types.FunctionType):
            yield from zip(value.__code__.co_freevars, node.parts, strict=True)
        else:
            yield from ((name, part) for part in node.parts)
        yield name, node.dict
        if isinstance(node.attributes, holders.Fields):
            node.attributes.used.update(node.attributes.descriptors.keys() & IMPLICIT_FIELDS)
        for holder in filter(None, (node.contents, node.attributes, *node.native.values())):
            if holder.used or holder.is_whole:
                holder.name = name
                reached.holders.append(holder)
                for key, part in holder.used_items():
                    yield (
                        name if type(key) is str and key in REGISTRIES else holder.describe(key),
                        part,
                    )
                    yield name, key

    def _use_variables(self) -> None:
        """Those of the functions that ran. One that did not may share them."""
        for node in self._nodes.values():
            code = is_a(node.value, types.FunctionType) and node.value.__code__
            if code and id(code) in self.ran:
                cells = (self._nodes[id(cell)].contents for cell in node.parts)
                for holder in filter(None, (node.attributes, *cells)):
                    holder.is_whole = True
