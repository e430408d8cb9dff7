"""The benchmark measures what its peers measure, and judges the figures fairly."""

import json
import subprocess
from dataclasses import replace

import pytest

import compare
import running
import scans

OURS = running.Figures("gradatim", "llama-tiny", 0.5, 0.03, 100, 5.0, compile_s=0.4)
PEERS = {
    "PyTorch eager": running.Figures("torch-eager", "llama-tiny", 0.1, 0.06, 440, 5.0),
    "PyTorch Inductor": running.Figures("torch-inductor", "llama-tiny", 23, 0.07, 540, 5.0),
    "JAX": running.Figures("jax", "llama-tiny", 2.3, 0.045, 300, 5.0),
}


def test_gradatim_does_the_work_of_the_pytorch_peer(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADATIM_CACHE_DIR", str(tmp_path))
    ours, theirs = (
        json.loads(compare.last_line([*compare.COMMANDS[name], "llama-tiny"]))
        for name in ("Gradatim", "PyTorch eager")
    )
    assert list(ours) == [*theirs, "compile_s", "plan"]
    # Weights and tokens are drawn differently; the loss falls by about 0.15 in these steps.
    assert ours["last_loss"] == pytest.approx(theirs["last_loss"], abs=0.04)
    assert not any(tmp_path.iterdir()), "the user's kernel cache was used"


@pytest.mark.parametrize("workload", scans.SPEEDUPS)
def test_the_scans_do_the_work_of_the_pytorch_peer(workload):
    ours, theirs = (running.run(name, workload, 1) for name in ("Gradatim", "PyTorch eager"))
    # The data are drawn differently.
    assert ours.last_loss == pytest.approx(theirs.last_loss, rel=0.6)


def test_a_scan_is_compared_with_the_fastest_peer_that_ran():
    row = scans.scan_row("gru-scan", {"Gradatim": OURS, **PEERS, "JAX": None})
    assert row[-3:] == ["failed", "**missed**: 2.0 times, of 4", "met: 400.0 ms"]


@pytest.mark.parametrize("args", ["", "gpt", "llama-tiny --steps 0", "llama-tiny --steps 5x"])
def test_bad_arguments_get_the_usage(args):
    result = subprocess.run(["gradatim-bench", *args.split()], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert all(name in result.stderr for name in compare.LLAMAS)


def test_verdicts_compare_with_the_fastest_peer_and_the_leanest_pytorch():
    assert compare.verdicts({"Gradatim": OURS, **PEERS}) == [
        "met: 1.50 times the speed of JAX",
        "met: 400.0 ms",
        "met: 100 against 440 MiB",
    ]


def test_verdicts_show_each_miss():
    slow = replace(OURS, step_s=0.05, compile_s=3.0, peak_rss_mib=440)
    assert compare.verdicts({"Gradatim": slow, **PEERS}) == [
        "**missed**: 0.90 times the speed of JAX",
        "**missed**: 3.00 s",
        "**missed**: 440 against 440 MiB",
    ]


def test_a_failed_peer_is_shown_and_leaves_the_verdicts_open():
    text = compare.tables({"llama-tiny": {"Gradatim": OURS, **PEERS, "JAX": None}}, gflops=200)
    assert "| `llama-tiny` | JAX | failed | failed | failed |" in text
    assert "| `llama-tiny` | Floor |  | 27.2 ms |  |" in text
    assert "met" not in text


def test_recording_is_timed_with_and_without_pure_modules():
    command = [*compare.COMMANDS["Gradatim"], "recording", "--layers", "1"]
    shallow = json.loads(compare.last_line(command)) | {"cold_s": 0.2}
    times = {"[]": 0.03, "[LlamaDecoderLayer]": 0.002}
    marked = {names: shallow["marked"][names] | {"gradients_s": s} for names, s in times.items()}
    text = compare.recording_table(
        shallow, shallow | {"layers": 11, "cold_s": 0.4, "marked": marked}
    )
    assert "met: 15.0 times" in text
    assert "**missed**: 20.0 ms" in text
