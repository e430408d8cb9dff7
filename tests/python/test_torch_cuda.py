"""PyTorch's CUDA tensors, with the simulated GPU standing in for a card."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKS = Path(__file__).with_name("torch_cuda_checks.py")


@pytest.fixture
def simulated_gpu(monkeypatch):
    folder = Path(shutil.which("gradatim")).parents[1] / "simulated-gpu"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("this build has no simulated GPU")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=":")
    monkeypatch.setenv("GRADATIM_SIMULATED_CARDS", "2")


@pytest.mark.usefixtures("simulated_gpu")
def test_the_checks_for_a_card_pass_on_the_simulated_gpu():
    subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", CHECKS], check=True)
