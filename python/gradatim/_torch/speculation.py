"""Python that reads a tensor's value while it is captured.

A *probe*, the part of the graph behind that value, computes it at once. The code goes on with it,
and the graph gets a check that later calls have the same value. Such a value is a *decision*, and
the decisions of one call are its *path*.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.dlpack import to_dlpack

from gradatim import _C
from gradatim._torch.memory import Memory
from gradatim._torch.programs import Programs
from gradatim._torch.rules.table import cast, flat
from gradatim._torch.running import output_types, run
from gradatim._torch.types import Unsupported, is_floating, working_dtype

# Gives one input of a graph, for a call.
Fetch = Callable[[Any], torch.Tensor]
# The interpreter is slower than a program, but for so little work it ends before a compiler would.
MAX_INTERPRETED_SECONDS = 50e-6
WRONG_PATH = (
    "a value that the Python read differs from when it was captured, and a step file holds only "
    "that one path; use torch.where for the branch"
)


@contextmanager
def on_real_tensors() -> Iterator[None]:
    """Suspends the capture."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


def bits_of(value: torch.Tensor) -> bytes:
    return bytes(value.reshape(-1).view(torch.uint8).numpy().tobytes()) if value.numel() else b""


@dataclass
class Decision:
    probe: _C.Graph
    inputs: list[Fetch]
    is_small: bool
    is_random: bool
    # The user's file and line.
    place: tuple[str, int]
    # Whether its capture gave the code stand-ins.
    defers: bool
    value: torch.Tensor = field(init=False)
    bits: bytes = field(init=False)

    def bits_for(self, value: torch.Tensor) -> bytes:
        """Without stand-ins the same code reads other values, which must not pass for these."""
        return bytes([self.defers]) + bits_of(value)


class Prober:
    """Runs probes, in the workspace and under the budget of their step."""

    def __init__(self, runner: _C.Runner) -> None:
        self._runner = runner
        self._programs = Programs()
        # While true, the checks pass: probes have found the path. A probe and its step are fused
        # differently, so on a borderline their roundings could disagree for ever.
        self.is_path_known = torch.zeros((), dtype=torch.bool, device="cpu")

    def compute(self, decision: Decision, call: Any) -> torch.Tensor:
        with on_real_tensors():
            inputs = [fetch(call).detach().contiguous() for fetch in decision.inputs]
            (like,) = output_types(decision.probe)
            value = like.empty()
            if decision.is_small:
                _C.interpret(decision.probe, [to_dlpack(x.cpu()) for x in inputs], to_dlpack(value))
            else:
                graph, numbers = self._programs.choose(decision.probe)
                run(self._runner, graph, inputs + numbers, [value])
            return value

    def follows(self, decisions: list[Decision], call: Any, path: list[bytes]) -> bool:
        """Whether the call makes these decisions. `path` has its first ones, and gains more."""
        for decision in decisions[len(path) :]:
            path.append(decision.bits_for(self.compute(decision, call)))
            if path[-1] != decision.bits:
                return False
        return True

    @contextmanager
    def on_known_path(self) -> Iterator[None]:
        self.is_path_known.fill_(True)
        try:
            yield
        finally:
            self.is_path_known.fill_(False)


def are_identical(a: _C.Tensor, b: _C.Tensor) -> _C.Tensor:
    """Whether Python could not tell them apart: NaN equals itself, and 0.0 differs from -0.0."""
    if not is_floating(a.dtype):
        return _C.all(_C.eq(flat(a), flat(b)), [0])
    a, b = (flat(cast(x, working_dtype(x.dtype))) for x in (a, b))
    return _C.all((_C.eq(a, b) & _C.eq(1 / a, 1 / b)) | (_C.isnan(a) & _C.isnan(b)), [0])


class Speculation:
    """That of one capture."""

    def __init__(
        self,
        memory: Memory,
        sources: Callable[[], dict[_C.Tensor, Fetch]],
        key: _C.Tensor,
        prober: Prober,
        call: Any,
        earlier: list[Decision] | None,
        *,
        defers: bool,
    ) -> None:
        """`sources` gives the graph's inputs so far, of which one is the random `key`.

        With `earlier` decisions it takes their path, and needs no data.
        """
        self._memory = memory
        self._sources = sources
        self._key = key
        self._prober = prober
        self._call = call
        self._earlier = earlier
        # Whether the code may get stand-ins for values, and whether it has.
        self.defers = defers
        self.has_deferred = False
        self.decisions: list[Decision] = []
        # Raises for a value that is not to be read.
        self.check: Callable[[_C.Tensor], None] = lambda _: None
        self._values: dict[_C.Tensor, torch.Tensor] = {}

    def read(self, x: torch.Tensor, place: tuple[str, int]) -> torch.Tensor:
        """A real tensor on the CPU, with the value that `x` has in this call."""
        value = self._memory.read(x)
        if value in self._values:
            return self._values[value]
        self.check(value)
        sources = self._sources()
        found = _C.make_probe(value, list(sources))
        if found is None:
            raise Unsupported(
                "a way to read a value inside a scan or a pure function; use torch.where"
            )
        probe, positions, seconds = found
        placeholders = list(map(list(sources).__getitem__, positions))
        is_random = any(one is self._key for one in placeholders)
        inputs = [sources[one] for one in placeholders]
        is_small = seconds < MAX_INTERPRETED_SECONDS
        decision = Decision(probe, inputs, is_small, is_random, place, self.defers)
        real = decision.value = self._decide(decision)
        if inputs:
            with on_real_tensors():
                decision.bits = decision.bits_for(real)
            self.decisions.append(decision)
            is_same = are_identical(value, self._memory.read(real))
            _C.check(is_same | self._memory.read(self._prober.is_path_known), WRONG_PATH)
        # Inside a body the check is made once for each step, and there may be no step.
        if self._memory.depth == 0:
            self._values[value] = real
        return real

    def _decide(self, decision: Decision) -> torch.Tensor:
        if self._earlier is None or not decision.inputs:
            return self._prober.compute(decision, self._call)
        remaining = self._earlier[len(self.decisions) :]
        if remaining and remaining[0].place == decision.place:
            return remaining[0].value
        raise _C.Error(
            "the code reads other values in its next call, which a step file cannot repeat; if "
            "that happens only once, call the code once more first"
        )
