"""The importer. PyTorch code runs on fake tensors, and each ATen op is recorded as ops of ours.

It listens below PyTorch's autograd, so it gets ops such as attention whole, and only the forward
ones.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import Any, TypeVar

import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from gradatim import _C
from gradatim._torch.active import active
from gradatim._torch.autocast import autocasting, autocasts_inside
from gradatim._torch.checkpoints import Checkpoints, checkpoint_intercepted
from gradatim._torch.complex_parts import ComplexParts, is_complex
from gradatim._torch.fakes import DATA_DEPENDENT
from gradatim._torch.freezing import Freezer
from gradatim._torch.gradients.engine import Engine
from gradatim._torch.gradients.overwrites import Overwrites, Site
from gradatim._torch.gradients.zeros import with_zero_gradients
from gradatim._torch.handlers import Handlers, handlers_of
from gradatim._torch.loops import scan_graph
from gradatim._torch.memory import Inverse, Memory, distinct
from gradatim._torch.operands import leaves_in, map_tensors
from gradatim._torch.process_wide import mode_flags_restored
from gradatim._torch.python_state.observer import Observer
from gradatim._torch.refusals import Guard, no_autocast_cache, refuse_custom_function
from gradatim._torch.rules import layers, views
from gradatim._torch.rules.table import Rule, conform
from gradatim._torch.source_locations import SourceLocations
from gradatim._torch.speculation import Speculation
from gradatim._torch.types import Declined, Type, Unsupported, memory_order

Result = TypeVar("Result")
Arguments = tuple[Any, ...]
Options = dict[str, Any]

aten = torch.ops.aten
# PyTorch's C++ asks a fake tensor for its device by this op.
DEVICE_OF = torch.ops.prim.device.default


def changes_nothing(op: Any, args: Arguments, kwargs: Options) -> bool:
    """Whether the op just returns its first operand."""
    if op is aten.dropout.default:
        return not (args[1] and args[2])
    is_cast = op is aten.to.dtype and len(args) == 2 and not kwargs
    return is_cast and isinstance(args[0], torch.Tensor) and args[0].dtype is args[1]


class Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, key: _C.Tensor, savers: set[Site] | None) -> None:
        super().__init__()
        # The placeholder for the first random key.
        self.key = key
        self.memory = Memory()
        self.locations = SourceLocations()
        self.fuses_losses = True
        self.bodies: dict[Any, Any] = {}
        # The tensors over NumPy's memory, which the program reads later, with their bytes.
        self.borrowed: list[tuple[torch.Tensor, bytes]] = []
        # None under Dynamo, which follows the Python itself.
        self.observer: Observer | None = None
        # None where no Python will be there to take another path: under Dynamo, and in an export.
        self.speculation: Speculation | None = None
        self.checkpoints = Checkpoints(self)
        self._complex = ComplexParts(self.memory)
        self.engine = Engine(self)
        self.overwrites = Overwrites(self, savers)
        self.freezer = Freezer(self)
        # The ops that are being decomposed.
        self._open: list[Any] = []

    @contextmanager
    def listening(self) -> Iterator[None]:
        outer, active.recorder = active.recorder, self
        views_and_versions = torch._C.DispatchKeySet(torch._C.DispatchKey.ADInplaceOrView)
        try:
            with (
                torch._C._AutoDispatchBelowAutograd(),
                torch._C._ExcludeDispatchKeyGuard(views_and_versions),
                # The mode that would hold without an enclosing autograd.Function.
                torch.autograd.forward_ad._set_fwd_grad_enabled(True),
                no_autocast_cache(),
                checkpoint_intercepted,
                Guard(self.memory, self.locations),
                self,
            ):
                yield
        finally:
            active.recorder = outer

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Arguments = (), kwargs: Options | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op is DEVICE_OF and type(args[0]) is FakeTensor:
            return args[0].device
        if op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        if self._open:
            return self._record(op, args, kwargs)
        place = self.locations.locate(op)
        try:
            if not self.observer:
                refuse_custom_function()
            # No user code runs under PyTorch's own ops, and observing ours would be slow.
            if self.observer and op.namespace == "aten":
                return _C.call_unobserved(self._record_outermost, op, args, kwargs, place)
            return self._record_outermost(op, args, kwargs, place)
        except Unsupported as error:
            error.lack = str(error)
            error.args = (f"Gradatim cannot compile {op} {place}: it lacks {error}",)
            raise

    def _record_outermost(self, op: Any, args: Arguments, kwargs: Options, place: str) -> Any:
        handlers = handlers_of(op) if isinstance(op, torch._ops.OpOverload) else None
        site = Site(handlers.name if handlers else str(op), place)
        if self.overwrites.is_saver(site) and torch.is_grad_enabled():
            # The dispatch keys of the op's caller, which `torch.func` and autocast need.
            with torch._C._RestorePythonTLSSnapshot():
                result = self._reenter(
                    op, self.overwrites.record_saver, (site, op, args, kwargs), {}
                )
        elif handlers and handlers.has_zero_gradients and torch.is_grad_enabled():
            result = with_zero_gradients(self.memory, args, lambda: self._record(op, args, kwargs))
        else:
            result = self._record(op, args, kwargs)
        self.overwrites.note(site, op if handlers else None, (args, kwargs), result)
        return result

    def _record(self, op: Any, args: Arguments, kwargs: Options) -> Any:
        if not isinstance(op, torch._ops.OpOverload):
            if op.name() != "scan":
                raise Unsupported("this operator")
            return self._reenter(op, scan_graph, args, kwargs)
        handlers = handlers_of(op)
        result = self._record_values(op, handlers, args, kwargs)
        if handlers.gives_contiguous:
            return self._reenter(op, torch.Tensor.contiguous, (result,), {})
        return result

    def _record_values(self, op: Any, handlers: Handlers, args: Arguments, kwargs: Options) -> Any:
        if self.observer and (handlers.makes_complex or any(map(is_complex, args))):
            return self._reenter(op, self._complex.record, (op, *args), kwargs)
        if rewrite := handlers.rewrite or handlers.backward_rewrite:
            result = self._reenter(op, rewrite, args, kwargs)
            if result is not NotImplemented:
                return result
        if handlers.is_mutable:
            return self._write(op, args, kwargs)
        if changes_nothing(op, args, kwargs):
            self.memory.alias(args[0])
            return args[0]
        if op is aten.as_strided.default:
            return self._as_strided(args, kwargs)
        if handlers.is_ignored:
            return self._on_fakes(op, args, kwargs)
        if handlers.is_assertion:
            return _C.check(
                _C.ne(self.memory.read(args[0]), 0), args[1] if args[1:] else "an assertion"
            )

        if handlers.rule is None:
            return self._decompose(op, args, kwargs)
        try:
            return self._apply(handlers.rule, op, args, kwargs)
        except Declined:
            if not op._can_decompose():
                raise
        return self._decompose(op, args, kwargs)

    def has_rule(self, op: Any) -> bool:
        return bool(handlers_of(op).rewrite or handlers_of(op).rule)

    def _autocasts_inside(self, op: Any) -> list[Any]:
        """A rewrite chooses its own dtypes."""
        for one in self._open:
            if isinstance(one, torch._ops.OpOverload) and handlers_of(one).rewrite:
                return []
        return autocasts_inside([*self._open, op])

    def _fakes(self, args: Arguments, kwargs: Options) -> tuple[Arguments, Options]:
        return map_tensors(lambda x: self.memory.alias(x).fake, args, kwargs)

    def _on_fakes(
        self, op: Any, args: Arguments, kwargs: Options, autocasts: list[Any] | None = None
    ) -> Any:
        """PyTorch checks the arguments, and gives the results' types and strides."""
        args, kwargs = self._fakes(args, kwargs)
        kernels, own = self.memory.kernels, handlers_of(op).fake
        try:
            if not (own or autocasts):
                return kernels.call(op, args, kwargs)
            with autocasting(autocasts or [], takes_apart=True):
                return kernels.ask_pytorch(own or op, args, kwargs)
        except DATA_DEPENDENT as error:
            raise Unsupported("shapes that depend on values") from error

    def _reenter(
        self, op: Any, function: Callable[..., Any], args: Arguments, kwargs: Options
    ) -> Any:
        # PyTorch's decompositions and its primitives are defined by one another.
        if self._open.count(op) > 2:
            raise Unsupported(f"a rule for {op}")
        self._open.append(op)
        try:
            with self:
                return function(*args, **kwargs)
        finally:
            self._open.pop()

    def _decompose(self, op: Any, args: Arguments, kwargs: Options) -> Any:
        # First the form that PyTorch's own gradient is taken through.
        function = (
            op.decompose
            if op._can_decompose()
            else decomposition_table.get(op, getattr(op, "impl_aten", None))
        )
        if function is None:
            raise Unsupported(f"a rule for {op}")
        fake_args, fake_kwargs = self._fakes(args, kwargs)
        with autocasting(self._autocasts_inside(op)):
            result = self._reenter(op, function, fake_args, fake_kwargs)
        if handlers_of(op).has_statistics:
            return result[0], *(self._reenter(op, torch.detach, (x,), {}) for x in result[1:])
        return (
            args[0]
            if args and isinstance(args[0], torch.Tensor) and result is fake_args[0]
            else result
        )

    def _apply(self, rule: Rule, op: Any, args: Arguments, kwargs: Options) -> Any:
        result = self._on_fakes(op, args, kwargs, self._autocasts_inside(op))
        source = self.memory.alias(args[0]) if args and isinstance(args[0], torch.Tensor) else None
        if source and result is source.fake:
            return args[0]
        fakes = leaves_in(result)
        if source and torch._C._is_alias_of(fakes[0], source.fake):
            self._add_view(rule, result, args, kwargs)
            return result

        types = [Type.of(fake) for fake in fakes]
        values, options = map_tensors(self.memory.read, args, kwargs)
        operands = leaves_in(values)
        try:
            outputs = leaves_in(rule(types[0], *values, **options))
        except _C.Error as error:
            if isinstance(error, Unsupported):
                raise
            raise Declined(f"these arguments ({str(error).splitlines()[0]})") from error
        for fake, like, output in zip(fakes, types, outputs, strict=True):
            value = conform(output, like)
            if any(map(operator.is_, operands, repeat(value))):
                value = distinct(value)
            if not torch.is_grad_enabled():
                value = _C.stop_gradient(value)
            elif not self.fuses_losses:
                vars(value).pop("factors", None)
            self.memory.add(fake, value)
        return result

    def _stops_gradient(self, viewed: torch.Tensor) -> bool:
        """Under no_grad, a view of a tensor that has no gradient is an ordinary view."""
        return not torch.is_grad_enabled() and self.memory.has_gradient(viewed)

    def _add_view(self, rule: Rule, fake: torch.Tensor, args: Arguments, kwargs: Options) -> None:
        like, parent = Type.of(fake), self.memory.alias(args[0])
        detaches = rule is views.detach or self._stops_gradient(args[0])

        def view(x: _C.Tensor) -> _C.Tensor:
            y = rule(like, x, *args[1:], **kwargs)
            if rule is views.reshape:
                layers.keep_factors(x, y)
            return _C.stop_gradient(y) if detaches else distinct(y) if y is x else y

        inverse: Inverse | None = None
        if undo := views.INVERSES.get(rule):

            def inverse(whole: _C.Tensor, part: _C.Tensor) -> _C.Tensor:
                return undo(Type(whole.dtype, whole.shape, like.device), whole, part, *args[1:])

        self.memory.add_view(fake, parent, view, inverse, detaches=detaches)

    def _as_strided(self, args: Arguments, kwargs: Options) -> torch.Tensor:
        source = self.memory.alias(args[0])
        root = source.root()
        # An input's offset is no part of its signature, so only PyTorch's code may use one.
        if len(args) > 3 and not self._open and self.memory.input_of(root):
            raise Unsupported("offsets into the storage of an input")
        fake = self._on_fakes(aten.as_strided.default, args, kwargs)
        detaches = self._stops_gradient(args[0])
        if source.is_detached() and self.memory.has_gradient(args[0]):
            root = source.history_owner()
        elif source.is_detached():
            detaches = True
        self.add_strided(fake, root.fake, detaches=detaches)
        return fake

    def add_strided(
        self, fake: torch.Tensor, base: torch.Tensor, *, detaches: bool = False
    ) -> None:
        """Makes `fake` the view of `base` that its strides and offset say."""
        like, strides, offset, order = (
            Type.of(fake),
            list(fake.stride()),
            fake.storage_offset() - base.storage_offset(),
            memory_order(base),
        )
        last = offset + sum(
            (extent - 1) * stride for extent, stride in zip(like.shape, strides, strict=True)
        )
        if order is None or (fake.numel() > 0 and not 0 <= offset <= last < base.numel()):
            raise Unsupported("strides over a tensor that is not dense, or past its end")

        def view(x: _C.Tensor) -> _C.Tensor:
            y = views.strided(like, _C.permute(x, order), strides, offset)
            return _C.stop_gradient(y) if detaches else y

        self.memory.add_view(fake, self.memory.alias(base), view, detaches=detaches)

    def _write(self, op: Any, args: Arguments, kwargs: Options) -> Any:
        """An op that works in place, or into `out`, is its plain form and then a write."""
        name = op.overloadpacket.__name__
        outs = [argument.name for argument in op._schema.arguments if argument.is_out]
        plain = op.overloadpacket if outs else getattr(aten, name[:-1], None)
        if (
            op.namespace != "aten"
            or plain is None
            or not (outs or name.endswith("_"))
            or op._can_decompose()
        ):
            return self._decompose(op, args, kwargs)

        targets = [kwargs[out] for out in outs] or [args[0]]
        rest = {key: value for key, value in kwargs.items() if key not in outs}
        if not isinstance(targets[0], torch.Tensor):
            raise Unsupported(f"a rule for {op}")
        if op is aten.detach_.default and self._has_no_history(args[0]):
            return args[0]
        if torch.Tag.inplace_view in op.tags:
            return self._reshape_in_place(op, plain, args, kwargs)
        if not outs:
            self._on_fakes(op, args, kwargs)
        for target, result in zip(
            targets, leaves_in(self._reenter(op, plain, args, rest)), strict=True
        ):
            if outs and target.shape != result.shape:
                raise Unsupported("a way to resize `out`")
            self.memory.write(target, conform(self.memory.read(result), Type.of(target)))
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _has_no_history(self, x: torch.Tensor) -> bool:
        """As the tensor that `torch.tensor` has just made, and detaches."""
        alias = self.memory.alias(x)
        return not (alias.parent or self.memory.input_of(alias) or self.memory.has_gradient(x))

    def _reshape_in_place(
        self, op: Any, plain: Any, args: Arguments, kwargs: Options
    ) -> torch.Tensor:
        """Such as `squeeze_`: the tensor becomes a view of what it was."""
        alias = self.memory.alias(args[0])
        rules = [handlers_of(getattr(plain, overload)).rule for overload in plain.overloads()]
        if not any(rules) or (alias.parent is None and self.memory.input_of(alias)):
            raise Unsupported("a way to change the shape of this tensor in place")
        alias.fake = self._on_fakes(aten.alias.default, args[:1], {})
        self.memory.bind(alias.fake, alias)
        view = self.memory.alias(self._reenter(op, plain, (alias.fake, *args[1:]), kwargs))
        with self.memory.fake_mode:
            op(*args, **kwargs)
        return self.memory.add_view(args[0], view, lambda x: x, lambda _, part: part).fake


def record(function: Callable[[Recorder], Result], savers: set[Site] | None = None) -> Result:
    """Calls `function` with a new recorder. Tensors of ours are good only until it returns.

    With `savers`, it may add to those and raise `NewSavers`.
    """
    results = []

    def call(key: _C.Tensor) -> None:
        recorder = Recorder(key, savers)
        results.append(function(recorder))
        recorder.overwrites.forget()

    with mode_flags_restored:
        _C.record(call)
    return results[0]
