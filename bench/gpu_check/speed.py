"""Gradatim's step beside the fastest peer's, and the target for each workload."""

import math
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from gpu_check.card import MemoryWatch
from gpu_check.parts import Result, Session, Status
from gpu_check.peer_runs import (
    CUDNN,
    EAGER,
    GRAPH,
    INDUCTOR,
    JAX,
    JAX_UNROLLED,
    TURNS,
    Peer,
    read_figures,
    time_peers,
)
from peers.workloads import WORKLOADS, Llama
from running import Figures


@dataclass(frozen=True)
class Contest:
    workload: str
    peers: tuple[Peer, ...]
    # The least that the fastest peer's time over Gradatim's may be.
    speedup: float
    # In a turn.
    steps: int
    limit_s: float
    # The most that Gradatim's memory over that peer's may be.
    memory_share: float | None = None


LLAMA_PEERS = tuple(peer.needing("transformers") for peer in (EAGER, INDUCTOR, GRAPH))
LORA_PEERS = tuple(peer.needing("peft") for peer in LLAMA_PEERS)
SCAN_PEERS = (JAX, JAX_UNROLLED)
MODELS = [
    Contest("llama-135m-8k", LLAMA_PEERS, 1.15, steps=5, limit_s=160, memory_share=0.85),
    Contest("llama-135m", LLAMA_PEERS, 1.2, steps=10, limit_s=110),
    # Eager mode would not fit on a card of 80 GB beside the other two.
    Contest("llama-1b", LLAMA_PEERS[1:], 1.1, steps=3, limit_s=130),
    Contest("lora-1b", LORA_PEERS, 1.1, steps=3, limit_s=130),
]
SCANS = [
    Contest("gru-scan", (*SCAN_PEERS, GRAPH), 5, steps=20, limit_s=150),
    Contest("ssm-scan", SCAN_PEERS, 5, steps=20, limit_s=90),
    Contest("rk4-scan", SCAN_PEERS, 5, steps=10, limit_s=90),
    Contest("lstm-scan", (*SCAN_PEERS, CUDNN), 1 / 1.5, steps=40, limit_s=90),
    Contest("lstm-wide", (*SCAN_PEERS, CUDNN), 1.5, steps=10, limit_s=120),
]
FIRST_STEP, COLD_LIMIT_S, CACHED_LIMIT_S = "llama-135m-8k", 4, 2
QUICK_LENGTH = 16
# A scan's results are compared with the CPU's. A recurrence can amplify rounding: at its full
# length, the GRU's gradients differ by 1% even between a CPU's targets. So only short scans
# compare those.
SHORT_SCAN, SHORT_TOLERANCE, FULL_LOSS_TOLERANCE = 48, 1e-3, 0.01


def tensor_mib(figures: Figures) -> int | None:
    """Without the context and the libraries' code, on either side."""
    return int(figures.plan["peak_bytes"]) >> 20 if figures.plan else figures.peak_device_mib


def describe(name: str, figures: Figures) -> str:
    memory = "" if (mib := tensor_mib(figures)) is None else f", {mib:,} MiB"
    return f"{name} {1000 * figures.step_s:.2f} ms{memory}, first step {figures.first_step_s:.1f} s"


def judge(contest: Contest, ours: Figures, peers: Mapping[str, Figures | str]) -> Result:
    """A peer that has no figures might have been the fastest, so then there is no verdict."""
    timed = {name: found for name, found in peers.items() if isinstance(found, Figures)}
    ranked = sorted(timed, key=lambda name: timed[name].step_s)
    details = [describe("Gradatim", ours), *(describe(name, timed[name]) for name in ranked)]
    if absent := [f"{name} was not timed: {peers[name]}" for name in peers if name not in timed]:
        return Result(Status.UNMEASURED, "; ".join(details + absent))

    fastest = timed[ranked[0]]
    speedup = fastest.step_s / ours.step_s
    verdict = f"{speedup:.2f} times the speed of {ranked[0]} (at least {contest.speedup:.3g})"
    status = Status.PASSED if speedup >= contest.speedup else Status.FAILED
    if contest.memory_share is not None:
        our_mib, their_mib = tensor_mib(ours), tensor_mib(fastest)
        if our_mib is None or not their_mib:
            return Result(Status.UNMEASURED, "; ".join([*details, "a peak of memory is missing"]))
        verdict += f", in {our_mib / their_mib:.1%} of its memory"
        verdict += f" (at most {contest.memory_share:.0%})"
        if our_mib > contest.memory_share * their_mib:
            status = Status.FAILED
    return Result(status, "; ".join([verdict, *details]))


def judge_first_step(cold: Figures, cached: Figures) -> Result:
    detail = (
        f"{cold.first_step_s:.2f} s cold (at most {COLD_LIMIT_S}), "
        f"{cached.first_step_s:.2f} s from the kernel cache (at most {CACHED_LIMIT_S}); "
        f"{cold.kernels_compiled} and {cached.kernels_compiled} kernels compiled"
    )
    met = cold.first_step_s <= COLD_LIMIT_S and cached.first_step_s <= CACHED_LIMIT_S
    return Result(Status.PASSED if met else Status.FAILED, detail)


def fault_in_training(w: Llama, ours: Figures) -> str | None:
    """Random weights guess about evenly, and steps on one batch then learn it."""
    even = math.log(w.vocab)
    if math.isclose(ours.first_loss, even, rel_tol=0.1) and ours.last_loss < ours.first_loss:
        return None
    return (
        f"the loss went from {ours.first_loss} to {ours.last_loss}, and should fall from {even:.1f}"
    )


def fault_in_short_scan(ours: Figures, on_cpu: Figures) -> str | None:
    found, expected = ([f.last_loss, *f.gradient_norms] for f in (ours, on_cpu))
    pairs = zip(found, expected, strict=True)
    if all(math.isclose(a, b, rel_tol=SHORT_TOLERANCE) for a, b in pairs):
        return None
    return f"the loss and the gradients' norms are {found}, but on the CPU {expected}"


def arguments(workload: str, device: str, steps: int, length: int | None) -> list[str]:
    """Gradatim's program and the peers take the same."""
    resized = ["--length", str(length)] if length else []
    return [workload, "--device", device, "--steps", str(steps), *resized]


def run_gradatim(session: Session, options: list[str], cache: str | None = None) -> Figures | str:
    """With no folder for the kernel cache, from an empty one."""
    command = ["gradatim-bench", *options]
    if isinstance(WORKLOADS[options[0]], Llama):
        command.append("--bf16")
    if cache is None:
        return read_figures(session.run(command))
    return read_figures(session.run([*command, "--keep-cache"], {"GRADATIM_CACHE_DIR": cache}))


@dataclass(frozen=True)
class Bench:
    """`compare` and `time_first_step` are rows of the check."""

    quick: bool
    is_simulated: bool

    @property
    def length(self) -> int | None:
        return QUICK_LENGTH if self.quick else None

    def stand_in(self, workload: str) -> str:
        w = WORKLOADS[workload]
        if not self.quick or not isinstance(w, Llama):
            return workload
        return "lora-tiny" if w.lora_rank else "llama-tiny"

    def compare(self, contest: Contest, session: Session) -> Result:
        run = partial(self._compare, contest)
        return session.pinpoint(run(session), run)

    def _compare(self, contest: Contest, session: Session) -> Result:
        workload, steps = self.stand_in(contest.workload), 1 if self.quick else contest.steps
        all_steps = 1 if self.quick else TURNS * steps
        # Before the peers start, so that it has the card and the cores to itself.
        with MemoryWatch() as memory:
            ours = run_gradatim(session, arguments(workload, "cuda", all_steps, self.length))
        if isinstance(ours, str):
            return Result(Status.FAILED, ours)
        # A step that is fast and wrong must not pass.
        if fault := self._fault(session, workload, ours):
            return Result(Status.FAILED, fault)
        if self.is_simulated:
            return Result(
                Status.UNMEASURED, "it ran and its results passed, but the GPU is simulated"
            )

        peers = time_peers(session, contest.peers, arguments(workload, "cuda", steps, self.length))
        result = self._at_full_size_only(judge(contest, ours, peers))
        seen = f"; nvidia-smi saw Gradatim take {memory.peak_mib:,} MiB" if memory.peak_mib else ""
        return Result(result.status, result.detail + seen)

    def time_first_step(self, session: Session) -> Result:
        runs, options = [], arguments(self.stand_in(FIRST_STEP), "cuda", 1, self.length)
        with tempfile.TemporaryDirectory() as cache:
            for _ in ("cold", "cached"):
                figures = run_gradatim(session, options, cache)
                if isinstance(figures, str):
                    return Result(Status.FAILED, figures)
                runs.append(figures)
        return self._at_full_size_only(judge_first_step(*runs))

    def _at_full_size_only(self, result: Result) -> Result:
        """The targets are for the workloads themselves, on a card."""
        return (
            Result(Status.UNMEASURED, result.detail) if self.quick or self.is_simulated else result
        )

    def _fault(self, session: Session, workload: str, ours: Figures) -> str | None:
        w = WORKLOADS[workload]
        if isinstance(w, Llama):
            return fault_in_training(w, ours)
        on_cpu = run_gradatim(session, arguments(workload, "cpu", 1, self.length))
        if isinstance(on_cpu, str):
            return f"on the CPU it {on_cpu}"
        if self.quick:
            return fault_in_short_scan(ours, on_cpu)
        if not math.isclose(ours.last_loss, on_cpu.last_loss, rel_tol=FULL_LOSS_TOLERANCE):
            return f"the loss is {ours.last_loss}, but on the CPU {on_cpu.last_loss}"
        short = []
        for device in ("cuda", "cpu"):
            figures = run_gradatim(session, arguments(workload, device, 1, SHORT_SCAN))
            if isinstance(figures, str):
                return f"at length {SHORT_SCAN} on {device} it {figures}"
            short.append(figures)
        return fault_in_short_scan(*short)
