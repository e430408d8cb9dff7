"""Where one compiled function must end and the next begin, whatever ops Gradatim has.

Autograd cannot see into a function, so a result that another is computed from must end it.
Otherwise that result's hooks and gradient would miss what comes through the other.
"""

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from gradatim._torch import nodes, switches


def differentiable_ids(node: Node) -> set[int]:
    examples = tree_leaves(node.meta.get("example_value"))
    return {id(x) for x in examples if isinstance(x, torch.Tensor) and x.requires_grad}


def works_in_place(node: Node) -> bool:
    name = getattr(node.target, "__name__", str(node.target))
    return name.endswith("_") or name in ("iadd", "isub", "imul", "itruediv", "setitem")


def chained_results(body: list[Node], output: Node) -> list[int]:
    """The positions of the nodes that first compute something from a result."""
    returned = set().union(*map(differentiable_ids, output.all_input_nodes))
    # A write gives a tensor a new history, and the caller sees only the last.
    last_writes = {
        tensor: position
        for position, node in enumerate(body)
        if works_in_place(node) and node.all_input_nodes
        for tensor in differentiable_ids(node.all_input_nodes[0])
    }
    found: list[int] = []
    pending: set[int] = set()
    for position, node in enumerate(body):
        made = differentiable_ids(node)
        used = set().union(*map(differentiable_ids, node.all_input_nodes))
        if made - used and used & pending:
            found.append(position)
            pending.clear()
        pending |= {x for x in made & returned if x not in last_writes}
        pending |= {x for x in used & returned if last_writes.get(x) == position}
    return found


def chains_results(node: Node) -> bool:
    """Whether it is a checkpoint that computes one of its results from another."""
    if node.target is not nodes.checkpoint_graph:
        return False
    *body, output = nodes.body_of(node).graph.nodes
    return bool(chained_results([part for part in body if part.op != "placeholder"], output))


def boundaries(body: list[Node], output: Node) -> list[int]:
    """The positions that no function may span, the end included."""
    apart = [i for i, node in enumerate(body) if switches.is_switch(node) or chains_results(node)]
    return sorted({*apart, *chained_results(body, output), len(body)})
