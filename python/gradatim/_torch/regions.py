"""Scans, checkpoints and pure calls under a recorder. Each records a body of PyTorch code."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import (
    keystr,
    tree_flatten,
    tree_flatten_with_path,
    tree_leaves,
    tree_map_only,
)

from gradatim import _C
from gradatim._torch.gradients.engine import Unshareable
from gradatim._torch.memory import Storage
from gradatim._torch.python_state.values import is_a
from gradatim._torch.trees import Tree, is_container
from gradatim._torch.types import SETTINGS, modes, signature_of

if TYPE_CHECKING:
    from gradatim._torch.recorder import Recorder

Cell = Callable[[Any, Any], tuple[Any, Any]]


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def with_tensors(tree: Any, tensors: list[torch.Tensor]) -> Any:
    remaining = iter(tensors)
    return tree_map_only(torch.Tensor, lambda _: next(remaining), tree)


def is_transformed() -> bool:
    """Whether a transform of `torch.func` is at work. It must see each op, so no body is made."""
    return bool(torch._C._are_functorch_transforms_active())


def check_carry(before: Any, after: Any) -> None:
    def outline(tree: Any) -> dict[str, Any]:
        return {
            "carry" + keystr(path): (leaf.dtype, list(leaf.shape))
            if isinstance(leaf, torch.Tensor)
            else (leaf,)
            for path, leaf in tree_flatten_with_path(tree)[0]
        }

    was, now = outline(before), outline(after)
    for path in was | now:
        if was.get(path) != now.get(path):
            old, new = ("".join(map(str, parts.get(path, ["missing"]))) for parts in (was, now))
            raise _C.Error(
                f"scan: {path} goes into a step as {old} and comes out as {new}. "
                "Only the values of its tensors may change"
            )
    if list(was) != list(now):
        raise _C.Error("scan: the carry comes out of a step with its keys in another order")


def record_scan(
    recorder: "Recorder", cell: Cell, init: Any, xs: Any, length: int, reverse: bool
) -> tuple[Any, Any]:
    memory = recorder.memory
    returned: list[Any] = []

    def step(given: list[_C.Tensor]) -> list[_C.Tensor]:
        with memory.body():
            fakes = [
                memory.fresh(value, writable=False, device=x.device)
                for value, x in zip(given, tensors_in((init, xs)), strict=True)
            ]
            returned.extend(cell(*with_tensors((init, xs), fakes)))
            check_carry(init, returned[0])
            recorder.locations.locate()
            values = [memory.read(x) for x in tensors_in(returned)]
            recorder.engine.check_carries(firsts, given[: len(firsts)], values)
            return values

    recorder.locations.locate()
    firsts, rows = ([memory.read(x) for x in tensors_in(tree)] for tree in (init, xs))
    results = _C.scan(step, firsts, rows, length, reverse)
    carry, ys = with_tensors(
        returned,
        [
            memory.fresh(value, device=x.device)
            for value, x in zip(results, tensors_in(returned), strict=True)
        ],
    )
    return carry, ys


def record_checkpoint(recorder: "Recorder", function: Callable[[], Any]) -> Any:
    memory, first_serial = recorder.memory, Storage(0).serial
    returned, replaced = [], []

    def body() -> list[_C.Tensor]:
        hooked = len(recorder.engine.hooks)
        returned.append(function())
        # The hooks are on the values that the function made, and would miss their copies.
        if len(recorder.engine.hooks) > hooked:
            return []
        # A result that aliases other memory is returned unchanged, outside the checkpoint.
        storages = [memory.alias(x).storage for x in tensors_in(returned)]
        for x, storage in zip(tensors_in(returned), storages, strict=True):
            if (
                storage.serial > first_serial
                and storages.count(storage) == 1
                and not memory.input_of(memory.alias(x))
            ):
                replaced.append(x)
        return [memory.read(x) for x in replaced]

    recorder.locations.locate()
    values = _C.checkpoint(body)
    fresh = {
        id(x): memory.fresh(value, x.stride(), device=x.device)
        for x, value in zip(replaced, values, strict=True)
    }
    return tree_map_only(torch.Tensor, lambda x: fresh.get(id(x), x), returned[0])


@dataclass
class PureBody:
    body: _C.Pure = field(default_factory=_C.Pure)
    # The first call's result, which gives the structure and strides of later ones.
    result: Tree = field(default_factory=Tree)
    # Whether a result aliases an operand or another result, which a body cannot express.
    has_aliases: bool = False


def record_pure(
    recorder: "Recorder",
    identity: Any,
    function: Callable[..., Any],
    state: list[torch.Tensor],
    arguments: Any,
) -> Any:
    """Calls with one `identity` share a body.

    `state` is what `function` uses beside `(args, kwargs)`.
    """
    if is_transformed():
        return function(*arguments[0], **arguments[1])
    memory = recorder.memory
    leaves, structure = tree_flatten(arguments)
    # The function may change an object, such as a cache, and a body could not repeat that.
    if not all(is_a(leaf, (torch.Tensor, *SETTINGS)) for leaf in leaves):
        return function(*arguments[0], **arguments[1])
    tensors = tensors_in(leaves)
    key = (identity, str(structure), modes(), *map(signature_of, [*leaves, *state]))
    pure = recorder.bodies.setdefault(key, PureBody())

    def body(given: list[_C.Tensor]) -> list[_C.Tensor]:
        fakes = [
            memory.fresh(value, x.stride(), writable=False, device=x.device)
            for value, x in zip(given, tensors + state, strict=True)
        ]
        stand_ins = {
            id(x): memory.alias(fake) for x, fake in zip(state, fakes[len(tensors) :], strict=True)
        }
        with memory.body(stand_ins):
            args, kwargs = with_tensors(arguments, fakes)
            pure.result = Tree.of(function(*args, **kwargs), is_container)
            results = list(pure.result.tensors.values())
            storages = [memory.alias(x).storage for x in fakes + results]
            pure.has_aliases = len(set(storages)) < len(storages)
            return [memory.read(x) for x in results]

    def call() -> list[torch.Tensor]:
        values = pure.body.call(body, [memory.read(x) for x in tensors + state])
        return [
            memory.fresh(value, old.stride(), device=old.device)
            for value, old in zip(values, pure.result.tensors.values(), strict=True)
        ]

    fakes = None
    with suppress(Unshareable):
        fakes = recorder.overwrites.body("a pure call", tensors + state, call)
    if fakes is None or pure.has_aliases:
        return function(*arguments[0], **arguments[1])
    return pure.result.with_leaves(fakes, {}).root
