"""PyTorch's CUDA tensors, with the simulated GPU standing in for a card."""

import shutil
import subprocess
import sys
from pathlib import Path

import gradatim
import pytest
import torch
from gradatim import _C
from gradatim._torch.handlers import handlers_of
from gradatim._torch.recorder import record
from torch.nn import functional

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


def on_fake_gpu(function, *shapes):
    """The result of capturing on CUDA tensors that have no memory, which needs no driver."""

    def capture(recorder):
        memory, gpu = recorder.memory, torch.device("cuda", 0)
        xs = [memory.fresh(_C.placeholder(_C.DType.f32, shape), device=gpu) for shape in shapes]
        with recorder.listening():
            return function(*xs)

    return record(capture)


@pytest.fixture
def cuda_autocast():
    """`torch.autocast` turns itself off where there is no GPU."""
    torch.set_autocast_enabled("cuda", True)
    yield
    torch.set_autocast_enabled("cuda", False)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: x @ x, torch.float16),
        (lambda x: torch.linalg.matmul(x, x), torch.float16),
        (lambda x: (x @ x).square(), torch.float32),
        (lambda x: functional.cross_entropy(x @ x, x.argmax(1)), torch.float32),
        (lambda x: functional.dropout(x @ x), torch.float16),
    ],
)
@pytest.mark.usefixtures("cuda_autocast")
def test_autocast_follows_its_lists_for_cuda_into_composite_ops(function, dtype):
    y = on_fake_gpu(function, [4, 4])
    assert (y.dtype, y.device.type) == (dtype, "cuda")


def test_autocast_goes_into_composite_ops_on_the_cpu_too():
    def function(x):
        return torch.linalg.matmul(x, x), torch.inner(x, x), torch.linalg.multi_dot([x, x, x])

    x = torch.randn(4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        compiled = torch.compile(function, backend="gradatim", options={"strict": True})
        torch.testing.assert_close(compiled(x), function(x))


@pytest.mark.parametrize(
    ("cell", "fused", "gates"),
    [
        (lambda x, h, *w: torch.lstm_cell(x, (h, h), *w), torch.ops.aten._thnn_fused_lstm_cell, 4),
        (lambda *xs: (torch.gru_cell(*xs),), torch.ops.aten._thnn_fused_gru_cell, 3),
    ],
)
def test_the_fused_cells_of_a_gpu_compute_what_the_cpus_do(cell, fused, gates):
    shapes = [[2, 3]] * 2 + [[3 * gates, 3]] * 2 + [[3 * gates]] * 2
    assert on_fake_gpu(cell, *shapes)[0].shape == (2, 3)
    x, h, w_input, w_state, *biases = operands = list(map(torch.randn, shapes))
    rewrite = handlers_of(fused.default).rewrite
    found = rewrite(x @ w_input.T, h @ w_state.T, h, *biases)
    torch.testing.assert_close(found[:-1], cell(*operands))


def test_two_gpus_in_one_program_are_refused():
    def capture(recorder):
        for index in range(2):
            value = _C.placeholder(_C.DType.f32, [])
            recorder.memory.fresh(value, device=torch.device("cuda", index))

    with pytest.raises(gradatim.Error, match="cuda:0 and cuda:1"):
        record(capture)
