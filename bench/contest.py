"""One workload in every framework, each at its best setting, timed in turns."""

import json
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field

from peers.workloads import WORKLOADS, Llama, Mlp
from running import COMMANDS, FOLDER, GRADATIM, Figures

EAGER, INDUCTOR, JAX = "PyTorch eager", "PyTorch Inductor", "JAX"
ROUNDS = 5
# PyTorch's idle threads spin for 0.2 s, and would take a core from the next in turn.
PAUSE_S = 0.3
LONG_STEP_FLOPS = 1e12


@dataclass(frozen=True)
class Entry:
    """A framework's figures. The steps are the mean of each turn."""

    setting: list[str]
    steps_s: list[float]
    figures: Figures

    @property
    def step_s(self) -> float:
        return statistics.median(self.steps_s)

    @property
    def spread(self) -> float:
        """Half the range, as a share of the median."""
        return (max(self.steps_s) - min(self.steps_s)) / 2 / self.step_s


# By the names in COMMANDS. None stands for a framework that failed at every setting.
Contest = dict[str, Entry | None]


@dataclass
class Runner:
    """A process that has compiled its step, and waits for its turn."""

    setting: list[str]
    process: subprocess.Popen[str]
    steps_s: list[float] = field(default_factory=list)

    def take_turn(self) -> float:
        """Infinite if the process has died."""
        assert self.process.stdin
        assert self.process.stdout
        time.sleep(PAUSE_S)
        try:
            print(file=self.process.stdin, flush=True)
        except BrokenPipeError:
            return float("inf")
        return float(self.process.stdout.readline() or "inf")

    def finish(self) -> Entry | None:
        output = self.process.communicate()[0]
        if self.process.returncode != 0:
            return None
        return Entry(self.setting, self.steps_s, Figures(**json.loads(output.splitlines()[-1])))


def start(name: str, program: list[str], workload: str, setting: list[str]) -> Runner | None:
    command = [*program, workload, "--steps", str(steps_in_a_turn(workload)), "--turns"]
    process = subprocess.Popen(
        [*command, *setting], cwd=FOLDER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    assert process.stdout
    if "ready\n" in process.stdout:
        return Runner(setting, process)
    print(f"{' '.join([name, *setting])} failed with status {process.wait()}", file=sys.stderr)
    return None


def steps_in_a_turn(workload: str) -> int:
    w = WORKLOADS[workload]
    if isinstance(w, Mlp):
        return 10_000
    return 1 if isinstance(w, Llama) and w.flops > 1e11 else 20


def settings_for(workload: str, bf16: bool) -> dict[str, list[list[str]]]:
    """Those that each framework is tried with. PyTorch always has its fused optimizer."""
    w = WORKLOADS[workload]
    settings: dict[str, list[list[str]]] = {name: [[]] for name in COMMANDS}
    if isinstance(w, Llama):
        settings[EAGER] = [[], ["--chunked-loss"]]
        settings[INDUCTOR] = [[], ["--per-layer"], ["--per-layer", "--chunked-loss"]]
        if w.flops > LONG_STEP_FLOPS:
            # The rest would not fit in memory beside the other frameworks.
            settings |= {name: settings[name][-1:] for name in (EAGER, INDUCTOR)}
            settings[JAX] = [["--checkpoint"]]
    if bf16:
        del settings[JAX]
        return {name: [[*s, "--bf16"] for s in tried] for name, tried in settings.items()}
    return settings


def start_best(
    name: str, program: list[str], workload: str, settings: list[list[str]]
) -> Runner | None:
    best, least = None, float("inf")
    for setting in settings:
        runner = start(name, program, workload, setting)
        if runner is None or len(settings) == 1:
            best = best or runner
            continue
        seconds = min(runner.take_turn(), runner.take_turn())
        print(f"{workload}: {' '.join([name, *setting])} takes {seconds:.4g} s", file=sys.stderr)
        if seconds < least:
            best, least, runner = runner, seconds, best
        if runner:
            runner.finish()
    return best


def hold(
    workload: str,
    settings: dict[str, list[list[str]]],
    rounds: int = ROUNDS,
    commands: dict[str, list[str]] = COMMANDS,
) -> Contest:
    """A shared host's speed changes within seconds, so all meet the same changes."""
    runners = {
        name: start_best(name, commands[name], workload, tried) for name, tried in settings.items()
    }
    for _ in range(rounds):
        for runner in filter(None, runners.values()):
            runner.steps_s.append(runner.take_turn())
    return {name: runner.finish() if runner else None for name, runner in runners.items()}


def speedup_over(contest: Contest, names: list[str]) -> float | None:
    """Over the fastest of those that ran."""
    ours = contest[GRADATIM]
    theirs = [entry.step_s for name in names if (entry := contest.get(name))]
    return min(theirs) / ours.step_s if ours and theirs else None
