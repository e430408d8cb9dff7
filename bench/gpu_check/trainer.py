"""`gradatim train device=cuda` learns, keeps to its plan, and does the same on two cards."""

import itertools
import json
import math
import random
import re
import string
import tempfile
from pathlib import Path
from typing import Any

from gpu_check.card import MemoryWatch
from gpu_check.parts import Result, Session, Status
from peers.workloads import Llama
from running import duration
from trainer_files import median_step, read_metrics, write_config

TRAIN = ["gradatim", "train", "device=cuda"]
RANKS_TOLERANCE = 1e-3
# What SmolLM2-135M's config.json has beyond its sizes.
SMOLLM2 = {"max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "rope_theta": 100_000}
# How a byte-level tokenizer writes a space.
SPACE = "\u0120"


def byte_alphabet() -> list[str]:
    """Bytes that are printable stand for themselves, and the rest for letters from U+0100."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    return [chr(code) for code in [*printable, *range(0x100, 0x200 - len(printable))]]


def write_inputs(folder: Path, w: Llama, steps: int) -> list[str]:
    """A model with random weights and a text for so many steps. Returns the keys for that run.

    Each word is a token, and words follow Zipf's law as in a book: the time of the embedding's
    gradient depends on how often tokens repeat.
    """
    write_config(folder, w, **SMOLLM2)
    alphabet = byte_alphabet()
    spellings = (
        "".join(letters)
        for length in itertools.count(1)
        for letters in itertools.product(string.ascii_letters, repeat=length)
    )
    words = [SPACE + word for word in itertools.islice(spellings, w.vocab - len(alphabet))]
    tokenizer = {
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "decoder": {"type": "ByteLevel"},
        "model": {
            "type": "BPE",
            "vocab": {token: i for i, token in enumerate(alphabet + words)},
            "merges": [[word[:-1], word[-1]] for word in words],
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    # A vocabulary of bytes has no room for words.
    tokens = words or string.ascii_letters
    weights = [1 / rank for rank in range(1, len(tokens) + 1)]
    text = random.Random(0).choices(tokens, weights, k=(steps + 1) * w.batch * w.length)
    (folder / "book.txt").write_text("".join(text).replace(SPACE, " "))
    return [
        f"model.name={folder}",
        f"data.train={folder / 'book.txt'}",
        f"data.length={w.length}",
        f"train.steps={steps}",
    ]


def column(metrics: list[Any], key: str) -> list[float]:
    return [math.nan if line[key] is None else line[key] for line in metrics]


def check_run(session: Session, w: Llama, steps: int) -> Result:
    """With the trainer's defaults, which clip the gradients."""
    with tempfile.TemporaryDirectory() as name:
        folder, output = Path(name), Path(name, "output")
        keys = [*write_inputs(folder, w, steps), f"train.batch={w.batch}", f"output={output}"]
        with MemoryWatch() as memory:
            finished = session.run([*TRAIN, *keys])
        if finished.code != 0:
            return Result(Status.FAILED, finished.cause)
        metrics, step_s = read_metrics(output), median_step(output)
    plan = re.search(r"training needs (\d+) MiB", finished.output)
    if plan is None:
        return Result(Status.FAILED, "the trainer did not say how much memory it needs")
    return judge_run(w, metrics, step_s, memory.peak_mib, int(plan[1]))


def judge_run(
    w: Llama, metrics: list[Any], step_s: float, peak_mib: int, planned_mib: int
) -> Result:
    """The peak is 0 if it was not measured."""
    losses = column(metrics, "loss")
    peak = f"{peak_mib:,} MiB on the card" if peak_mib else "nvidia-smi saw no memory in use"
    detail = (
        f"{duration(step_s)} a step; {peak}, of {planned_mib:,} MiB planned; "
        f"loss {losses[0]:.3f} to {losses[-1]:.3f}"
    )
    # Random weights guess evenly at first.
    learns = math.isclose(losses[0], math.log(w.vocab), rel_tol=0.05) and losses[-1] < losses[0]
    if not learns or any(line.get("skipped") for line in metrics):
        expected = f"should fall from {math.log(w.vocab):.1f}, with no step skipped"
        return Result(Status.FAILED, f"{detail}, which {expected}")
    if not peak_mib:
        return Result(Status.UNMEASURED, detail)
    return Result(Status.PASSED if peak_mib <= planned_mib else Status.FAILED, detail)


def check_two_ranks(session: Session, w: Llama, steps: int) -> Result:
    """In f32, since bf16's rounding would hide a small mistake."""
    layouts = {
        "one process": [f"train.batch={w.batch}"],
        "two ranks": [f"train.batch={w.batch // 2}", "cluster.ranks=2", "model.sharding=zero3"],
    }
    runs = []
    with tempfile.TemporaryDirectory() as name:
        keys = [*write_inputs(Path(name), w, steps), "train.precision=f32", "optimizer.lr=1e-3"]
        for number, (layout, own) in enumerate(layouts.items()):
            output = Path(name, f"output-{number}")
            finished = session.run([*TRAIN, *keys, *own, f"output={output}"])
            if finished.code != 0:
                return Result(Status.FAILED, f"{layout}: {finished.cause}")
            runs.append(read_metrics(output))
    return judge_ranks(*runs)


def judge_ranks(alone: list[Any], sharded: list[Any]) -> Result:
    if [line["tokens"] for line in alone] != [line["tokens"] for line in sharded]:
        return Result(Status.FAILED, "the ranks did not take the steps and tokens of one process")
    errors = [
        abs(theirs / ours - 1)
        for key in ("loss", "grad_norm")
        for ours, theirs in zip(column(alone, key), column(sharded, key), strict=True)
    ]
    if any(map(math.isnan, errors)):
        return Result(Status.FAILED, "a loss or a gradient norm is not finite")
    detail = (
        f"over {len(alone)} steps, losses and gradient norms differ from one process's by "
        f"{max(errors):.1e} (at most {RANKS_TOLERANCE:.0e})"
    )
    return Result(Status.PASSED if max(errors) <= RANKS_TOLERANCE else Status.FAILED, detail)
