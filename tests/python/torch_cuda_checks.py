"""Compiled code on CUDA tensors follows eager mode, and neither copies state nor waits.

`make gpu-check` runs this on a card. test_torch_cuda.py runs it on the simulated GPU, in a process
of its own.
"""

import ctypes
import gc
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import gradatim
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

DRIVER = ctypes.CDLL("libcuda.so.1")
IS_SIMULATED = hasattr(DRIVER, "gradatim_simulated_counters")
only_simulated = pytest.mark.skipif(not IS_SIMULATED, reason="it reads the simulated GPU")
only_real = pytest.mark.skipif(IS_SIMULATED, reason="it needs PyTorch's own CUDA")
needs_cublas = pytest.mark.skipif(
    IS_SIMULATED and torch.version.cuda is not None,
    reason="this PyTorch has loaded NVIDIA's cuBLASLt, which cannot use the simulated GPU",
)

if IS_SIMULATED:
    from simulated_device import DEVICE, allocated_bytes, counters, on_new_stream
else:
    DEVICE, allocated_bytes = torch.device("cuda", 0), torch.cuda.memory_allocated

    @contextmanager
    def on_new_stream():
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            # So that work on any other stream would overtake this one's.
            torch.cuda._sleep(10**8)
            yield
        torch.cuda.synchronize()


@pytest.fixture(autouse=True)
def settings():
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


def randn(*shape, device=DEVICE):
    return torch.randn(*shape).to(device)


def assert_close(ours, theirs, tolerance=1e-4):
    for a, b in zip(ours, theirs, strict=True):
        assert (a.device, a.dtype) == (b.device, b.dtype)
        torch.testing.assert_close(a.cpu(), b.cpu(), atol=tolerance, rtol=tolerance)


def state_of(model, optimizer):
    moments = [x for p in model.parameters() for _, x in sorted(optimizer.state[p].items())]
    return [*model.state_dict().values(), *moments]


def perceptron(width=8, device=DEVICE):
    return nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2)).to(device)


def mean_square(model, x):
    return model(x).float().square().mean()


def make_step(model, loss=mean_square, optimizer=torch.optim.AdamW, **options):
    optimizer = optimizer(model.parameters(), lr=0.01)
    step = gradatim.training_step(model, optimizer, loss_fn=lambda *x: loss(model, *x), **options)
    return step, optimizer


def assert_trains_as_eager(make, batches, loss=mean_square, tolerance=1e-4, **options):
    torch.manual_seed(1)
    model = make()
    torch.manual_seed(1)
    twin = make()
    (step, optimizer), (_, eager) = (make_step(one, loss, **options) for one in (model, twin))
    addresses = [p.data_ptr() for p in model.parameters()]
    for batch in batches:
        eager.zero_grad()
        expected = loss(twin, batch)
        expected.backward()
        eager.step()
        assert_close([step(batch)], [expected], tolerance)
    assert_close(state_of(model, optimizer), state_of(twin, eager), tolerance)
    assert [p.data_ptr() for p in model.parameters()] == addresses
    return step


def assert_compiles_as_eager(function, *arguments, leaves=(), tolerance=1e-4):
    leaves = [*leaves, *(x for x in arguments if x.requires_grad)]
    compiled = torch.compile(function, backend="gradatim", options={"strict": True})
    found = []
    # The third call may be a CUDA graph.
    for run in (function, compiled, compiled, compiled):
        y = run(*arguments)
        found.append([y.detach(), *torch.autograd.grad(y.float().square().sum(), leaves)])
        assert_close(found[-1], found[0], tolerance)


def test_a_step_trains_in_place_and_keeps_adams_count_on_the_cpu():
    step = assert_trains_as_eager(perceptron, [randn(4, 8) for _ in range(4)])
    assert step.report().compilations == step.captures == 1
    assert ".target sm_" in step.ir("ptx")


def test_a_captured_optimizer_and_one_that_counts_on_the_gpu():
    batches = [randn(4, 8) for _ in range(3)]
    assert_trains_as_eager(perceptron, batches, optimizer=torch.optim.RMSprop)
    step, optimizer = make_step(perceptron(), optimizer=partial(torch.optim.Adam, capturable=True))
    step(batches[0])
    assert {state["step"].device for state in optimizer.state.values()} == {DEVICE}


def test_branches_on_the_values_of_either_device():
    def loss(model, x):
        y = model(x)[x[:, 0] > 0]
        return y.sum() if x.mean() > 0 and torch.rand([]) < 2 else y.square().sum()

    x = randn(4, 8)
    assert_trains_as_eager(perceptron, [x, -x, x], loss, optimizer=torch.optim.SGD)


def test_convolution_and_running_statistics():
    def make():
        return nn.Sequential(nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3)).to(DEVICE)

    batches = [randn(2, 2, 5, 5) for _ in range(3)]
    assert_trains_as_eager(make, batches, optimizer=torch.optim.SGD)


@needs_cublas
def test_parameters_and_arguments_may_start_at_any_element():
    def make():
        model, flat = perceptron(64), randn(5000) / 8
        for p, start in zip(model.parameters(), [1, 4098, 4164, 4293], strict=True):
            p.data = flat[start : start + p.numel()].view(p.shape)
        return model

    data = randn(4100)
    batches = [data[i : i + 4096].view(64, 64) for i in range(4)]
    step = assert_trains_as_eager(make, batches, optimizer=torch.optim.SGD)
    assert "cuBLASLt" in step.ir("plan")
    model = make()
    assert_compiles_as_eager(model, batches[3], leaves=model.parameters())


def test_a_step_follows_the_current_stream():
    step = assert_trains_as_eager(perceptron, [randn(4, 8)])
    with on_new_stream():
        assert_trains_as_eager(perceptron, [randn(4, 8) for _ in range(4)])
        inside = step(randn(4, 8) * 2).item()
    assert np.isfinite([inside, step(randn(4, 8)).item()]).all()


@only_simulated
def test_a_step_is_one_graph_launch_with_no_wait_and_no_memory_of_its_own():
    model = nn.Sequential(perceptron(32), nn.Dropout(0.5))
    model[0][0].requires_grad_(False)
    (step, _), x = make_step(model), randn(4, 32)
    losses = [step(x) for _ in range(3)]
    batches = [randn(4, 32) for _ in range(3)]
    losses[-1].item()
    gc.collect()
    before, pytorchs = counters(), allocated_bytes()
    losses += map(step, batches)
    change = {name: count - before[name] for name, count in counters().items()}
    assert (change["graph_launches"], change["kernel_launches"]) == (3, 0)
    assert change["synchronizations"] == change["captures"] == 0
    # Only the new losses, and those from PyTorch's allocator.
    assert change["device_bytes"] <= allocated_bytes() - pytorchs == 3 * 4
    assert len({loss.item() for loss in losses}) == 6


def test_the_arena_is_pytorchs_and_holds_no_parameter():
    model = nn.ModuleList([nn.Linear(256, 256).requires_grad_(False), nn.PReLU()]).to(DEVICE)
    step, _ = make_step(model, lambda m, x: m[1](x * m[0].weight).sum(), torch.optim.SGD)
    gc.collect()
    x, before = randn(256), allocated_bytes()
    step(x)
    assert 1024 < allocated_bytes() - before < model[0].weight.nbytes // 4
    assert step.report().peak_bytes < 1.25 * model[0].weight.nbytes


def test_a_budget_is_planned_for_the_gpu():
    step, optimizer = make_step(perceptron(), memory_budget=1024)
    with pytest.raises(gradatim.BudgetError):
        step(randn(4, 8))
    assert not optimizer.state


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 4).to(DEVICE)
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("latest", torch.zeros(4))

    def forward(self, indices):
        self.calls += 1
        y = self.table(indices.to(DEVICE)) * self.calls + torch.arange(4.0).to(DEVICE)
        self.latest.copy_(y.detach().sum(0))
        return y.cpu()


def test_cpu_tensors_take_part_and_stay_on_the_cpu():
    assert_trains_as_eager(Mixed, [torch.tensor([i, 4]) for i in range(4)])
    scale, x = torch.tensor(2.0, requires_grad=True), randn(3).requires_grad_()
    assert_compiles_as_eager(lambda x, scale: (x * scale).sin().cpu(), x, scale)


def test_a_step_that_fails_changes_nothing_on_either_device():
    model = Mixed()
    step, optimizer = make_step(model)
    step(torch.tensor([0, 1]))
    before = [x.clone() for x in state_of(model, optimizer)]
    with pytest.raises(gradatim.Error, match="out of range"):
        step(torch.tensor([0, 5]))
    assert_close(state_of(model, optimizer), before, tolerance=0)


def test_the_seed_decides_the_dropout():
    dropout = torch.compile(lambda x: functional.dropout(x, 0.5), backend="gradatim")
    x, masks = randn(64), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        masks.append((dropout(x).cpu() == 0).tolist())
    assert masks[0] == masks[1] != masks[2]


def test_the_backend_gives_eager_gradients_on_any_stream():
    model = perceptron()
    assert_compiles_as_eager(model, randn(4, 8).requires_grad_(), leaves=model.parameters())
    with on_new_stream():
        assert_compiles_as_eager(model, randn(4, 8).requires_grad_())


@only_simulated
def test_the_backend_gets_a_graph_when_addresses_repeat_and_owns_its_results():
    model, x = perceptron(), randn(4, 8)
    compiled = torch.compile(model, backend="gradatim")
    with torch.no_grad():
        for _ in range(3):
            compiled(x)
        before = counters()
        compiled(x)
        assert counters()["graph_launches"] == before["graph_launches"] + 1
        assert counters()["synchronizations"] == before["synchronizations"]
        xs = [randn(4, 8) for _ in range(3)]
        assert_close([*map(compiled, xs)], [*map(model, xs)])


def test_a_scan():
    def run(xs, weight):
        return gradatim.scan(lambda h, x: ((h := (h @ weight + x).tanh()), h), xs[0], xs)[1]

    assert_compiles_as_eager(run, randn(5, 2, 4).requires_grad_(), randn(4, 4).requires_grad_())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    layer, x = nn.Linear(16, 16).to(DEVICE), randn(1, 2, 8, 16).requires_grad_()

    def attend(x):
        y = layer(x)
        return functional.scaled_dot_product_attention(y, y, y, is_causal=True)

    with torch.autocast(DEVICE.type, dtype):
        assert_compiles_as_eager(attend, x, tolerance=0.1)


def test_autocast_selects_a_capture():
    step, _ = make_step(perceptron(), lambda model, x: (mean_square(model, x), model(x)))
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert step(randn(4, 8))[1].dtype == torch.bfloat16
    assert step(randn(4, 8))[1].dtype == torch.float32


@pytest.mark.parametrize(
    ("function", "shapes", "backend"),
    [
        (torch.matmul, [(64, 64), (64, 64)], torch.backends.cuda.matmul),
        (functional.conv2d, [(2, 32, 8, 8), (32, 32, 3, 3)], torch.backends.cudnn),
    ],
)
@needs_cublas
def test_tf32_is_used_only_where_pytorch_allows_it(function, shapes, backend):
    operands = [randn(*shape) for shape in shapes]
    exact = function(*(x.cpu().double() for x in operands))
    compiled = torch.compile(lambda *xs: function(*xs), backend="gradatim")
    errors = []
    for backend.allow_tf32 in (False, True, False):
        errors.append(((compiled(*operands).cpu() - exact).norm() / exact.norm()).item())
    assert errors[0] == errors[2] < 1e-5
    # A library may find that plain f32 is faster.
    assert (1e-4 if IS_SIMULATED else 0) < errors[1] < 2e-3


def test_a_profile_times_the_next_call_too(tmp_path):
    step, _ = make_step(perceptron())
    traces = []
    for _ in range(2):
        step(randn(4, 8))
        step.profile(tmp_path / "trace.json")
        traces.append((tmp_path / "trace.json").read_text())
    assert "matmul" in traces[0] != traces[1]


LOAD_WITHOUT_PYTORCH = """
import sys, gradatim, numpy
step = gradatim.load(sys.argv[1], device=sys.argv[2])
assert ".target sm_" in step.ir("ptx")
print(*(step(numpy.ones((4, 8), "f4")) for _ in range(3)))
assert "torch" not in sys.modules
"""


def test_a_saved_step_trains_on_with_no_pytorch(tmp_path):
    (step, _), x = make_step(perceptron()), torch.ones(4, 8).to(DEVICE)
    step(x)
    step.save(tmp_path / "step.gstep")
    count = ctypes.c_int()
    DRIVER.cuDeviceGetCount(ctypes.byref(count))
    last = f"cuda:{count.value - 1}"
    command = [sys.executable, "-c", LOAD_WITHOUT_PYTORCH, tmp_path / "step.gstep", last]
    losses = list(map(float, subprocess.check_output(command).split()))
    assert losses == pytest.approx([step(x).item() for _ in range(3)], rel=1e-4)


def test_an_export_runs_on_its_modules_gpu_with_a_copy_of_the_state():
    model, x = perceptron(), randn(4, 8)
    exported, expected = gradatim.export(model, x), model(x).detach().cpu()
    model[0].weight.data.zero_()
    np.testing.assert_allclose(exported(x), expected, atol=1e-5)
    assert ".target sm_" in exported.ir("ptx")


@only_real
def test_recurrent_layers_that_eager_mode_gives_to_cudnn():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.lstm, self.gru = nn.LSTM(3, 5), nn.LSTMCell(5, 3), nn.GRUCell(3, 3)

        def forward(self, x):
            return self.gru(self.lstm(self.layer(x)[0][-1])[0])

    batches = [randn(4, 2, 3) for _ in range(3)]
    assert_trains_as_eager(lambda: Recurrent().to(DEVICE), batches, optimizer=torch.optim.SGD)


@only_real
def test_a_callers_cuda_graph_is_refused():
    (step, _), x = make_step(perceptron()), randn(4, 8)
    step(x)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(gradatim.Error, match="graph"):
        step(x + 1)


@only_real
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_a_second_gpu_works_and_a_mix_is_refused():
    batches = [randn(4, 8, device="cuda:1") for _ in range(3)]
    assert_trains_as_eager(lambda: perceptron(device="cuda:1"), batches)
    step, _ = make_step(perceptron(), lambda model, x: mean_square(model, x.to(DEVICE)))
    with pytest.raises(gradatim.Error, match="cuda:0 and cuda:1"):
        step(batches[0])
