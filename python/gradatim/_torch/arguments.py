"""The arguments of captured code, of which it gets copies, and what it does to those."""

import dataclasses
import types
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch

from gradatim._torch.python_state.decoys import (
    Decoy,
    ValuesRead,
    can_be_hidden,
    decoys_for,
)
from gradatim._torch.python_state.holders import Holder
from gradatim._torch.python_state.state import changes_in
from gradatim._torch.python_state.values import IMMUTABLE, held_in, is_a, is_same
from gradatim._torch.trees import Path, Template, Tree, holders_of, is_container, node_at
from gradatim._torch.types import SETTINGS, Unsupported, signature_of

Result = TypeVar("Result")

MAX_MODES = 64


def notes_on(x: torch.Tensor) -> dict[str, Any]:
    """The plain attributes that the caller has given a tensor."""
    return {name: value for name, value in vars(x).items() if isinstance(value, SETTINGS)}


def is_record(node: Any) -> bool:
    """Whether it is only what it holds, so that an equal one serves as well."""
    kinds = (tuple, Mapping, types.SimpleNamespace)
    return is_container(node) or is_a(node, kinds) or dataclasses.is_dataclass(type(node))


def are_alike(a: Any, b: Any) -> bool:
    """Whether a capture with one of the values serves a call with the other."""
    if is_a(a, Decoy) or is_a(b, Decoy):
        return bool(a.__class__ is b.__class__)
    if is_same(a, b):
        return True
    if type(a) is not type(b) or type(a) in IMMUTABLE:
        return False
    if type(a) is np.ndarray:
        is_like = (a.dtype, a.shape, a.strides) == (b.dtype, b.shape, b.strides)
        return is_like and a.tobytes() == b.tobytes()
    one, other = Tree.of(a, is_record), Tree.of(b, is_record)
    pairs = zip(one.values.values(), other.values.values(), strict=True)
    return (
        bool(one.branches)
        and not (one.tensors or other.tensors)
        and one.outline() == other.outline()
        and all(is_same(x, y) or (type(x) is np.ndarray and are_alike(x, y)) for x, y in pairs)
    )


@dataclasses.dataclass(eq=False)
class Signature:
    """Equal for arguments that are captured alike. A decoy equals any value of its class."""

    outline: Any
    values: list[Any]

    def __eq__(self, other: Any) -> bool:
        return self.outline == other.outline and all(map(are_alike, self.values, other.values))

    __hash__ = None  # type: ignore[assignment]


class Arguments:
    """Those of one call. A part that holds no tensor and is no plain dict is one value."""

    def __init__(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        hidden: Container[Path] = (),
        leaves: Iterable[int] = (),
    ) -> None:
        """A capture gets decoys for the `hidden` values. A copy has its original's `leaves`."""
        self.args, self.kwargs, self.hidden, self._leaves = args, kwargs, hidden, leaves
        root = [args, kwargs]
        self.tree = Tree.of(
            root, lambda node: type(node) is dict or node is args or node is root, leaves
        )
        self.tensors = list(self.tree.tensors.values())

    def signature(self) -> Signature:
        tensors = [(signature_of(x), notes_on(x)) for x in self.tensors]
        outline = self.tree.outline(), list(self.tree.tensors), tensors
        return Signature(outline, list(self.tree.values.values()))

    def lasting_signature(self) -> Signature:
        """For a capture to keep, whatever the caller then does to its lists."""
        return self.copy(self.tensors).signature()

    def copy(self, tensors: Iterable[torch.Tensor]) -> "Arguments":
        """With those tensors, with its own containers, and with decoys for the hidden values."""
        values, hidden = self.tree.values, self.hidden
        decoys = decoys_for({path: values[path] for path in values if path in hidden})
        copies = {
            path: Tree.of(value, is_container, self.tree.leaves).with_leaves([], {}).root
            for path, value in values.items()
            if is_container(value) and path not in hidden
        }
        args, kwargs = self.tree.with_leaves(tensors, copies | decoys).root
        return Arguments(args, kwargs, leaves=self.tree.leaves)

    def on_devices(self, devices: Iterable[Any]) -> "Arguments":
        """Of the same signature, with tensors that are empty."""
        return Arguments(self.args, self.kwargs, leaves=self._leaves).copy(
            torch.empty_strided(
                x.shape, x.stride(), dtype=x.dtype, device=device, requires_grad=x.requires_grad
            )
            for x, device in zip(self.tensors, devices, strict=False)
        )

    def node_at(self, path: Path) -> Any:
        return node_at(self.tree.root, path)

    def value_at(self, path: Path) -> Any:
        """As it was when the call began."""
        return self.tree.values[path]

    def names(self, path: Path) -> list[str]:
        """A position or a keyword, and then the keys inside that argument."""
        return self.tree.names(path)[1:]


def refuse_lost_inputs(arguments: Arguments) -> None:
    """A file would hold these as constants, where the caller surely means inputs."""
    for path, value in arguments.tree.values.items():
        if list(held_in([value], (np.ndarray, torch.Tensor))):
            raise Unsupported(
                f"the argument {'.'.join(arguments.names(path))} is a {type(value).__name__}, "
                "whose data cannot be an input of a file; pass tensors, in containers or plain "
                "objects"
            )


class ChangingValues:
    """Hides from a capture the values that have changed before, unless the code reads them."""

    def __init__(self) -> None:
        self._latest: dict[Path, Any] = {}
        self._changing: set[Path] = set()
        # For each mode of the step's Python state, the values that it is known to read.
        self._read: dict[object, set[Path]] = {}

    def capture(
        self, mode: object, arguments: Arguments, attempt: Callable[[Arguments], Result]
    ) -> Result:
        """Calls `attempt` with such arguments, and again each time that the code needs more."""
        latest, self._latest = self._latest, arguments.copy(arguments.tensors).tree.values
        self._changing |= {
            path
            for path, value in self._latest.items()
            if path in latest and not are_alike(latest[path], value)
        }
        self._changing &= self._latest.keys()
        # Only code that has settled in this mode is safe to break off, and to run again.
        read = set(self._read.get(mode, ()))
        hidden = {
            path
            for path in self._changing
            if mode in self._read and can_be_hidden(self._latest[path])
        }
        while True:
            try:
                result = attempt(Arguments(arguments.args, arguments.kwargs, hidden - read))
                break
            except ValuesRead as error:
                read |= error.keys
        self._read[mode] = read
        if len(self._read) > MAX_MODES:
            del self._read[next(iter(self._read))]
        return result


@dataclasses.dataclass
class Writes:
    """What the code did to its copies of the arguments."""

    # A branch, and a position among its holders.
    targets: list[tuple[Path, int]]
    # The list of their new contents.
    contents: Template

    def repeat(self, tensors: list[torch.Tensor], arguments: Arguments) -> None:
        """Makes them in the caller's own objects, with those tensors."""
        holders = [holders_of(arguments.node_at(path))[i] for path, i in self.targets]
        filled = self.contents.fill(tensors, arguments.node_at)
        for holder, contents in zip(holders, filled, strict=True):
            holder.fill(contents)


class ArgumentCopies:
    """What the code gets."""

    def __init__(self, arguments: Arguments, fakes: list[torch.Tensor]) -> None:
        self.arguments = arguments.copy(fakes)
        tree = self._tree = self._search()
        nodes = (
            {path: node for path, (node, _) in tree.branches.items()} | tree.values | tree.tensors
        )
        # By id.
        self.paths = {id(node): path for path, node in nodes.items()}
        self._holders: dict[tuple[Path, int], Holder] = {}
        for path, (node, _) in tree.branches.items():
            for i, holder in enumerate(holders_of(node)):
                holder.is_whole = True
                self._holders[path, i] = holder

    def _search(self) -> Tree:
        """Here each container is a branch."""
        return Tree.of(self.arguments.tree.root, is_container, self.arguments.tree.leaves)

    def decoys(self) -> list[Decoy]:
        return [value for value in self._tree.values.values() if is_a(value, Decoy)]

    def shared_values(self) -> dict[str, Any]:
        """By name, the caller's own objects, which the code may read and write as any state."""
        return {
            "the argument " + ".".join(self._tree.names(path)[1:]): value
            for path, value in self._tree.values.items()
            if type(value) not in IMMUTABLE and not is_a(value, Decoy)
        }

    def value_paths(self) -> dict[int, Path]:
        return {id(value): path for path, value in self.arguments.tree.values.items()}

    def take_writes(self, is_new: Callable[[Any], bool]) -> tuple[Writes | None, Tree]:
        """Also gives the new contents, whose leaves are the code's own."""
        tree = self._tree
        changed = {key: holder for key, holder in self._holders.items() if any(changes_in(holder))}
        contents = Tree.of([holder.read() for holder in changed.values()], is_new, self.paths)
        writes = Writes(list(changed), Template(contents, self.paths)) if changed else None
        for holder in changed.values():
            holder.restore()
        now = self._search()
        if not is_same(*((*one.tensors.values(), *one.values.values()) for one in (tree, now))):
            raise Unsupported(
                "the code changes the inside of an argument whose class is registered as a pytree; "
                "pass a dict, or return the value"
            )
        return writes, contents
