"""Captured code as one node of PyTorch's autograd, with its effects on the caller's tensors."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from gradatim import _C
from gradatim._torch.memory import Alias, Input, SharedMemory
from gradatim._torch.recorder import Recorder, record
from gradatim._torch.running import draw_key, output_types, run
from gradatim._torch.types import (
    TORCH_DTYPES,
    Type,
    has_storage,
    is_floating,
    memory_order,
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
            self.like.shape, self.strides, dtype=TORCH_DTYPES[self.like.dtype], device="cpu"
        )


def whole_storage(position: int, arguments: list[Any]) -> torch.Tensor:
    x = arguments[position]
    return x.as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0)


class CompiledFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: "Function", *inputs: torch.Tensor) -> Any:
        arguments, results, saved = function.run_forward(list(inputs))
        # A written input is about to lose the value that the gradient needs.
        kept = [
            arguments[i].clone() if i in function.written else arguments[i] for i in function.kept
        ]
        ctx.function = function
        ctx.save_for_backward(*kept, *saved)
        ctx.mark_non_differentiable(
            *(y for i, y in enumerate(results) if i not in function.differentiable)
        )
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Any:
        function: Function = ctx.function
        if torch.is_grad_enabled():
            raise _C.Error(
                "a function compiled by Gradatim has no second derivative; "
                "leave create_graph off, or do not compile it"
            )
        if not all(map(has_storage, cotangents)):
            raise _C.Error("a function compiled by Gradatim takes no batched gradients")
        gradients = [like.empty() for like in function.gradient_types]
        given = [cotangents[i].contiguous() for i in function.differentiable]
        run(function.runner, function.backward, [*ctx.saved_tensors, *given], gradients)
        by_input = dict(zip(function.reached, gradients, strict=True))
        return None, *(by_input.get(i) for i in range(len(function.fetches)))


class Function:
    """`code` on arguments like these.

    It takes and returns what `code` does, and writes what that writes.
    """

    forward: _C.Graph
    backward: _C.Graph

    def __init__(self, code: Callable[[Recorder], Any], arguments: list[Any]) -> None:
        self.runner = _C.Runner(memory_budget=0, precision=_C.DType.f32, is_step=False)
        self.saved_types: list[Type] = []
        self.merges_storages = False
        self.fuses_losses = True
        while not record(lambda recorder: self._capture(recorder, code, arguments)):
            pass

    def _capture(
        self, recorder: Recorder, code: Callable[[Recorder], Any], arguments: list[Any]
    ) -> bool:
        """False if it changed a setting, and the code must be captured again."""
        memory, grad_mode = recorder.memory, torch.is_grad_enabled()
        recorder.fuses_losses = self.fuses_losses
        fetches = self._merge(recorder, arguments) if self.merges_storages else {}
        try:
            with recorder.listening():
                leaves, self.structure = tree_flatten(code(recorder))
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
        results: list[Alias] = []
        sharers = Counter(alias.storage for alias in set(made))
        self.rebuilds = [
            self._rebuild(recorder, leaf, positions, sharers, results) for leaf in leaves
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
        self._make_graphs(recorder, memory.inputs, values)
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

    def _make_graphs(
        self, recorder: Recorder, inputs: list[Input], values: list[_C.Tensor]
    ) -> None:
        self.draws = _C.next_random_key() is not None
        arguments = [given.placeholder for given in inputs] + [recorder.key] * self.draws
        results = [
            _C.permute(value, layout.order)
            for value, layout in zip(values, self.layouts, strict=True)
        ]
        wanted = [i for i, given in enumerate(inputs) if given.real.requires_grad]
        leaves = [arguments[i] for i in wanted]
        self.differentiable = [
            i for i, y in enumerate(values) if is_floating(y.dtype) and _C.has_gradient(y, leaves)
        ]
        if not self.differentiable:
            self.forward = _C.make_graph(arguments, results, [])
            return

        cotangents = [_C.placeholder(values[i].dtype, values[i].shape) for i in self.differentiable]
        gradients = _C.gradients([values[i] for i in self.differentiable], leaves, cotangents)
        self.reached = [i for i, gradient in zip(wanted, gradients, strict=True) if gradient]
        joint = _C.make_graph(arguments + cotangents, results + list(filter(None, gradients)), [])
        self.forward, self.backward, self.kept = _C.separate(joint, len(arguments), len(results))
        self.saved_types = output_types(self.forward)[len(results) :]
        self.gradient_types = output_types(self.backward)

    def run_forward(self, inputs: Tensors) -> tuple[Tensors, Tensors, Tensors]:
        """Returns the program's arguments, its results, and what it saves."""
        arguments = [x.contiguous() for x in inputs] + ([draw_key()] if self.draws else [])
        results = [layout.empty() for layout in self.layouts]
        saved = [like.empty_on_huge_pages() for like in self.saved_types]
        in_order = [
            y.permute(layout.order) for y, layout in zip(results, self.layouts, strict=True)
        ]
        run(self.runner, self.forward, arguments, in_order + saved)
        return arguments, results, saved

    def __call__(self, arguments: list[Any]) -> Any:
        inputs = [fetch(arguments) for fetch in self.fetches]
        with torch.set_grad_enabled(bool(self.differentiable)):
            results = (
                list(CompiledFunction.apply(self, *inputs))
                if self.differentiable
                else self.run_forward(inputs)[1]
            )
        for i, (result, is_tracked, is_announced) in self.written.items():
            with torch.set_grad_enabled(is_tracked):
                (inputs[i] if is_announced else inputs[i].data).copy_(results[result])
        with torch.enable_grad():
            leaves = [rebuild(arguments, inputs, results) for rebuild in self.rebuilds]
        torch.set_grad_enabled(self.grad_mode)
        return tree_unflatten(leaves, self.structure)
