"""Running the parts of the check in turn, each within its time, and the table of their results."""

import contextlib
import enum
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from running import table

LONGEST_DETAIL = 600
POLL_S = 0.05


class Status(enum.Enum):
    PASSED = "passed"
    FAILED = "FAILED"
    SKIPPED = "skipped"
    # Of a target: nothing failed, but a figure that it needs is missing.
    UNMEASURED = "unmeasured"


@dataclass(frozen=True)
class Result:
    status: Status
    detail: str
    # The name and the cause of each test that failed. Each gets a row of its own.
    failures: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Finished:
    """A process that has ended."""

    output: str
    # None if it ran out of time.
    code: int | None

    @property
    def ending(self) -> str:
        if self.code is None:
            return "ran out of time"
        if self.code < 0:
            return f"crashed with {signal.Signals(-self.code).name}"
        return f"exited with status {self.code}"

    @property
    def cause(self) -> str:
        """Programs print their error last."""
        return ": ".join([self.ending, *self.output.strip().splitlines()[-1:]])


class Process:
    """A running command. A `with` block ends it, and logs it with its output."""

    def __init__(
        self,
        session: "Session",
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
    ) -> None:
        env = {**session.env, **(env or {})}
        self._session = session
        self._line = shlex.join([*(f"{k}={v}" for k, v in env.items()), *map(str, command)])
        self._finished: Finished | None = None
        with contextlib.ExitStack() as stack:
            # Not a pipe, which a process's children could hold open.
            self._output = stack.enter_context(tempfile.TemporaryFile())
            self._process = subprocess.Popen(
                command,
                env={**os.environ, **env},
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,
            )
            stack.pop_all()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def _text(self) -> str:
        """Without moving the file's position, which the process shares."""
        file = self._output.fileno()
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")

    def wait_for(self, pattern: str, deadline: float) -> bool:
        """Whether it prints that by then."""
        while not re.search(pattern, self._text()):
            if self._process.poll() is not None or time.monotonic() >= deadline:
                return False
            time.sleep(POLL_S)
        return True

    def finish(self, text: str = "") -> Finished:
        """Gives it all of its standard input, and waits for its end."""
        if self._finished is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.communicate(text.encode(), self._session.deadline - time.monotonic())
        return self.stop()

    def stop(self) -> Finished:
        if self._finished is None:
            code = self._process.poll()
            # Its children too, or they would hold the GPU during the next part.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            # A process that is stuck in the driver does not die.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self._finished = Finished(self._text(), code)
            self._output.close()
            if self._process.stdin:
                self._process.stdin.close()
            self._session.note(f"$ {self._line}\n{self._finished.output}[{self._finished.ending}]")
        return self._finished


@dataclass(frozen=True)
class Session:
    """What a part runs its processes with. Threads may share it."""

    deadline: float
    log: Path
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self.deadline

    def run(self, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> Finished:
        with Process(self, command, env) as process:
            return process.finish()

    def pinpoint(self, result: Result, again: Callable[["Session"], Result]) -> Result:
        """Repeats what the driver failed, waiting for each kernel, so that the error names it.

        A kernel's fault is otherwise reported by whichever call comes later.
        """
        if result.status is not Status.FAILED or "CUDA_ERROR_" not in result.detail or self.is_over:
            return result
        second = again(replace(self, env={"CUDA_LAUNCH_BLOCKING": "1"}))
        return (
            second if second.status is Status.FAILED and "CUDA_ERROR_" in second.detail else result
        )

    def note(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8") as log:
            log.write(f"{text}\n\n")


@dataclass(frozen=True)
class Part:
    name: str
    limit_s: float
    run: Callable[[Session], Result]


@dataclass(frozen=True)
class Row:
    name: str
    result: Result
    seconds: float


def run_parts(parts: Sequence[Part], logs: Path) -> Iterator[Row]:
    """Whatever one part does, the next runs. It also gets the time that earlier ones left."""
    deadline = time.monotonic()
    for part in parts:
        start = time.monotonic()
        deadline = max(deadline, start) + part.limit_s
        session = Session(deadline, logs / (re.sub(r"\W+", "-", part.name) + ".log"))
        session.log.write_text("")
        try:
            result = part.run(session)
        except Exception as error:
            session.note(traceback.format_exc())
            result = Result(Status.FAILED, f"{type(error).__name__}: {error}")
        print(f"{part.name}: {result.status.value}", file=sys.stderr, flush=True)
        yield Row(part.name, result, time.monotonic() - start)


def cell(text: str) -> str:
    line = " ".join(text.split()).replace("|", "\\|")
    return line if len(line) <= LONGEST_DETAIL else f"{line[:LONGEST_DETAIL]}..."


def results_table(rows: Sequence[Row]) -> str:
    lines = []
    for row in rows:
        result = row.result
        lines.append([row.name, result.status.value, f"{row.seconds:.0f} s", cell(result.detail)])
        lines += [
            [f"- {cell(name)}", Status.FAILED.value, "", cell(cause)]
            for name, cause in result.failures
        ]
    return table(["Check", "Result", "Time", "Details"], lines)
