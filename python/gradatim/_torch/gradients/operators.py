"""Operators that carry a backward: those of `torch.library`, and Dynamo's for a traced Function."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch._library.custom_ops import OPDEFS, CustomOpDef
from torch.fx import GraphModule
from torch.utils._pytree import tree_flatten, tree_unflatten

from gradatim._torch.gradients.functions import Application, Context, as_tuple
from gradatim._torch.regions import is_transformed
from gradatim._torch.types import Unsupported

if TYPE_CHECKING:
    from gradatim._torch.recorder import Recorder


def custom_op_of(function: Any) -> CustomOpDef | None:
    if isinstance(function, torch._ops.OpOverload):
        return OPDEFS.get(function._name)
    if isinstance(function, torch._ops.OpOverloadPacket):
        return OPDEFS.get(function._qualified_op_name)
    return None


def is_tensor_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(x, torch.Tensor) for x in value)


def call_custom_op(
    recorder: "Recorder", op: CustomOpDef, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Records its Python body, with the backward that `register_autograd` gave it."""
    name, device = op._qualname, recorder.memory.device.type
    if is_transformed():
        raise Unsupported(f"Gradatim cannot compile the operator {name} under torch.func")
    if torch.is_autocast_enabled(device) and getattr(op, f"_autocast_{device}_dtype", None):
        raise Unsupported(f"Gradatim cannot compile the autocast rule of the operator {name}")
    kernel = None if device in op._disabled_kernel else op._backend_fns.get(device)
    body = kernel or op._init_fn
    assert recorder.observer
    for function in (body, op._setup_context_fn, op._backward_fn):
        recorder.observer.add_root(name, function)

    parameters = op._opoverload._schema.arguments
    values = {one.name: kwargs.get(one.name, one.default_value) for one in parameters}
    values.update(zip(values, args, strict=False))
    inputs = tuple(values[one.name] for one in parameters if not one.kwarg_only)
    keywords = {one.name: values[one.name] for one in parameters if one.kwarg_only}
    if not torch.is_grad_enabled():
        return body(*inputs, **keywords)

    leaves, structure = tree_flatten(inputs, lambda x: x is not inputs and not is_tensor_list(x))
    result_structure = None

    def forward(ctx: Context, *_: Any) -> tuple[Any, ...]:
        nonlocal result_structure
        result = body(*inputs, **keywords)
        ctx.needs_input_grad = tree_unflatten(ctx.needs_input_grad, structure)
        if op._setup_context_fn:
            extra = {"keyword_only_inputs": keywords} if keywords else {}
            op._setup_context_fn(ctx=ctx, inputs=inputs, output=result, **extra)
        outputs, result_structure = tree_flatten(result)
        return tuple(outputs)

    def backward(ctx: Context, *cotangents: Any) -> tuple[Any, ...]:
        if not op._backward_fn:
            raise RuntimeError(
                f"Trying to backward through {name} but no autograd formula was registered. "
                "Please use register_autograd to add one."
            )
        given = as_tuple(tree_unflatten(cotangents, result_structure))
        return tuple(tree_flatten(op._backward_fn(ctx, *given))[0])

    outputs = Application(recorder, name, backward, tuple(leaves)).run(forward)
    return tree_unflatten(outputs, result_structure)


def record_traced_function(
    recorder: "Recorder",
    run: Callable[..., Any],
    forward_graph: GraphModule,
    backward_graph: GraphModule,
    *args: Any,
    **options: Any,
) -> Any:
    """Dynamo's `autograd_function_apply`. `run` records a graph on some arguments."""
    # Before PyTorch 2.11 both graphs take a `ctx`, and the tensors that `forward` captured follow
    # the function's own.
    mask = options.get("args_tensor_mask")
    first, inputs = ((), args) if mask is None else ((None,), args[: sum(mask)])

    def forward(ctx: Context, *_: Any) -> Any:
        result, ctx.held = run(forward_graph, *first, *args)
        outputs = as_tuple(result)
        ctx.mark_non_differentiable(*(outputs[i] for i in options["non_differentiable_idx"]))
        ctx.mark_dirty(*(outputs[i] for i in options.get("dirty_idx", ())))
        ctx.output_grad_dtypes = options.get("output_grad_dtypes")
        return result

    def backward(ctx: Context, *cotangents: Any) -> Any:
        with recorder.engine.without_effects(), torch.no_grad():
            return run(backward_graph, *first, *cotangents, *ctx.held)

    application = Application(recorder, "a torch.autograd.Function", backward, inputs)
    result = application.run(forward)
    # If the backward cannot be compiled, this is the node that PyTorch has to run.
    application.rehearse()
    return result
