"""`gradatim export` and `inspect`, and step files that other tools have read or written."""

import json
import os
import resource
import signal
import subprocess
import zipfile

import numpy as np
import pytest
import small_models
import step_files
import torch
from step_files import VERSION_1
from transformers import AutoModelForCausalLM


def gradatim(*arguments, status=0, **options):
    result = subprocess.run(["gradatim", *arguments], capture_output=True, text=True, **options)
    assert result.returncode == status, result.stderr
    return result.stdout if status == 0 else result.stderr


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small_models.save_model(tmp_path_factory.mktemp("gpt2"), "gpt2")


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    keys = ["data.length=16", "model.dropout=0", "optimizer.clip=0", "optimizer.weight_decay=0"]
    assert "step.gstep" in gradatim("export", f"model.name={model}", *keys, f"output={folder}")
    return folder / "step.gstep"


def test_the_three_entry_points_follow_transformers(model, exported):
    reference = AutoModelForCausalLM.from_pretrained(model).eval()
    optimizer = torch.optim.AdamW(reference.parameters(), lr=5e-5, weight_decay=0)
    step = step_files.Step(exported)
    tokens = torch.randint(small_models.VOCABULARY, (1, 16))
    for _ in range(3):
        expected = reference(tokens, labels=tokens)
        (logits,) = step.run("predict", tokens)
        np.testing.assert_allclose(logits, expected.logits.detach(), atol=1e-4)
        assert step.run("eval", tokens, tokens)[0] == pytest.approx(expected.loss.item(), 1e-5)
        assert step.run("train", tokens, tokens)[0] == pytest.approx(expected.loss.item(), 1e-5)
        optimizer.zero_grad()
        expected.loss.backward()
        optimizer.step()


def test_a_view_that_is_not_dense_is_refused(exported):
    with pytest.raises(RuntimeError, match="make it contiguous"):
        step_files.Step(exported).run("predict", torch.zeros(1, 32, dtype=torch.int64)[:, ::2])


def test_inspect_describes_the_file(exported):
    text = gradatim("inspect", exported)
    assert "train(tokens: i64[1,16], labels: i64[1,16]) -> (loss: f32[], grad_norm: f32[])" in text
    assert "predict(tokens: i64[1,16]) -> (logits: f32[1,16,300])" in text
    manifest = json.loads(gradatim("inspect", exported, "--json"))
    assert manifest == step_files.manifest(exported)
    assert [state["shape"] for state in manifest["state"] if state["kind"] == "parameter"].count(
        [300, 36]
    ) == 1
    graph = gradatim("inspect", exported, "--ir", "recorded", "--graph", "2")
    assert graph.encode() == step_files.members(exported)["graphs/2.ir"]
    assert "no graph 3" in gradatim("inspect", exported, "--ir=recorded", "--graph=3", status=2)


def test_export_replaces_no_step_file(model, exported):
    before = exported.read_bytes()
    error = gradatim("export", f"model.name={model}", f"output={exported.parent}", status=2)
    assert "already exists" in error
    assert exported.read_bytes() == before


def test_a_full_disk_leaves_the_old_file_whole(tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    path = tmp_path / "pendulum.gstep"
    subprocess.check_call(["gradatim-make-step", path])
    before = path.read_bytes()
    result = subprocess.run(
        ["gradatim-simulation", path, path],
        capture_output=True,
        text=True,
        preexec_fn=limit_file_size,
        env=os.environ | {"GRADATIM_CACHE_DIR": str(tmp_path / "cache")},
    )
    assert result.stderr.splitlines()[-1] == f"cannot write {path}: File too large"
    assert path.read_bytes() == before
    assert [file for file in tmp_path.iterdir() if file.is_file()] == [path]


def zipped(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def test_a_file_that_was_unzipped_edited_on_windows_and_zipped_again_is_the_same(tmp_path):
    members = {"graphs/": b"", "__MACOSX/._manifest.json": b"x"}
    for name, data in reversed(step_files.members(VERSION_1).items()):
        is_text = not name.endswith(".safetensors")
        members[name] = b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") if is_text else data
    again = step_files.Step(zipped(tmp_path / "again.gstep", members)).save(tmp_path / "a")
    assert again.read_bytes() == step_files.Step(VERSION_1).save(tmp_path / "b").read_bytes()


@pytest.mark.parametrize(
    ("name", "size", "compression", "message"),
    [
        ("manifest.json", 8 << 20, zipfile.ZIP_DEFLATED, "the limit is 100 times"),
        ("state.safetensors", 8 << 20, zipfile.ZIP_BZIP2, "the limit is 100 times"),
        ("manifest.json", 64 << 20, zipfile.ZIP_STORED, "the limit is 64.0 MiB"),
        ("graphs/1.ir", 256 << 20, zipfile.ZIP_STORED, "the limit is 256.0 MiB"),
    ],
)
def test_a_member_past_a_limit_is_refused(tmp_path, name, size, compression, message):
    members = step_files.members(VERSION_1)
    members[name] += b" " * size
    path = zipped(tmp_path / "large.gstep", members, compression)
    assert message in gradatim("inspect", path, status=2)
    path.unlink()


def test_too_many_members_are_refused(tmp_path):
    members = step_files.members(VERSION_1) | {str(i): b"" for i in range(9000)}
    assert "the limit is 8192" in gradatim("inspect", zipped(tmp_path / "many", members), status=2)
