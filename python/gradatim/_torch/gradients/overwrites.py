"""Writes through `.data`, which autograd does not see.

If eager mode has saved such a tensor, its backward pass uses the new values. Our values never
change. So the code is captured again, and the op that saved the tensor gets PyTorch's own backward,
which reads its tensors when it runs. A scan or a pure call around that op becomes plain code.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch._C import DispatchKey, _SetExcludeDispatchKeyGuard
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from gradatim import _C
from gradatim._torch.fakes import DATA_DEPENDENT
from gradatim._torch.gradients.engine import Values
from gradatim._torch.gradients.functions import Application, is_among
from gradatim._torch.memory import Memory
from gradatim._torch.process_wide import Shared
from gradatim._torch.regions import tensors_in, with_tensors
from gradatim._torch.speculation import on_real_tensors
from gradatim._torch.types import Unsupported, storage_of

if TYPE_CHECKING:
    from gradatim._torch.recorder import Recorder


Result = TypeVar("Result")

NORMS = {"layer_norm", "rms_norm", "group_norm", "batch_norm", "instance_norm"}
RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
# For many other ops, `torch.func` has a formula that reads other tensors than eager mode's does.
FOLLOWED = {
    *("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "mv", "dot", "outer", "einsum"),
    *("addmv", "inner", "tensordot", "linalg_matmul", "linalg_vecdot"),
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
    *("lstm_cell", "gru_cell"),
    *("softmax", "log_softmax", "gelu", "silu", "hardtanh", "leaky_relu", "elu", "prelu"),
    *("where", "multiply", "divide", "true_divide"),
    *("mse_loss", "smooth_l1_loss", "huber_loss"),
    *("linalg_vector_norm", "std", "var"),
}


class Site(NamedTuple):
    """An op or a body. It is the same in the next capture."""

    name: str
    place: str


class NewSavers(BaseException):
    """Asks for another capture. It is no `Exception`, so that the user's code lets it pass."""


class SavedIsOverwritten(Unsupported):
    """It is too late to leave the write to PyTorch, since a program has saved the tensor."""


def refusal(saver: str, place: str) -> SavedIsOverwritten:
    return SavedIsOverwritten(
        f"Gradatim cannot compile a write through .data to a tensor that {saver} has saved for its "
        f"backward pass, {place}; write to a clone(), or make the write between steps"
    )


@dataclass(eq=False, slots=True)
class Use:
    site: Site
    # None for a body, which may save any of its operands and results.
    op: Any
    arguments: Any
    result: Any
    # How many writes through `.data` came before it.
    time: int
    is_in_body: bool
    # The serial number that the storages made by the checkpoint around it exceed.
    checkpoint: int | None
    # A gradient that goes through the op reaches one of these. None if any gradient may go through.
    values: Values | None
    # Whether it has PyTorch's own backward.
    is_followed: bool


def values_of(result: Any, memory: Memory) -> Values | None:
    values = []
    for alias in map(memory.find, [result] if isinstance(result, Tensor) else tensors_in(result)):
        # The loss of a product passes its result by.
        if alias is None or hasattr(alias.value, "factors"):
            return None
        # After a write, a view is taken anew from its parent.
        while alias:
            values.append(alias.value)
            alias = alias.parent
    return values


def saved_by(use: Use, has_gradient: Callable[[Tensor], bool]) -> list[Tensor]:
    """The operands and results that autograd saves, found on fake tensors like them."""
    operands, saved = tensors_in(use.arguments), []
    flags = list(map(has_gradient, operands))
    with (
        on_real_tensors(),
        torch._C._DisableAutocast(),
        _SetExcludeDispatchKeyGuard(DispatchKey.AutogradFunctionality, False),
        _SetExcludeDispatchKeyGuard(DispatchKey.ADInplaceOrView, False),
        FakeTensorMode(),
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.detach()), id),
    ):
        blanks = [
            torch.empty(x.shape, dtype=x.dtype, device=x.device, requires_grad=flag).clone()
            for x, flag in zip(operands, flags, strict=True)
        ]
        args, kwargs = with_tensors(use.arguments, blanks)
        blanks += tensors_in(use.op(*args, **kwargs))
    storages = set(map(storage_of, saved))
    pairs = zip(operands + tensors_in(use.result), blanks, strict=True)
    return [x for x, blank in pairs if storage_of(blank) in storages]


def can_follow(use: Use, lost: list[Tensor]) -> bool:
    if use.is_in_body:
        return True
    if use.op is None or use.op._schema.is_mutable:
        return False
    name, (args, _) = use.op.overloadpacket.__name__, use.arguments
    # Their statistics are of the old input, and we would compute them from the new.
    if name in NORMS:
        return not is_among(args[0], lost)
    if use.op is torch.ops.aten.lstm.input:
        _input, _state, weights, *_, is_bidirectional, _batch_first = args
        # oneDNN's kernel then reads the input and state unlike the plain form.
        if is_bidirectional:
            return all(is_among(x, weights) for x in lost)
    # Their fused kernels save the output, and the plain form does not.
    if name in RECURRENT:
        return not any(is_among(y, lost) for y in use.result)
    return name in FOLLOWED or torch.Tag.pointwise in use.op.tags


@Shared
@contextmanager
def without_mkldnn() -> Iterator[None]:
    """PyTorch then takes an LSTM apart into ops that have rules."""
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)


class Overwrites:
    """`savers` are the sites that earlier captures found, or None if no other can follow."""

    def __init__(self, recorder: "Recorder", savers: set[Site] | None) -> None:
        self._recorder = recorder
        self._memory = recorder.memory
        self._savers = savers
        self._uses: list[Use] = []
        # The outermost body that is being recorded.
        self._body: Site | None = None

    def is_saver(self, site: Site) -> bool:
        """Whether to record that as eager mode runs it."""
        return site in (self._savers or ()) and not (self._body or self._recorder.checkpoints.open)

    def note(self, site: Site, op: Any, arguments: Any, result: Any) -> None:
        if torch.is_grad_enabled():
            around = self._recorder.checkpoints.open
            self._uses.append(
                Use(
                    self._body or site,
                    op,
                    arguments,
                    result,
                    self._memory.overwrites,
                    bool(self._body),
                    around[0].first_serial if around else None,
                    None if self._body or around else values_of(result, self._memory),
                    self.is_saver(site),
                )
            )

    def body(self, name: str, operands: Any, record: Callable[[], Result]) -> Result | None:
        """Calls `record`, unless the body has to be plain code."""
        site, outer = Site(name, self._recorder.locations.locate()), self._body
        if self.is_saver(site):
            return None
        self._body = outer or site
        try:
            result = record()
            self.note(site, None, operands, result)
        finally:
            self._body = outer
        return result

    def forget(self) -> None:
        self._uses.clear()

    def forget_reached(self, outputs: Values) -> None:
        reached = set(self._reached(outputs))
        self._uses = [use for use in self._uses if use not in reached]

    def _reached(self, outputs: Values) -> list[Use]:
        """Those that a backward pass from `outputs` may go through."""
        owners = [use for use in self._uses for _ in use.values or ()]
        values = [value for use in self._uses for value in use.values or ()]
        found = {owners[i] for y in outputs for i in _C.gradient_sources(y, values)}
        return [use for use in self._uses if use.values is None or use in found]

    def check(self, outputs: Values, *, creates_graph: bool = False) -> None:
        """Before a backward pass from `outputs`: raises if that would miss a write."""
        if not (self._memory.overwrites or creates_graph):
            return
        found = set()
        for use in self._reached(outputs):
            # The ops of this pass save the same tensors, and we do not see them.
            if creates_graph:
                use.values = None
            if lost := self._lost(use):
                if use.checkpoint is not None:
                    raise refusal("a checkpoint", use.site.place)
                if self._savers is None or not can_follow(use, lost):
                    raise refusal(*use.site)
                if not use.is_followed:
                    found.add(use.site)
        if found and self._savers is not None:
            self._savers |= found
            raise NewSavers

    def _lost(self, use: Use) -> list[Tensor]:
        """The tensors that eager mode has saved there, and that were overwritten since."""
        memory = self._memory

        def overwritten(tensors: list[Tensor]) -> list[Tensor]:
            return [
                x
                for x in tensors
                if (alias := memory.find(x))
                and max(alias.storage.overwrites, default=-1) >= use.time
            ]

        if use.time == memory.overwrites:
            return []
        changed = overwritten(tensors_in((use.arguments, use.result)))
        if not changed or use.op is None:
            return changed
        # Any tensor in a body may come to have a gradient.
        has_gradient = Tensor.is_floating_point if use.is_in_body else memory.has_gradient
        if use.op.is_view or not any(map(has_gradient, tensors_in(use.result))):
            return []
        # Eager mode runs a checkpoint again, on whatever it then finds outside.
        if use.checkpoint is not None and any(
            alias.storage.serial < use.checkpoint or memory.input_of(alias)
            for alias in map(memory.alias, changed)
        ):
            return changed
        with suppress(*DATA_DEPENDENT):
            return overwritten(saved_by(use, has_gradient))
        return changed

    def record_saver(self, site: Site, op: Any, args: Any, kwargs: Any) -> Any:
        """The op, with a backward that reads its saved tensors when a gradient reaches it."""
        leaves, structure = tree_flatten((args, kwargs))
        has_gradient = self._memory.has_gradient
        wanted = [i for i, x in enumerate(leaves) if isinstance(x, Tensor) and has_gradient(x)]
        if not wanted:
            return op(*args, **kwargs)

        def call(*primals: Tensor) -> tuple[list[Tensor], Any]:
            given = dict(enumerate(leaves)) | dict(zip(wanted, primals, strict=True))
            args, kwargs = tree_unflatten(given.values(), structure)
            result = op(*args, **kwargs)
            return [y for y in tensors_in(result) if y.is_floating_point()], result

        def forward(ctx: Any, *primals: Tensor) -> Any:
            with without_mkldnn if op.overloadpacket is torch.ops.aten.lstm else nullcontext():
                _, ctx.vjp, result = torch.func.vjp(call, *primals, has_aux=True)
            return result

        def backward(ctx: Any, *cotangents: Tensor) -> Any:
            if torch.is_grad_enabled():
                raise refusal(*site)
            # On a GPU, PyTorch would use a thread that has no recording.
            with torch._C.DisableTorchFunction(), torch.autograd.set_multithreading_enabled(False):
                return ctx.vjp([g for g in cotangents if g.is_floating_point()])

        primals = tuple(leaves[i] for i in wanted)
        return Application(self._recorder, site.name, backward, primals).run(forward)
