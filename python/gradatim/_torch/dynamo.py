"""What Gradatim adds to Dynamo: it traces one step of a scan, and shows us recurrent layers."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.exc import unimplemented
from torch._dynamo.symbolic_convert import tls
from torch._dynamo.variables import higher_order_ops
from torch._higher_order_ops import partitioner
from torch._ops import HigherOrderOperator

from gradatim._torch.loops import run_scan, scan_graph
from gradatim._torch.regions import Cell, check_carry, tensors_in, with_tensors
from gradatim._torch.types import untraced

# PyTorch leaves it at DEBUG, and so prints graphs whenever Dynamo traces its own scan.
if partitioner.logger.level == logging.DEBUG:
    partitioner.logger.setLevel(logging.NOTSET)


class ScanOperator(HigherOrderOperator):
    """Unlike PyTorch's, it allows aliases and integers, and leaves a plain loop in the graph.

    So any backend can run and differentiate it, and ours sees one node.
    """

    def __init__(self) -> None:
        super().__init__("gradatim_scan")

    @untraced
    def __call__(self, step: Callable[..., Any], init: Any, xs: Any, *settings: Any) -> Any:
        """Dynamo calls this if it cannot trace `step`."""
        return run_scan(lambda carry, x: step(*carry, *x), init, xs, *settings)


def example_of(variable: Any) -> Any:
    return variable.as_proxy().node.meta["example_value"]


def with_gradient(example: torch.Tensor) -> torch.Tensor:
    """Any carry may come to need one, and Dynamo drops a custom backward if no input does."""
    if torch.is_grad_enabled() and (example.is_floating_point() or example.is_complex()):
        return example.detach().requires_grad_().clone()
    return example


class ScanVariable(higher_order_ops.TorchHigherOrderOperatorVariable):
    # Newer versions of PyTorch require it, for their messages.
    _HOP_NAME = "gradatim.scan"

    def _call_function(self, tx: Any, args: Any, kwargs: Any) -> Any:
        step, init, xs, length, reverse = variables.LazyVariableTracker.realize_all(tuple(args))
        first = variables.ConstantVariable.create(0)
        with higher_order_ops.discard_graph_changes(tx):
            carries = [x.call_method(tx, "clone", [], {}) for x in init.items]
            rows = [x.call_method(tx, "select", [first, first], {}) for x in xs.items]
        with tx.fake_mode:
            for carry in carries:
                carry.as_proxy().node.meta["example_value"] = with_gradient(example_of(carry))

        draws = len(tx.output.random_calls)
        # A changing float that is first read in a body would be undefined after it.
        with torch._dynamo.config.patch(specialize_float=True):
            (_, structure), graph, consts = higher_order_ops.speculate_subgraph(
                tx,
                step,
                carries + rows,
                {},
                "gradatim.scan",
                source_target=self.value,
                set_subgraph_inputs="flatten_manual",
                should_flatten_outputs=True,
                supports_aliasing=True,
                supports_input_mutation=True,
            )
        if len(tx.output.random_calls) > draws:
            unimplemented(
                gb_type="Python's random in a scan",
                context="gradatim.scan",
                explanation="A traced cell would get the same number in every step.",
                hints=["Use torch.rand."],
            )

        steps = length.as_python_constant() if length.is_python_constant() else example_of(length)
        examples = [node.meta["example_value"] for node in graph.output_node().args[0]]
        with tx.fake_mode:
            for i, y in enumerate(examples):
                if isinstance(y, torch.Tensor):
                    shape = y.shape if i < len(carries) else (steps, *y.shape)
                    examples[i] = with_gradient(y.new_empty(shape))

        body = torch.fx.GraphModule(dict(tx.output.nn_modules), graph)
        operands = (
            higher_order_ops.make_attr(tx, tx.output.install_subgraph("scan_body", body)),
            *(part.as_proxy() for part in (init, xs)),
            list(consts),
            *(part.as_proxy() for part in (length, reverse)),
        )
        return higher_order_ops._call_function_and_unflatten_output(
            tx, scan_graph, operands, {}, examples, structure, None
        )


scan_operator = ScanOperator()
higher_order_ops._hop_name_to_variable_class[scan_operator.name()] = ScanVariable


def trace_scan(cell: Cell, init: Any, xs: Any, length: int, reverse: bool) -> tuple[Any, Any]:
    def step(*tensors: torch.Tensor) -> tuple[list[torch.Tensor], Any]:
        carry, y = cell(*with_tensors((init, xs), list(tensors)))
        check_carry(init, carry)
        return tensors_in(carry), y

    carries, ys = scan_operator(step, tensors_in(init), tensors_in(xs), length, reverse)
    return with_tensors(init, carries), ys


class WhileTracingFor(int):
    """A value for one of Dynamo's flags, which is true for one backend alone."""

    backend: Any = None

    def __bool__(self) -> bool:
        tracer = getattr(tls, "current_tx", None)
        compiler = tracer.output.compiler_fn if tracer else None
        compiler = getattr(compiler, "_torchdynamo_orig_backend", compiler)
        return compiler is not None and getattr(compiler, "compiler_fn", compiler) is self.backend


def allow_recurrent_layers(backend: Any) -> None:
    """Dynamo keeps nn.LSTM and nn.GRU from backends, since the others would unroll them."""
    if torch._dynamo.config.allow_rnn is False:
        flag = WhileTracingFor()
        flag.backend = backend
        torch._dynamo.config.allow_rnn = flag
