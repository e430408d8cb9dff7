"""Time `gradatim.training_step` beside eager PyTorch and Inductor, on unmodified models.

A model of images is also timed in eager mode with its weights and its batch channels-last. All take
turns in one process, so that a change in the machine's speed meets them alike.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import gradatim
import torch

from peers.torch_models import NAMES, make_task

Step = Callable[[], float]
PEERS = ("eager", "channels-last", "inductor")


def torch_step(name: str, peer: str) -> Step | None:
    """None for channels-last, if the batch holds no image."""
    torch.manual_seed(0)
    task = make_task(name)
    if peer == "channels-last":
        if task.batch[0].dim() != 4:
            return None
        task.model.to(memory_format=torch.channels_last)
        task.batch = tuple(
            x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x
            for x in task.batch
        )
    optimizer = torch.optim.AdamW(task.model.parameters(), lr=1e-5, fused=True)
    loss_of = torch.compile(task.loss) if peer == "inductor" else task.loss

    def step() -> float:
        loss = loss_of(*task.batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


def seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def measure(name: str, rounds: int, peers: list[str]) -> dict[str, float]:
    torch.manual_seed(0)
    task = make_task(name)
    ours = gradatim.training_step(
        task.model, torch.optim.AdamW(task.model.parameters(), lr=1e-5), loss_fn=task.loss
    )
    steps: dict[str, Step] = {"gradatim": lambda: ours(*task.batch).item()}
    steps |= {peer: step for peer in peers if (step := torch_step(name, peer))}

    found = {f"{way}_first": seconds(step) for way, step in steps.items()}
    times = [{way: seconds(step) for way, step in steps.items()} for _ in range(rounds)]
    found |= {way: statistics.median(row[way] for row in times) for way in steps}
    return found | {"capture": ours.capture_seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=NAMES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--alone", nargs="+", choices=PEERS, help="one model in this process, as JSON"
    )
    args = parser.parse_args()
    if args.alone:
        print(json.dumps(measure(args.models[0], args.rounds, args.alone)))
        return

    print(
        "| Model | Step | Eager | Channels-last | Inductor | Gain | First step | "
        "Of that, capture | Inductor's | Gain |"
    )
    print("|---|---|---|---|---|---|---|---|---|---|")
    gains = []
    for name in args.models:
        with tempfile.TemporaryDirectory() as cold:
            caches = {
                "TORCHINDUCTOR_CACHE_DIR": f"{cold}/inductor",
                "GRADATIM_CACHE_DIR": f"{cold}/gradatim",
            }
            command = [sys.executable, __file__, name, f"--rounds={args.rounds}", "--alone", *PEERS]
            row = json.loads(subprocess.check_output(command, env=os.environ | caches))
        gains.append(min(row[peer] for peer in PEERS if peer in row) / row["gradatim"])
        steps = [f"{row[way]:.3f} s" if way in row else "" for way in ("gradatim", *PEERS)]
        print(
            f"| `{name}` | {' | '.join(steps)} | {gains[-1]:.2f}x "
            f"| {row['gradatim_first']:.1f} s | {row['capture']:.1f} s | "
            f"{row['inductor_first']:.1f} s "
            f"| {row['inductor_first'] / row['gradatim_first']:.1f}x |",
            flush=True,
        )
    print(f"\nThe geometric mean of the gains is {statistics.geometric_mean(gains):.2f}x.")


if __name__ == "__main__":
    main()
