"""Running the nodes of Dynamo's graphs, for real or under a recorder."""

import operator
import re
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from gradatim._torch.recorder import Recorder
from gradatim._torch.regions import record_checkpoint, record_torch_scan
from gradatim._torch.types import Unsupported

Values = dict[Node, Any]


def attribute(graph: GraphModule, name: str) -> Any:
    return operator.attrgetter(name)(graph)


def run(node: Node, values: Values) -> Any:
    graph = node.graph.owning_module
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    if node.op == "get_attr":
        return attribute(graph, node.target)
    if node.op == "call_method":
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return (attribute(graph, node.target) if node.op == "call_module" else node.target)(
        *args, **kwargs
    )


def line_of(node: Node) -> tuple[str, int]:
    lines = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return (lines[-1][0], int(lines[-1][1])) if lines else ("", 0)


def scope_of(node: Node) -> str:
    """ "layers.0" for Dynamo's "L['self'].layers[0]"."""
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return ".".join(
        word for word in re.findall(r"\w+", "".join(paths[-1:]))[2:] if word != "_modules"
    )


def record_node(recorder: Recorder, node: Node, values: Values, outer_scope: str = "") -> Any:
    locations = recorder.locations
    scope = scope_of(node)
    # A body's scopes must lie within that of its op.
    locations.scope, locations.line = (
        scope if scope.startswith(outer_scope) else outer_scope,
        line_of(node),
    )
    if not isinstance(node.target, torch._ops.HigherOrderOperator):
        return run(node, values)

    (body, *args), scope = map_arg(node.args, values.__getitem__), locations.scope

    def call(*given: Any) -> Any:
        with locations.inside(scope):
            return record_graph(recorder, body, given)

    if node.target.name() == "scan":
        return record_torch_scan(recorder, call, *args)
    if node.target.name() == "tag_activation_checkpoint":
        return record_checkpoint(recorder, lambda: call(*args))
    raise Unsupported(
        f"Gradatim cannot compile the operator {node.target.name()} {locations.locate()}"
    )


def record_graph(recorder: Recorder, graph: GraphModule, arguments: tuple[Any, ...]) -> Any:
    *nodes, output = graph.graph.nodes
    values, scope = dict(zip(nodes, arguments, strict=False)), recorder.locations.scope
    for node in nodes[len(arguments) :]:
        values[node] = record_node(recorder, node, values, scope)
    return map_arg(output.args[0], values.__getitem__)
