"""The benchmark measures what its peers measure, and judges the figures fairly."""

import json
import subprocess
from xml.etree import ElementTree

import pytest

import chart
import compare
import contest
import running
import steps
from peers import torch_peer
from peers.workloads import WORKLOADS


def entry(*seconds):
    return contest.Entry([], list(seconds), running.Figures("any", "any", 1, 1, 100, 5.0))


CONTEST = {
    "Gradatim": entry(2.4, 2.5, 2.9),
    "PyTorch eager": entry(4.0),
    "PyTorch Inductor": None,
    "JAX": entry(3.0),
}


@pytest.mark.parametrize("workload", [name for name in steps.TARGETS if "135m" not in name])
def test_gradatim_does_the_work_of_the_pytorch_peer(workload, tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("GRADATIM_CACHE_DIR", str(cache))
    inputs = str(tmp_path_factory.mktemp("inputs"))
    ours, theirs = (
        json.loads(
            running.last_line([*running.COMMANDS[name], workload, "--steps", "1", flag, inputs])
        )
        for name, flag in (("Gradatim", "--save-inputs"), ("PyTorch eager", "--inputs"))
    )
    assert list(ours) == [*theirs, "gradient_norms", "kernels_compiled", "compile_s", "plan"]
    # Where a step trains, the last loss also checks two updates.
    for loss in ("first_loss", "last_loss"):
        assert ours[loss] == pytest.approx(theirs[loss], rel=1e-5)
    assert not any(cache.iterdir()), "the user's kernel cache was used"


def test_lora_holds_bf16_weights_and_trains_only_its_adapters():
    ours = running.run("Gradatim", "lora-tiny", 1, "--length", "8", "--bf16")
    model = torch_peer.make_llama(WORKLOADS["lora-tiny"])
    # AdamW adds two moments.
    state = sum(p.nbytes * (3 if p.requires_grad else 1) for p in model.parameters())
    assert ours.plan["input_bytes"] == pytest.approx(state, rel=0.01)
    assert ours.last_loss < ours.first_loss


def test_frameworks_take_turns_at_their_best_setting():
    settings = {"Gradatim": [["--budget", "x"], [], ["--budget", "9"]], "PyTorch eager": [["-x"]]}
    ours, theirs = contest.hold("mlp", settings, rounds=3).values()
    assert (len(ours.steps_s), ours.figures.workload, theirs) == (3, "mlp", None)
    assert "x" not in ours.setting


@pytest.mark.parametrize("args", ["", "gpt", "llama-tiny --steps 0", "llama-tiny --steps 5x"])
def test_bad_arguments_get_the_usage(args):
    result = subprocess.run(["gradatim-bench", *args.split()], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert set(WORKLOADS) <= set(result.stderr.split())


def test_a_row_has_medians_spreads_and_each_miss():
    row = steps.steps_table({"llama-135m": CONTEST}, gflops=200).splitlines()[2].split(" | ")
    assert row[1:4] == ["2.50 s ±10%, 100 MiB", "4.00 s ±0%, 100 MiB", "failed"]
    assert row[-1] == "**missed**: 1.20 times, of 1.3; met: 88% of oneDNN's rate, of 80% |"


def test_a_target_may_name_its_peers():
    assert steps.verdicts("mlp", CONTEST | {"JAX": None}, gflops=200) == [
        "unknown",
        "**missed**: 1.60 times PyTorch, of 20",
    ]


def test_the_chart_shows_a_loss_as_well_as_a_gain():
    svg = ElementTree.fromstring(chart.speedup_chart({"a<b": 4.0, "c": 0.5}))
    bars = [part.get("d") for part in svg if part.get("stroke") == chart.BAR]
    assert bars == ["M270 43H550", "M130 69H270"]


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
