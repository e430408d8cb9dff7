"""`torch.compile(backend="gradatim")`.

A graph is captured when it is called, once for each signature. Where a node cannot be, the nodes
before it become one function, PyTorch runs that node, and capturing goes on from there. A graph
that `torch.func` or forward mode takes part in is left to PyTorch whole.
"""

import warnings
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import TreeSpec, tree_flatten

from gradatim._lock import Lock
from gradatim._torch import nodes, switches
from gradatim._torch.boundaries import boundaries, chains_results
from gradatim._torch.dynamo import allow_recurrent_layers
from gradatim._torch.function import Function
from gradatim._torch.gradients.overwrites import SavedIsOverwritten
from gradatim._torch.piece import Piece
from gradatim._torch.recompilations import GraphRecompilations
from gradatim._torch.types import Unsupported, has_storage, modes, signature_of, storage_of

MAX_PIECES = 256

# From the leaves of the values that some nodes take, to the values that they leave alive.
Step = Callable[[list[Any]], list[Any]]


def sharing_of(leaves: list[Any]) -> list[Any]:
    """Which tensors lie in one storage, and where."""
    first: dict[int, int] = {}
    shared = []
    for i, x in enumerate(leaves):
        if (
            isinstance(x, torch.Tensor)
            and has_storage(x)
            and (j := first.setdefault(storage_of(x), i)) != i
        ):
            same = next(k for k in range(j, i + 1) if leaves[k] is x)
            shared.append(
                (
                    i,
                    j,
                    same,
                    x.storage_offset(),
                    leaves[j].storage_offset(),
                    x.untyped_storage().nbytes(),
                )
            )
    return shared


class Compiled:
    def __init__(self, graph: GraphModule, strict: bool) -> None:
        self.graph = graph
        self.transform = next(filter(switches.starts_transform, nodes.all_nodes(graph)), None)
        self.strict = strict
        *everything, self.output = graph.graph.nodes
        self.placeholders = [node for node in everything if node.op == "placeholder"]
        # Dynamo passes a float that may change as a tensor, and reads it. We compile for its value.
        self.prologue = [
            node for node in everything if node.op == "get_attr" or self._reads_float(node)
        ]
        early = {*self.placeholders, *self.prologue}
        self.body = [node for node in everything if node not in early]
        self.positions = {node: i for i, node in enumerate([*self.body, self.output])}
        self.boundaries = boundaries(self.body, self.output)
        self.live: dict[int, list[Node]] = {}
        self.taken: dict[int, list[Node]] = {}
        # For each piece, by start and signature: its end, and what runs it.
        self.pieces: OrderedDict[Any, tuple[int, Step]] = OrderedDict()
        self.plans = 0
        self.recompilations = GraphRecompilations()
        self.warned: set[str] = set()
        self.lock = Lock()

    @staticmethod
    def _reads_float(node: Node) -> bool:
        if node.target != "item" or node.args[0].op != "placeholder":
            return False
        return len(node.args[0].users) == 1

    def __call__(self, *arguments: Any) -> Any:
        with switches.undone_on_error():
            if self.transform or switches.is_transforming():
                lack = Unsupported("Gradatim cannot compile torch.func or forward-mode gradients")
                if self.strict:
                    raise lack
                self._warn(self.transform or [*self.body, self.output][0], lack, "a transform")
                return self.graph(*arguments)
            values = dict(zip(self.placeholders, arguments, strict=True))
            for node in self.prologue:
                values[node] = nodes.run(node, values)
            plans, result = self.plans, self._run(values)
            if self.plans > plans:
                self.recompilations.note_compilation(values, [*self.placeholders, *self.prologue])
            return result

    def _run(self, values: nodes.Values) -> Any:
        start = 0
        while start < len(self.body):
            leaves, structure = tree_flatten([values[node] for node in self._taken_at(start)])
            end, step = self._piece(start, leaves, structure)
            values.update(zip(self._made(start, end), step(leaves), strict=True))
            values = {node: values[node] for node in self._live_at(end)}
            start = end
        return map_arg(self.output.args[0], values.__getitem__)

    def _limit(self, start: int) -> int:
        return next(position for position in self.boundaries if position > start)

    def _taken_at(self, start: int) -> list[Node]:
        """The earlier nodes that a piece from `start` may use."""
        if start not in self.taken:
            body = set(self.body[start : self._limit(start)])
            self.taken[start] = [
                node for node in self._live_at(start) if not body.isdisjoint(node.users)
            ]
        return self.taken[start]

    def _live_at(self, position: int) -> list[Node]:
        if position not in self.live:
            self.live[position] = [
                node
                for node in [*self.placeholders, *self.prologue, *self.body[:position]]
                if any(self.positions.get(user, -1) >= position for user in node.users)
            ]
        return self.live[position]

    def _made(self, start: int, end: int) -> list[Node]:
        return [node for node in self._live_at(end) if self.positions.get(node, -1) >= start]

    def _piece(self, start: int, leaves: list[Any], structure: TreeSpec) -> tuple[int, Step]:
        key = (start, modes(), *map(signature_of, leaves), *sharing_of(leaves))
        with self.lock:
            if key not in self.pieces:
                self.pieces[key] = self._plan(start, leaves, structure)
                self.plans += 1
                if len(self.pieces) > MAX_PIECES + len(self.body):
                    self.pieces.popitem(last=False)
            self.pieces.move_to_end(key)
            return self.pieces[key]

    def _plan(self, start: int, leaves: list[Any], structure: TreeSpec) -> tuple[int, Step]:
        def up_to(end: int) -> Piece:
            body = self.body[start:end]
            return Piece(body, self._taken_at(start), structure, self._made(start, end))

        first = self.body[start]
        if chains_results(first):
            return start + 1, self._around_compiled(up_to(start + 1))
        end = start if switches.is_switch(first) else self._limit(start)
        while end > start:
            piece = up_to(end)
            try:
                return end, Function(piece, leaves)
            except nodes.WritesTwice:
                end = start + piece.reached
                if end == start:
                    return start + 1, self._around_compiled(up_to(start + 1))
            except Exception as error:
                if self.strict or isinstance(error, SavedIsOverwritten):
                    raise
                # If the user's code is at fault, running it in PyTorch raises the same error.
                end = start + piece.reached
                if end == start:
                    self._warn(first, error, getattr(error, "lack", None))
        return start + 1, up_to(start + 1).run

    def _around_compiled(self, checkpoint: Piece) -> Step:
        """PyTorch's checkpoint around the compiled body, which it runs again to its end."""
        body = Compiled(nodes.body_of(checkpoint.body[0]), self.strict)

        def evaluate(node: Node, values: nodes.Values) -> Any:
            operands = map_arg(node.args[1:], values.__getitem__)
            return nodes.checkpoint_graph(body, *operands, early_stop=False)

        return partial(checkpoint.run, evaluate=evaluate)

    def _warn(self, node: Node, error: Exception, cause: str | None) -> None:
        name = getattr(node.target, "__name__", str(node.target))
        cause = cause or name
        if cause in self.warned:
            return
        self.warned.add(cause)
        reason = (
            error
            if isinstance(error, Unsupported)
            else f"Gradatim cannot compile {name}: {error!r}"
        )
        message = (
            f"{reason}. PyTorch runs it instead; options={{'strict': True}} makes this an error"
        )
        warnings.warn_explicit(message, UserWarning, *nodes.line_of(node))


def backend(
    graph: GraphModule,
    example_inputs: list[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Compiled:
    options = dict(options or {})
    strict = bool(options.pop("strict", False))
    if options or mode not in (None, "default"):
        raise ValueError(
            "the gradatim backend has no mode, and only the option 'strict', but got "
            f"{options or mode}"
        )
    nodes.adopt(graph)
    return Compiled(graph, strict)


allow_recurrent_layers(backend)
