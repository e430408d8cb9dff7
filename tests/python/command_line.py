"""Running the `gradatim` program, and reading what it writes."""

import json
import math
import subprocess
from pathlib import Path

import pytest


def gradatim(*args, status=0, stdin=b""):
    process = subprocess.run(["gradatim", *args], input=stdin, capture_output=True)
    assert process.returncode == status, process.stderr.decode()
    return process.stdout.decode(), process.stderr.decode()


def refusal(*args):
    """The message for bad input, which leaves nothing behind."""
    before = set(Path().iterdir())
    out, err = gradatim(*args, status=2)
    assert (out, set(Path().iterdir())) == ("", before)
    return err.splitlines()[-1]


def metrics(output="output"):
    return [json.loads(line) for line in Path(output, "metrics.jsonl").read_text().splitlines()]


def result(output):
    """All that a run leaves, but for its timings."""
    files = {path.name: path.read_bytes() for path in Path(output, "model").iterdir()}
    return files, [line | {"seconds": 0} for line in metrics(output)]


def assert_same_metrics(output, expected, rel=1e-5):
    def numbers(line):
        """A skipped step has nulls, which `approx` does not take."""
        return {key: math.nan if x is None else x for key, x in line.items() if key != "seconds"}

    for ours, theirs in zip(metrics(output), metrics(expected), strict=True):
        assert numbers(ours) == pytest.approx(numbers(theirs), rel=rel, nan_ok=True)


def trained_weights(output, *args):
    gradatim(*args, f"output={output}")
    return Path(output, "model/model.safetensors").read_bytes()


def edit_json(path, **settings):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | settings))


def edit_config(**settings):
    edit_json("model/config.json", **settings)
