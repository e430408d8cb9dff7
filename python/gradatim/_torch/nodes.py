"""Running the nodes of Dynamo's graphs, for real or under a recorder."""

import operator
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._functorch.autograd_function import autograd_function_apply
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils.checkpoint import checkpoint

from gradatim._torch import switches
from gradatim._torch.checkpoints import stops_early
from gradatim._torch.gradients.operators import record_traced_function
from gradatim._torch.loops import scan_graph
from gradatim._torch.recorder import Recorder
from gradatim._torch.regions import tensors_in
from gradatim._torch.types import Unsupported

Values = dict[Node, Any]
Evaluate = Callable[[Node, Values], Any]

# A carry gets its gradient in the first step, so the second shows what the later ones save.
REHEARSED_STEPS = 2


class WritesTwice(Unsupported):
    """A checkpoint writes to a tensor from outside, and must do so again in the backward pass."""


def checkpoint_graph(body: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """A checkpoint in an FX graph. PyTorch's own operator for one runs the body only once."""
    is_traced = torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack()
    if is_traced or not torch.is_grad_enabled():
        return body(*operands)
    # The operands include the buffers that the body writes, which autograd would refuse to save.
    tensors = [x for x in tensors_in(operands) if not x.is_inference()]
    versions = [x._version for x in tensors]
    unwritten: list[tuple[torch.Tensor, int]] = []

    def call() -> Any:
        if any(x._version != version for x, version in unwritten):
            raise RuntimeError(
                "a tensor that a checkpoint needs has been modified by an inplace operation"
            )
        return body(*operands)

    result = checkpoint(call, use_reentrant=False, early_stop=stops_early(options))
    unwritten += [(x, old) for x, old in zip(tensors, versions, strict=True) if x._version == old]
    return result


def all_nodes(graph: GraphModule) -> list[Node]:
    """Those of its bodies too."""
    return [
        node
        for part in graph.modules()
        if isinstance(part, GraphModule)
        for node in part.graph.nodes
    ]


def adopt(graph: GraphModule) -> None:
    """Replaces the operators that PyTorch would not run as eager mode runs their Python.

    Its scan loses the gradient of a carry whose first value has none.
    """
    for node in all_nodes(graph):
        switches.track(node)
        if node.target is torch.ops.higher_order.scan:
            node.target = scan_graph
        elif node.target is torch.ops.higher_order.tag_activation_checkpoint:
            node.target = checkpoint_graph
    for part in graph.modules():
        if isinstance(part, GraphModule):
            part.recompile()


def attribute(graph: GraphModule, name: str) -> Any:
    return operator.attrgetter(name)(graph)


def body_of(node: Node) -> GraphModule:
    return attribute(node.graph.owning_module, node.args[0].target)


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


def interpret(graph: GraphModule, evaluate: Evaluate, *arguments: Any) -> Any:
    *nodes, output = graph.graph.nodes
    values = dict(zip(nodes, arguments, strict=False))
    for node in nodes[len(arguments) :]:
        values[node] = evaluate(node, values)
    return map_arg(output.args[0], values.__getitem__)


def record_node(recorder: Recorder, node: Node, values: Values, outer_scope: str = "") -> Any:
    locations = recorder.locations
    # A body's scopes must lie within that of its op.
    scope = scope if (scope := scope_of(node)).startswith(outer_scope) else outer_scope
    locations.scope, locations.line = scope, line_of(node)

    def record_graph(graph: GraphModule, *given: Any) -> Any:
        with locations.inside(scope):
            return interpret(graph, partial(record_node, recorder, outer_scope=scope), *given)

    if node.target is autograd_function_apply:
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        return record_traced_function(recorder, record_graph, *args, **kwargs)
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        raise Unsupported(
            f"Gradatim cannot compile the operator {node.target.name()} {locations.locate()}"
        )
    # No mode sees a call to this function.
    if node.target is torch._C._autograd._get_data_attr:
        return values[node.args[0]].data
    if node.target not in (scan_graph, checkpoint_graph):
        return run(node, values)

    body, *args = map_arg(node.args, values.__getitem__)
    call = partial(record_graph, body)
    if node.target is scan_graph:
        return scan_graph(call, *args)
    if not torch.is_grad_enabled():
        return call(*args)
    made = recorder.checkpoints.record(
        partial(call, *args), args, stops_early=stops_early(node.kwargs)
    )
    repeated = (made.stop or made.end).writes
    if repeated == 0:
        return made.result
    raise (WritesTwice if repeated == made.end.writes else Unsupported)(
        "Gradatim cannot compile a checkpoint that repeats only some of its writes in the "
        f"backward pass, {locations.locate()}"
    )


def rehearse_node(saved: list[torch.Tensor], node: Node, values: Values) -> Any:
    """Runs it on fake tensors, to see what autograd saves. A checkpoint adds that to `saved`."""
    if node.target not in (scan_graph, checkpoint_graph):
        return run(node, values)
    body, *args = map_arg(node.args, values.__getitem__)
    call = partial(interpret, body, partial(rehearse_node, saved))
    if node.target is checkpoint_graph:
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors_in(args)):
            saved += tensors_in(args)
        return call(*args)

    init, xs, consts, *settings = args
    length = settings[0] if settings else xs[0].shape[0]
    results = scan_graph(call, init, xs, consts, min(length, REHEARSED_STEPS))
    return results[: len(init)] + [
        y[0].expand(length, *y.shape[1:]).contiguous() if isinstance(y, torch.Tensor) else y
        for y in results[len(init) :]
    ]
