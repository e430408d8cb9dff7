"""What the plans for a GPU move, launch and hold, and what ptxas makes of their kernels.

It needs no GPU, and times nothing: every figure is planned. It fails if a target is missed.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from peers.workloads import Llama
from running import table, verdict
from trainer_files import write_config

MIB = 1 << 20
SMOL = Llama(30, 576, 1536, 9, 3, 49152, batch=8, length=1024)
LLAMA_1B = Llama(16, 2048, 8192, 32, 8, 128256, batch=2, length=2048)
LLAMA_8B = Llama(32, 4096, 14336, 32, 8, 128256, batch=1, length=8192)
MAIN, MOST_BYTES, MOST_LAUNCHES, MOST_MIB = "llama-135m-8k", 21e9, 1100, 0.85 * 7130
LARGE, LARGE_CARD_MIB = "lora-8b", 24 << 10
# The rest of a kernel's accesses are to one value for each row, or through indices.
LEAST_WIDE_SHARE = 0.95
ACCESS = re.compile(r"\b(?:ld|st)\.global(?:\.nc)?(?:\.v(\d))?\.[a-z]+(\d+)\b.*\[(%\w+)")


@dataclass(frozen=True)
class Workload:
    model: Llama
    keys: tuple[str, ...] = ()
    is_tied: bool = True


WORKLOADS = {
    MAIN: Workload(SMOL),
    "llama-135m": Workload(replace(SMOL, batch=1, length=512)),
    "llama-1b": Workload(LLAMA_1B),
    "lora-1b": Workload(LLAMA_1B, ("lora.rank=16",)),
    LARGE: Workload(LLAMA_8B, ("lora.rank=16", f"gpu.memory={LARGE_CARD_MIB}MiB"), is_tied=False),
}


def explain(workload: Workload, *options: str) -> str:
    model = workload.model
    with tempfile.TemporaryDirectory() as folder:
        write_config(Path(folder), model, max_position_embeddings=model.length)
        config = Path(folder, "config.json")
        changes = {"dtype": "bfloat16", "tie_word_embeddings": workload.is_tied}
        config.write_text(json.dumps(json.loads(config.read_text()) | changes))
        keys = [f"model.name={folder}", f"train.batch={model.batch}", f"data.length={model.length}"]
        command = ["gradatim", "explain", "device=cuda", *keys, *workload.keys, *options]
        return subprocess.check_output(command, text=True)


def kernels_of(ptx: str) -> dict[str, str]:
    modules = re.split(r"^(?=\.version )", ptx, flags=re.MULTILINE)[1:]
    return {re.findall(r"\.entry (\w+)", module)[0]: module for module in modules}


def spills(module: str) -> bool:
    with tempfile.NamedTemporaryFile("w", suffix=".ptx") as file:
        file.write(module)
        file.flush()
        command = ["ptxas", "--warn-on-spills", "-o", "/dev/null", file.name]
        return any(
            "spill"
            in subprocess.check_output([*command, arch], stderr=subprocess.STDOUT, text=True)
            for arch in ("-arch=sm_80", "-arch=sm_90")
        )


def wide_share(module: str) -> float:
    """Of the bytes of the accesses whose address depends on the thread, those 16 bytes wide."""
    lines = [(line, re.findall(r"%[\w.]+", line)) for line in module.splitlines()]
    varying = {"%tid.x"}
    for line, registers in lines:
        if not line.lstrip().startswith(("st.", "@")) and varying.intersection(registers[1:]):
            varying.add(registers[0])
    widths = [
        int(access[1] or 1) * int(access[2]) // 8
        for line, _ in lines
        if (access := ACCESS.search(line)) and access[3] in varying
    ]
    return sum(width for width in widths if width == 16) / sum(widths) if widths else 1


def bytes_by_kernel(plan: str) -> Counter[str]:
    moved: Counter[str] = Counter()
    kernel = None
    for line in plan.splitlines():
        if size := re.fullmatch(r" +moves (\d+) bytes", line):
            if kernel:
                moved[kernel] += int(size[1])
        elif not line.startswith(" ") and "(in the launch above)" not in line:
            names = re.findall(r"\((\w+_[0-9a-f]{8})\)", line)
            kernel = names[-1] if names else None
    return moved


def measure(workload: Workload) -> dict[str, Any]:
    kernels = kernels_of(explain(workload, "--ir", "ptx"))
    moved = bytes_by_kernel(explain(workload, "--ir", "plan"))
    wide = sum(size * wide_share(kernels[name]) for name, size in moved.items())
    report: dict[str, Any] = json.loads(explain(workload, "--json"))
    return report | {
        "spilling": [name for name, module in kernels.items() if spills(module)],
        "wide_share": wide / moved.total(),
    }


def main() -> int:
    plans = {name: measure(workload) for name, workload in WORKLOADS.items()}
    kinds = ("kernel", "library", "update")
    header = ["Workload", "Launches", *(f"{kind.title()} GB" for kind in kinds), "Peak MiB"]
    rows = [
        [
            f"`{name}`",
            str(plan["launches"]),
            *(f"{plan[f'{kind}_bytes_moved'] / 1e9:.2f}" for kind in kinds),
            f"{plan['peak_bytes'] / MIB:.0f}",
            str(plan["kernels"]),
            f"{plan['wide_share']:.1%}",
        ]
        for name, plan in plans.items()
    ]
    print(table([*header, "Kernels", "In 16-byte accesses"], rows), end="\n\n")

    plan = plans[MAIN]
    spilling = [kernel for each in plans.values() for kernel in each["spilling"]]
    targets = {
        f"`{MAIN}` moves at most {MOST_BYTES / 1e9:.0f} GB in kernels": (
            plan["kernel_bytes_moved"] <= MOST_BYTES
        ),
        f"it has under {MOST_LAUNCHES} launches": plan["launches"] < MOST_LAUNCHES,
        f"its peak is under {MOST_MIB:.0f} MiB": plan["peak_bytes"] < MOST_MIB * MIB,
        "its dense accesses are 16 bytes wide": plan["wide_share"] >= LEAST_WIDE_SHARE,
        " ".join(["no kernel spills", *spilling]): not spilling,
        f"`{LARGE}` fits {LARGE_CARD_MIB} MiB": (
            plans[LARGE]["process_bytes"] <= LARGE_CARD_MIB * MIB
        ),
    }
    for target, is_met in targets.items():
        print(verdict(is_met, target))
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
