"""A step of `gradatim train device=cuda`, beside the same step in PyTorch with Inductor."""

import importlib.util
import itertools
import json
import math
import random
import re
import string
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gpu_check.card import MemoryWatch
from gpu_check.parts import Result, Session, Status
from peers.workloads import WORKLOADS, Llama
from running import duration
from trainer_files import median_step, read_metrics, write_config

# What SmolLM2-135M's config.json has beyond its sizes.
SMOLLM2 = {"max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "rope_theta": 100_000}
# How a byte-level tokenizer writes a space.
SPACE = "\u0120"


def byte_alphabet() -> list[str]:
    """Bytes that are printable stand for themselves, and the rest for letters from U+0100."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    return [chr(code) for code in [*printable, *range(0x100, 0x200 - len(printable))]]


def write_inputs(folder: Path, w: Llama, steps: int) -> list[str]:
    """A model with random weights and a text for so many steps. Returns the keys that name them.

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
        f"train.batch={w.batch}",
        f"data.length={w.length}",
    ]


@dataclass(frozen=True)
class Timing:
    step_s: float
    # From a cold cache, with compiling.
    first_step_s: float
    # As nvidia-smi saw it, or 0.
    peak_mib: int

    def __str__(self) -> str:
        peak = f"{self.peak_mib:,} MiB" if self.peak_mib else "not measured"
        return (
            f"{1000 * self.step_s:.1f} ms a step, first step {duration(self.first_step_s)}, "
            f"peak memory {peak}"
        )


@dataclass
class Benchmark:
    """Its public methods are parts of the check. The last two judge what the first two found."""

    workload: str
    steps: int
    is_simulated: bool
    ours: Timing | None = None
    theirs: Timing | None = None
    promised_mib: int = 0

    def time_gradatim(self, session: Session) -> Result:
        result = session.pinpoint(self._train(session), self._train)
        if result.status is Status.FAILED:
            self.ours = None
        return result

    def _train(self, session: Session) -> Result:
        w = WORKLOADS[self.workload]
        assert isinstance(w, Llama)
        with tempfile.TemporaryDirectory() as name:
            folder, output = Path(name), Path(name, "output")
            keys = [*write_inputs(folder, w, self.steps), f"train.steps={self.steps}"]
            cold = {"GRADATIM_CACHE_DIR": f"{name}/kernels"}
            with MemoryWatch() as memory:
                command = ["gradatim", "train", *keys, "device=cuda", f"output={output}"]
                finished = session.run(command, cold)
            if finished.code != 0:
                return Result(Status.FAILED, finished.cause)
            metrics, step_s = read_metrics(output), median_step(output)
        plan = re.search(r"Compiled in ([\d.]+) s; training needs (\d+) MiB", finished.output)
        if plan is None:
            return Result(Status.FAILED, "the trainer did not say how long it compiled")
        self.ours = Timing(step_s, float(plan[1]) + metrics[0]["seconds"], memory.peak_mib)
        self.promised_mib = int(plan[2])

        # A step that is fast and wrong must not pass. Random weights guess evenly at first.
        losses = [math.nan if line["loss"] is None else line["loss"] for line in metrics]
        learns = math.isclose(losses[0], math.log(w.vocab), rel_tol=0.05) and losses[-1] < losses[0]
        detail = (
            f"{self.ours} ({self.promised_mib:,} planned); loss {losses[0]:.3f} to {losses[-1]:.3f}"
        )
        if not learns or any(line.get("skipped") for line in metrics):
            expected = f"should fall from {math.log(w.vocab):.1f}, with no step skipped"
            return Result(Status.FAILED, f"{detail}, which {expected}")
        return Result(Status.PASSED, detail)

    def time_pytorch(self, session: Session) -> Result:
        if self.is_simulated:
            return Result(Status.SKIPPED, "PyTorch cannot use the simulated GPU")
        for package in ("torch", "transformers"):
            if importlib.util.find_spec(package) is None:
                return Result(Status.SKIPPED, f"{sys.executable} has no {package}")
        with MemoryWatch() as memory:
            finished = session.run([sys.executable, "-m", "peers.torch_gpu_peer", self.workload])
        line = re.search(r'^\{"peer".*', finished.output, re.MULTILINE)
        if finished.code != 0 or line is None:
            return Result(Status.FAILED, finished.cause)
        figures = json.loads(line[0])
        self.theirs = Timing(figures["step_s"], figures["first_step_s"], memory.peak_mib)
        detail = f"{self.theirs} ({figures['allocated_mib']:,} in tensors); {figures['peer']}"
        return Result(Status.PASSED, detail)

    def judge_speed(self, _: Session) -> Result:
        if self.ours is None or self.theirs is None:
            return Result(Status.SKIPPED, "one of the two was not timed")
        speedup = self.theirs.step_s / self.ours.step_s
        status = Status.PASSED if speedup >= 1 else Status.FAILED
        return Result(status, f"{speedup:.2f} times Inductor's speed")

    def judge_memory(self, _: Session) -> Result:
        if self.ours is None:
            return Result(Status.SKIPPED, "the step failed")
        if not self.ours.peak_mib:
            return Result(Status.SKIPPED, "nvidia-smi is missing, or saw no memory in use")
        status = Status.PASSED if self.ours.peak_mib <= self.promised_mib else Status.FAILED
        return Result(status, f"{self.ours.peak_mib:,} MiB of {self.promised_mib:,} planned")
