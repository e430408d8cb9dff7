"""The arguments of captured code, of which it gets copies, and what it does to those."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_map_only

from gradatim._torch.python_state.holders import Contents, Elements, Entries
from gradatim._torch.python_state.state import changes_in
from gradatim._torch.python_state.values import is_same
from gradatim._torch.regions import with_tensors
from gradatim._torch.types import SETTINGS, Unsupported, signature_of


def notes_on(x: torch.Tensor) -> dict[str, Any]:
    """The plain attributes that the caller has given a tensor."""
    return {name: value for name, value in vars(x).items() if isinstance(value, SETTINGS)}


def signature_of_arguments(arguments: Any) -> Any:
    leaves, structure = tree_flatten(arguments)
    notes = [notes_on(x) for x in leaves if isinstance(x, torch.Tensor)]
    return str(structure), notes, *map(signature_of, leaves)


def containers_in(tree: Any) -> Iterator[Entries | Elements]:
    if isinstance(tree, dict | list | deque):
        container = Entries(tree) if isinstance(tree, dict) else Elements(tree)
        container.is_whole = True
        yield container
    if isinstance(tree, dict | list | deque | tuple):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from containers_in(part)


class ArgumentCopies:
    def __init__(self, copies: Any) -> None:
        self._copies = copies
        self._leaves = tuple(tree_flatten(copies)[0])
        self._containers = list(containers_in(copies))

    def take_writes(self) -> dict[int, Contents]:
        """The new contents of each container that has changed, by its position."""
        writes: dict[int, Contents] = {
            i: container.read()
            for i, container in enumerate(self._containers)
            if any(changes_in(container))
        }
        # Containers may hold one another, so copy them all before any is restored.
        writes = tree_map_only(torch.Tensor, lambda x: x, writes)
        for i in writes:
            self._containers[i].restore()
        if not is_same(self._leaves, tuple(tree_flatten(self._copies)[0])):
            raise Unsupported(
                "the code changes an attribute of its argument; pass a dict, or return the value"
            )
        return writes


def repeat_writes(writes: dict[int, Contents], tensors: list[torch.Tensor], arguments: Any) -> None:
    """Makes them in the caller's own containers, with those tensors."""
    containers = list(containers_in(arguments))
    for i, contents in with_tensors(writes, tensors).items():
        containers[i].fill(contents)
