"""`torch.compile(backend="gradatim")`.

A graph is captured when it is called, once for each signature. Where a node cannot be, the nodes
before it become one function, PyTorch runs that node, and capturing goes on from there.
"""

import threading
import warnings
from collections import OrderedDict
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_flatten

from gradatim._torch import nodes
from gradatim._torch.function import Function
from gradatim._torch.recorder import Recorder
from gradatim._torch.types import (
    SETTINGS,
    Unsupported,
    has_storage,
    modes,
    signature_of,
    storage_of,
)

MAX_PIECES = 256
# They change what later nodes do, and compute nothing.
SWITCHES = (torch.amp._enter_autocast, torch.amp._exit_autocast)

# Otherwise Dynamo keeps nn.LSTM and nn.GRU from every backend.
torch._dynamo.config.allow_rnn = True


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
        self.live: dict[int, list[Node]] = {}
        # For each piece, by start and signature: its end, and its function (None if eager).
        self.pieces: OrderedDict[Any, tuple[int, Function | None]] = OrderedDict()
        self.warned: set[str] = set()
        self.lock = threading.RLock()

    @staticmethod
    def _reads_float(node: Node) -> bool:
        if node.target != "item" or node.args[0].op != "placeholder":
            return False
        return len(node.args[0].users) == 1

    def __call__(self, *arguments: Any) -> Any:
        values = dict(zip(self.placeholders, arguments, strict=True))
        for node in self.prologue:
            values[node] = nodes.run(node, values)
        grad_mode = torch.is_grad_enabled()
        autocasts: list[Any] = []
        try:
            return self._run(values, autocasts)
        except BaseException:
            # Restore the modes here, because an FX graph has no `finally`.
            for autocast in reversed(autocasts):
                torch.amp._exit_autocast(autocast)
            torch.set_grad_enabled(grad_mode)
            raise

    def _run(self, values: nodes.Values, autocasts: list[Any]) -> Any:
        start = 0
        while start < len(self.body):
            leaves, _ = tree_flatten([values[node] for node in self._live_at(start)])
            end, function = self._piece(start, leaves, values)
            if function:
                values.update(zip(self._made(start, end), function(leaves), strict=True))
            else:
                node = self.body[start]
                values[node] = nodes.run(node, values)
                if node.target is torch.amp._enter_autocast:
                    autocasts.append(values[node])
                elif node.target is torch.amp._exit_autocast and autocasts:
                    autocasts.pop()
            values = {node: values[node] for node in self._live_at(end)}
            start = end
        return map_arg(self.output.args[0], values.__getitem__)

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

    def _piece(
        self, start: int, leaves: list[Any], values: nodes.Values
    ) -> tuple[int, Function | None]:
        key = (start, modes(), *map(signature_of, leaves), *sharing_of(leaves))
        with self.lock:
            if key not in self.pieces:
                self.pieces[key] = self._plan(start, leaves, values)
                if len(self.pieces) > MAX_PIECES + len(self.body):
                    self.pieces.popitem(last=False)
            self.pieces.move_to_end(key)
            return self.pieces[key]

    def _plan(
        self, start: int, leaves: list[Any], values: nodes.Values
    ) -> tuple[int, Function | None]:
        switches = (i for i in range(start, len(self.body)) if self.body[i].target in SWITCHES)
        end = next(switches, len(self.body))
        while end > start:
            reached = [start]
            try:
                code = partial(self._record, values, start, end, reached)
                return end, Function(code, leaves)
            except Exception as error:
                if self.strict:
                    raise
                # If the user's code is at fault, running it in PyTorch raises the same error.
                end = min(reached[0], end - 1)
                if end == start:
                    self._warn(self.body[start], error)
        return start + 1, None

    def _record(
        self, given: nodes.Values, start: int, end: int, reached: list[int], recorder: Recorder
    ) -> list[Any]:
        """`reached[0]` tells how far it got, should it fail."""
        values = dict(given)
        for position in range(start, end):
            reached[0] = position
            node = self.body[position]
            for used in node.all_input_nodes:
                known = (torch.Tensor, *SETTINGS, tuple, list, dict, slice, GraphModule)
                if self.positions.get(used, -1) < start and not isinstance(values[used], known):
                    raise Unsupported(
                        f"Gradatim cannot compile {node.target}, which takes a "
                        f"{type(values[used]).__name__}"
                    )
            values[node] = nodes.record_node(recorder, node, values)
        return [values[node] for node in self._made(start, end)]

    def _warn(self, node: Node, error: Exception) -> None:
        name = getattr(node.target, "__name__", str(node.target))
        cause = getattr(error, "lack", None) or name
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
    return Compiled(graph, strict)
