import os
import shutil
import subprocess
from pathlib import Path

import pytest

# Each pass's graph is verified, and no plan comes from the disk.
os.environ.setdefault("GRADATIM_VERIFY_PASSES", "1")


@pytest.fixture(scope="session")
def small_gpt2(tmp_path_factory):
    import small_models  # It takes seconds to import, and most files have no need of it.

    folder = tmp_path_factory.mktemp("gpt2")
    small_models.save_model(folder / "model", "gpt2")
    (folder / "text.txt").write_text(small_models.make_text(), encoding="utf-8")
    small_models.save_chats(folder / "chats.jsonl")
    return folder


@pytest.fixture(scope="session")
def pendulum_step(tmp_path_factory):
    path = tmp_path_factory.mktemp("pendulum") / "pendulum.gstep"
    subprocess.run(["gradatim-make-step", path], check=True)
    return path


@pytest.fixture
def gpt2_workspace(small_gpt2, tmp_path, monkeypatch):
    """A current folder with `model`, whose dropout is on, `text.txt` and `chats.jsonl`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    shutil.copytree(small_gpt2, Path(), dirs_exist_ok=True)
