"""Running a suite of tests in several processes, past its failures, crashes and hangs."""

import re
import shutil
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from gpu_check.parts import Finished, Result, Session, Status

SHOWN_FAILURES = 5
# More than one, so that a process that has quick tests takes on others.
BATCHES_PER_JOB = 2
# What the driver, cuBLAS and cuDNN call their errors.
LIBRARY_ERROR = re.compile(r"CUDA_ERROR_|CU(BLAS|DNN)_STATUS_")
# A line of compute-sanitizer's report on a fault. The first or the second names the kernel.
SANITIZER_FINDING = re.compile(
    r"^========= +(?!COMPUTE-SANITIZER|\w+ SUMMARY|Target application returned)(\S.*)", re.MULTILINE
)
CLEAN_SUMMARY = re.compile(r"^========= \w+ SUMMARY: 0 ", re.MULTILINE)

# By the names of tests.
Outcomes = dict[str, Result]


class Suite(Protocol):
    def list_tests(self, session: Session) -> list[str]: ...

    def run(self, session: Session, names: Sequence[str]) -> Outcomes:
        """Runs the tests in one process, up to the first that fails. Gives at least one outcome.

        The rest need a new process, since a GPU's context is unusable after a kernel's fault.
        """


def cause_in(lines: Sequence[str]) -> str:
    return next((line for line in lines if LIBRARY_ERROR.search(line)), " ".join(lines[:4]))


def listing(finished: Finished) -> str:
    if finished.code != 0:
        raise RuntimeError(f"listing the tests {finished.cause}")
    return finished.output


def with_ending(outcomes: Outcomes, names: Sequence[str], finished: Finished) -> Outcomes:
    """Blames a process's bad end on the test that was running, or else on the last."""
    if any(outcome.status is Status.FAILED for outcome in outcomes.values()):
        return outcomes
    running = next((name for name in names if name not in outcomes), None)
    if running is None and finished.code == 0:
        return outcomes
    cause = finished.cause if running else f"afterwards, its process {finished.cause}"
    return outcomes | {running or names[-1]: Result(Status.FAILED, cause)}


@dataclass(frozen=True)
class GoogleTests:
    program: str
    filter: str = "*"
    env: Mapping[str, str] = field(default_factory=dict)
    # The command line of compute-sanitizer, to run under it.
    sanitizer: Sequence[str] = ()

    def list_tests(self, session: Session) -> list[str]:
        command = [self.program, "--gtest_list_tests", f"--gtest_filter={self.filter}"]
        text = listing(session.run(command, self.env))
        groups = re.findall(r"^(\S+\.)(?:  #.*)?\n((?:  .*\n)+)", text, re.MULTILINE)
        names = [group + line.split()[0] for group, lines in groups for line in lines.splitlines()]
        return [name for name in names if "DISABLED_" not in name]

    def run(self, session: Session, names: Sequence[str]) -> Outcomes:
        options = ["--gtest_fail_fast", "--gtest_color=no", f"--gtest_filter={':'.join(names)}"]
        # A death test starts the program again, and does not search the PATH for it.
        program = shutil.which(self.program) or self.program
        finished = session.run([*self.sanitizer, program, *options], self.env)
        outcomes: Outcomes = {}
        for section in finished.output.split("[ RUN      ] ")[1:]:
            name, _, rest = section.partition("\n")
            end = re.search(r"\[ +(OK|FAILED|SKIPPED) +\] ", rest)
            if findings := SANITIZER_FINDING.findall(rest):
                return outcomes | {name: Result(Status.FAILED, " ".join(findings[:2]))}
            if end is None:
                break
            if end[1] == "FAILED":
                text = re.sub(r".*: Failure\n(Failed\n)?", "", rest[: end.start()])
                return outcomes | {name: Result(Status.FAILED, cause_in(text.splitlines()))}
            outcomes[name] = Result(Status.PASSED if end[1] == "OK" else Status.SKIPPED, "")
        if self.sanitizer and finished.code == 0 and not CLEAN_SUMMARY.search(finished.output):
            return {names[0]: Result(Status.FAILED, "compute-sanitizer gave no clean summary")}
        return with_ending(outcomes, names, finished)


@dataclass(frozen=True)
class PythonTests:
    file: Path

    def pytest(self, session: Session, *arguments: str) -> Finished:
        options = ["-c", "/dev/null", f"--rootdir={self.file.parent}", "-p", "no:cacheprovider"]
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUNBUFFERED": "1"}
        return session.run([sys.executable, "-m", "pytest", *options, *arguments], env)

    def list_tests(self, session: Session) -> list[str]:
        text = listing(self.pytest(session, "--collect-only", "-q", str(self.file)))
        return re.findall(r"^\S*?::(.+)", text, re.MULTILINE)

    def run(self, session: Session, names: Sequence[str]) -> Outcomes:
        tests = [f"{self.file}::{name}" for name in names]
        finished = self.pytest(session, "-v", "--exitfirst", "--tb=short", "--color=no", *tests)
        outcomes: Outcomes = {}
        ends = re.findall(
            r"^\S*?::(.+?) (PASSED|SKIPPED|FAILED|ERROR)", finished.output, re.MULTILINE
        )
        for name, end in ends:
            if end in ("FAILED", "ERROR"):
                lines = re.findall(r"^E +(.+)", finished.output, re.MULTILINE)
                return outcomes | {name: Result(Status.FAILED, cause_in(lines))}
            outcomes[name] = Result(Status[end], "")
        return with_ending(outcomes, names, finished)


def rerun(suite: Suite, name: str, session: Session) -> Result:
    return suite.run(session, [name])[name]


def run_batch(session: Session, suite: Suite, names: Sequence[str]) -> Outcomes:
    outcomes: Outcomes = {}
    while (rest := [name for name in names if name not in outcomes]) and not session.is_over:
        for name, outcome in suite.run(session, rest).items():
            outcomes[name] = session.pinpoint(outcome, partial(rerun, suite, name))
    return outcomes


def summarize(total: int, outcomes: Sequence[tuple[str, Result]]) -> Result:
    """A suite passes only if it finished, and did not skip every test."""
    counts = Counter(outcome.status for _, outcome in outcomes)
    figures = [f"{counts[Status.PASSED]} of {total} passed"]
    figures += [
        f"{counts[s]} {s.name.lower()}" for s in (Status.FAILED, Status.SKIPPED) if counts[s]
    ]
    if len(outcomes) < total:
        figures.append(f"{total - len(outcomes)} had no time to run")
    # The first test for each cause.
    causes = {o.detail: name for name, o in reversed(outcomes) if o.status is Status.FAILED}
    failures = sorted((name, cause) for cause, name in causes.items())
    passed = counts[Status.PASSED] > 0 and not failures and len(outcomes) == total
    status = Status.PASSED if passed else Status.FAILED
    return Result(status, ", ".join(figures), failures[:SHOWN_FAILURES])


def run_suites(session: Session, suites: Sequence[Suite], jobs: int, most: int | None) -> Result:
    """Takes at most so many tests of each suite, evenly spaced."""
    batches: list[tuple[Suite, list[str]]] = []
    for suite in suites:
        names = suite.list_tests(session)
        if most is not None and most < len(names):
            names = [names[i * len(names) // most] for i in range(most)]
        count = min(len(names), max(1, jobs * BATCHES_PER_JOB // len(suites)))
        batches += [(suite, names[i::count]) for i in range(count)]
    with ThreadPoolExecutor(jobs) as pool:
        results = pool.map(lambda batch: run_batch(session, *batch), batches)
        outcomes = [item for result in results for item in result.items()]
    return summarize(sum(len(names) for _, names in batches), outcomes)
