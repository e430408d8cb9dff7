"""A piece of a graph as compiled programs, with its effects on the caller's tensors."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from gradatim import _C
from gradatim._torch.derivatives import Backward, CompiledFunction
from gradatim._torch.gradients.overwrites import NewSavers, Site, refusal
from gradatim._torch.memory import Alias, SharedMemory
from gradatim._torch.piece import Piece
from gradatim._torch.recorder import Recorder, record
from gradatim._torch.routing import Routes
from gradatim._torch.running import draw_key, output_types, refuse_unusable_gpus, run
from gradatim._torch.switches import undone_on_error
from gradatim._torch.types import (
    CPU,
    TORCH_DTYPES,
    Type,
    Unsupported,
    autocast_as,
    has_storage,
    is_floating,
    memory_order,
    modes,
    storage_of,
)

Tensors = list[torch.Tensor]
# These compute a value for one call, from its arguments, inputs and the program's results.
Fetch = Callable[[list[Any]], torch.Tensor]
Rebuild = Callable[[list[Any], Tensors, Tensors], Any]


@dataclass
class Layout:
    """A result has the strides that PyTorch would give it, so the same views are possible."""

    like: Type
    strides: tuple[int, ...] | None
    order: list[int]

    @staticmethod
    def of(fake: torch.Tensor) -> "Layout":
        order = memory_order(fake)
        return Layout(
            Type.of(fake),
            None if order is None else fake.stride(),
            order or list(range(fake.dim())),
        )

    def empty(self) -> torch.Tensor:
        if self.strides is None:
            return self.like.empty()
        return torch.empty_strided(
            self.like.shape,
            self.strides,
            dtype=TORCH_DTYPES[self.like.dtype],
            device=self.like.device,
        )


def whole_storage(position: int, arguments: list[Any]) -> torch.Tensor:
    x = arguments[position]
    return x.as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0)


def stand_in(x: Any, index: int | None) -> Callable[[Tensors], Any]:
    """Gives an argument like `x` from the inputs. If it is not one, only its type matters."""
    if index is not None:
        return lambda inputs: inputs[index]
    if not isinstance(x, torch.Tensor):
        return lambda _: x
    shape, dtype, device = x.shape, x.dtype, x.device
    return lambda _: torch.empty(shape, dtype=dtype, device=device)


class Function:
    """`piece` on arguments like these.

    It takes and returns what `piece` does, and writes what that writes.
    """

    forward: _C.Graph
    backward: Backward

    def __init__(self, piece: Piece, arguments: list[Any]) -> None:
        refuse_unusable_gpus(x.device for x in arguments if isinstance(x, torch.Tensor))
        self.piece = piece
        self.modes = modes()
        self.runner = _C.Runner(memory_budget=0, precision=_C.DType.f32, is_step=False)
        self.saved_types: list[Type] = []
        self.merges_storages = False
        self.fuses_losses = True
        savers: set[Site] = set()
        while True:
            try:
                if record(lambda recorder: self._capture(recorder, arguments), savers):
                    break
            except NewSavers:
                continue
            except Unsupported as error:
                # Splitting the piece would part the write from the op that has to see it.
                if savers:
                    raise refusal(*min(savers)) from error
                raise

    def _capture(self, recorder: Recorder, arguments: list[Any]) -> bool:
        """False if it changed a setting, and the code must be captured again."""
        memory, grad_mode = recorder.memory, torch.is_grad_enabled()
        recorder.fuses_losses = self.fuses_losses
        fetches = self._merge(recorder, arguments) if self.merges_storages else {}
        try:
            with recorder.listening(), undone_on_error():
                leaves, self.structure = tree_flatten(self.piece.record(arguments, recorder))
            self.grad_mode = torch.is_grad_enabled()
        except SharedMemory:
            if self.merges_storages:
                raise
            self.merges_storages = True
            return False
        finally:
            torch.set_grad_enabled(grad_mode)

        positions = {id(x): i for i, x in enumerate(arguments)}
        made = [
            memory.alias(leaf)
            for leaf in leaves
            if isinstance(leaf, torch.Tensor) and id(leaf) not in positions
        ]
        # Logits that are returned are computed anyway, so their loss need not compute them again.
        if self.fuses_losses and any(
            hasattr(getattr(alias.read(), "factors", [0])[-1], "feeds_loss") for alias in made
        ):
            self.fuses_losses = False
            return False

        self.fetches = [
            fetches.get(id(given.real)) or self._fetch(given.real, positions)
            for given in memory.inputs
        ]
        # For each input, its position among the arguments. A constant of the piece has none.
        self.positions = [positions.get(id(given.real)) for given in memory.inputs]
        # What `run_in_pytorch` passes for each argument.
        indices = {id(given.real): i for i, given in enumerate(memory.inputs)}
        self.stand_ins = [stand_in(x, indices.get(id(x))) for x in arguments]
        results: list[Alias] = []
        sharers = Counter(alias.storage for alias in set(made))
        self.rebuilds = [
            self._rebuild(recorder, leaf, positions, sharers, results) for leaf in leaves
        ]
        aliases = [
            memory.alias(x) if isinstance(x, torch.Tensor) and id(x) not in positions else None
            for x in leaves
        ]
        roots = [alias and alias.root() for alias in aliases]
        # For each result so far: a leaf, and whether the result is only the base of that.
        self.result_leaves = [
            (aliases.index(alias), False) if alias in aliases else (roots.index(alias), True)
            for alias in results
        ]
        # For each input that is written: the result with its value, and whether autograd and the
        # version counter hear of it.
        self.written: dict[int, tuple[int, bool, bool]] = {}
        values = [alias.read() for alias in results]
        for i, given in enumerate(memory.inputs):
            if given.is_written():
                is_tracked = given.alias.storage.is_tracked
                self.written[i] = len(results), is_tracked, given.alias.storage.is_announced
                results.append(given.alias)
                values.append(
                    given.alias.read() if is_tracked else _C.stop_gradient(given.alias.read())
                )
        self.layouts = [Layout.of(alias.fake) for alias in results]
        self._make_graphs(recorder, arguments, values)
        return True

    @staticmethod
    def _merge(recorder: Recorder, arguments: list[Any]) -> dict[int, Fetch]:
        """Makes arguments that lie in one storage views of one input, which is all of it."""
        groups: dict[int, list[int]] = {}
        for i, x in enumerate(arguments):
            if isinstance(x, torch.Tensor) and has_storage(x):
                groups.setdefault(storage_of(x), []).append(i)

        memory = recorder.memory
        fetches: dict[int, Fetch] = {}
        for group in groups.values():
            members = {id(arguments[i]): arguments[i] for i in group}.values()
            if (
                len(members) == 1
                or any(x.requires_grad for x in members)
                or len({x.dtype for x in members}) > 1
            ):
                continue
            whole = memory.add_input(whole_storage(group[0], arguments))
            fetches[id(whole.real)] = partial(whole_storage, group[0])
            for x in members:
                with memory.fake_mode:
                    fake = whole.alias.fake.as_strided(x.shape, x.stride(), x.storage_offset())
                recorder.add_strided(fake, whole.alias.fake)
                memory.bind(x, memory.alias(fake))
        return fetches

    @staticmethod
    def _fetch(real: torch.Tensor, positions: dict[int, int]) -> Fetch:
        position = positions.get(id(real))
        return (lambda _: real) if position is None else (lambda arguments: arguments[position])

    @staticmethod
    def _rebuild(
        recorder: Recorder,
        leaf: Any,
        positions: dict[int, int],
        sharers: Counter[Any],
        results: list[Alias],
    ) -> Rebuild:
        if not isinstance(leaf, torch.Tensor):
            return lambda *_: leaf
        if (position := positions.get(id(leaf))) is not None:
            return lambda arguments, *_: arguments[position]

        alias = recorder.memory.alias(leaf)
        given = recorder.memory.input_of(alias)
        # No view that PyTorch could make of the base would have the right gradient.
        stands_alone = recorder.memory.has_gradient(leaf) and (
            alias.is_detached() or (given is not None and 0 in given.real.stride())
        )
        if given and not stands_alone:
            index = recorder.memory.inputs.index(given)
        else:
            computed = alias.root() if sharers[alias.storage] > 1 and not stands_alone else alias
            if computed not in results:
                results.append(computed)
            index = results.index(computed)
            if computed is alias:
                return lambda _, __, outputs: outputs[index]

        # A view of an input, or of what another result views, is made again by PyTorch.
        shape, strides, offset = alias.fake.shape, alias.fake.stride(), alias.fake.storage_offset()
        is_of_input, is_detached = given is not None, alias.is_detached()

        def view(_: list[Any], inputs: Tensors, outputs: Tensors) -> torch.Tensor:
            base = (inputs if is_of_input else outputs)[index]
            return (base.detach() if is_detached else base).as_strided(
                shape, strides, base.storage_offset() + offset
            )

        return view

    def _make_graphs(self, recorder: Recorder, given: list[Any], values: list[_C.Tensor]) -> None:
        inputs = recorder.memory.inputs
        self.draws = _C.next_random_key() is not None
        arguments = [x.placeholder for x in inputs] + [recorder.key] * self.draws
        results = [
            _C.permute(value, layout.order)
            for value, layout in zip(values, self.layouts, strict=True)
        ]
        wanted = [i for i, x in enumerate(inputs) if x.real.requires_grad]
        leaves = [arguments[i] for i in wanted]
        sources = {
            i: {wanted[k] for k in found}
            for i, y in enumerate(values)
            if is_floating(y.dtype) and (found := _C.gradient_sources(y, leaves))
        }
        self.differentiable = list(sources)
        if not sources:
            self.forward = _C.make_graph(arguments, results, [])
            return

        cotangents = [_C.placeholder(values[i].dtype, values[i].shape) for i in sources]
        with recorder.listening():
            gradients = recorder.engine.gradients([values[i] for i in sources], leaves, cotangents)
        reached = {
            i: Type.of(inputs[i].real)
            for i, gradient in zip(wanted, gradients, strict=True)
            if gradient
        }
        joint = _C.make_graph(arguments + cotangents, results + list(filter(None, gradients)), [])
        # The caller may change any input that eager mode would not save.
        transient = self._transient(given)
        self.held = [i for i in range(len(arguments)) if i not in transient]
        device = recorder.memory.device
        self.forward, backward, self.kept = _C.separate(
            joint, len(arguments), len(results), sorted(transient), device != CPU
        )
        self.saved_types = output_types(self.forward, device)[len(results) :]
        self.backward = Backward(backward, len(self.kept) + len(self.saved_types), reached, sources)
        self.routes = Routes(sources)

    def _transient(self, arguments: list[Any]) -> set[int]:
        """The inputs that the backward pass may not read. It gets a copy of a written one."""
        if self.merges_storages:
            return set(range(len(self.positions))) - set(self.written)
        written = {position for i in self.written if (position := self.positions[i]) is not None}
        stable = self.piece.saved_in_eager(arguments, written) | written | {None}
        return {i for i, position in enumerate(self.positions) if position not in stable}

    def run_forward(self, arguments: Tensors) -> tuple[Tensors, Tensors]:
        """From the inputs and any random key, to the program's results and what it saves."""
        results = [layout.empty() for layout in self.layouts]
        saved = [like.empty_on_huge_pages() for like in self.saved_types]
        in_order = [
            y.permute(layout.order) for y, layout in zip(results, self.layouts, strict=True)
        ]
        run(self.runner, self.forward, [x.contiguous() for x in arguments], in_order + saved)
        return results, saved

    def run_in_pytorch(self, inputs: Tensors) -> Tensors:
        """The results of `run_forward`, with their history. It writes to no input."""
        inputs = [x.clone() if i in self.written else x for i, x in enumerate(inputs)]
        arguments = [make(inputs) for make in self.stand_ins]
        with (
            torch.set_grad_enabled(self.modes.is_grad_enabled),
            autocast_as(self.modes),
            undone_on_error(),
        ):
            leaves = tree_leaves(self.piece.run(arguments))
        results = []
        for (i, is_base), layout in zip(self.result_leaves, self.layouts, strict=False):
            y = leaves[i]
            if is_base:
                y = (y if y._base is None else y._base).as_strided(
                    layout.like.shape, layout.strides, 0
                )
            results.append(y)
        return results + [inputs[i] for i in self.written]

    def _write(self, inputs: Tensors, results: Tensors, *, tracked: bool = False) -> None:
        """Makes the writes that autograd tracks, or else the others."""
        for i, (result, is_tracked, is_announced) in self.written.items():
            has_history = result in self.differentiable or inputs[i].requires_grad
            if (is_tracked and has_history) == tracked:
                with torch.set_grad_enabled(tracked):
                    (inputs[i] if is_announced else inputs[i].data).copy_(results[result])

    def __call__(self, arguments: list[Any]) -> Any:
        inputs = [fetch(arguments) for fetch in self.fetches]
        key = [draw_key()] if self.draws else []
        write = partial(self._write, inputs)
        with torch.set_grad_enabled(bool(self.differentiable)):
            if self.differentiable:
                # A written input is about to lose the value that the gradient needs.
                old = [x.clone() if i in self.written else x for i, x in enumerate(inputs)]
                results = list(CompiledFunction.apply(self, write, *old, *key))
                results = self.routes.connect(old, results)
            else:
                results, _ = self.run_forward(inputs + key)
                write(results)
        write(results, tracked=True)
        with torch.enable_grad():
            leaves = [rebuild(arguments, inputs, results) for rebuild in self.rebuilds]
        torch.set_grad_enabled(self.grad_mode)
        return tree_unflatten(leaves, self.structure)
