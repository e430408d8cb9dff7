"""The peers on a GPU. They compile side by side, and are then timed one after another."""

import contextlib
import importlib.util
import json
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpu_check.parts import Finished, Process, Session
from running import Figures

TURNS = 5
# Of a row's time. The rest is kept for timing the peers that are ready by then.
COMPILING_SHARE = 0.8
# Otherwise JAX takes three quarters of the card.
SHARE_THE_CARD = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@dataclass(frozen=True)
class Peer:
    name: str
    # For Python.
    arguments: tuple[str, ...]
    packages: tuple[str, ...]

    def needing(self, *packages: str) -> "Peer":
        return replace(self, packages=self.packages + packages)


TORCH = ("-m", "peers.torch_gpu_peer")
EAGER = Peer("PyTorch eager", TORCH, ("torch",))
INDUCTOR = Peer("Inductor", (*TORCH, "--backend", "inductor"), ("torch",))
GRAPH = Peer("Inductor in a CUDA graph", (*INDUCTOR.arguments, "--cuda-graph"), ("torch",))
CUDNN = Peer("cuDNN's LSTM", (*TORCH, "--fused-lstm"), ("torch",))
JAX = Peer("JAX", ("-m", "peers.jax_peer"), ("jax",))
JAX_UNROLLED = Peer("JAX unrolled by 8", (*JAX.arguments, "--unroll", "8"), ("jax",))


def read_figures(finished: Finished) -> Figures | str:
    """Or why there are none."""
    line = re.search(r'\{"peer".*\}', finished.output)
    return Figures(**json.loads(line[0])) if finished.code == 0 and line else finished.cause


def time_peers(
    session: Session, peers: Sequence[Peer], arguments: Sequence[str]
) -> dict[str, Figures | str]:
    """By each peer's name, its figures or why there are none."""
    found: dict[str, Figures | str] = {}
    running: dict[str, Process] = {}
    now = time.monotonic()
    ready_by = now + COMPILING_SHARE * (session.deadline - now)
    with contextlib.ExitStack() as stack:
        for peer in peers:
            if absent := [name for name in peer.packages if not importlib.util.find_spec(name)]:
                found[peer.name] = f"{sys.executable} has no {absent[0]}"
                continue
            command = [sys.executable, *peer.arguments, *arguments, "--turns"]
            running[peer.name] = stack.enter_context(Process(session, command, SHARE_THE_CARD))
        for process in running.values():
            if not process.wait_for(r"\bready\n", ready_by):
                process.stop()
        for name, process in running.items():
            found[name] = read_figures(process.finish("\n" * TURNS))
    return found
