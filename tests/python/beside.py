"""Imports the named packages in order, then uses each: `python beside.py STEP_FILE gradatim torch`.

The step file is the one that gradatim-make-step writes. Each package formats numbers through C++
streams and raises a C++ exception, since those are what break when two C++ runtimes mix.
"""

import importlib
import locale
import re
import sys
import tempfile
from pathlib import Path


def message_of(kind, function, *arguments):
    try:
        function(*arguments)
    except kind as error:
        return str(error)
    raise AssertionError(f"{function} did not raise {kind.__name__}")


def use_gradatim(gradatim):
    import numpy as np

    step = gradatim.load(sys.argv[1])
    motion = np.linspace(-1, 1, 64, dtype="f4").reshape(32, 2)
    losses = [step.run("train", motion, motion[:, 0]) for _ in range(20)]
    assert losses[-1] < losses[0]
    assert "f32[32,2]" in message_of(gradatim.Error, step.run, "train", motion[:3], motion[:3, 0])
    with tempfile.TemporaryDirectory() as folder:
        step.save(Path(folder, "saved.gstep"))
        saved = gradatim.load(Path(folder, "saved.gstep"))
    assert saved.run("predict", motion[:1]) == step.run("predict", motion[:1])


def use_numpy(np):
    assert np.fft.fft(np.ones(4)).tolist() == [4, 0, 0, 0]
    assert np.unique(np.array([3, 1, 3])).tolist() == [1, 3]


def use_torch(torch):
    x = torch.ones(1, 1, 64, 64)
    assert "(2x3 and 4x5)" in message_of(RuntimeError, torch.mm, torch.ones(2, 3), torch.ones(4, 5))
    assert "value=1.5" in str(
        torch._C.parse_ir("graph():\n %x : float = prim::Constant[value=1.5]()\n return (%x)")
    )
    # This one runs in PyTorch's oneDNN.
    assert torch.conv2d(x.expand(2, 8, 64, 64), torch.ones(8, 8, 3, 3)).unique().tolist() == [72]


def use_jax(jax):
    x = jax.numpy.ones((256, 256))
    compiled = jax.jit(lambda x: x @ x * 1.5).lower(x).compile()
    assert "constant(1.5)" in compiled.as_text()
    assert compiled(x)[0, 0] == 384
    from jaxlib.mlir import ir

    with ir.Context():
        assert ":1:1" in message_of(ir.MLIRError, ir.Module.parse, "?")


def main():
    locale.setlocale(locale.LC_ALL, "C.UTF-8")
    modules = {name: importlib.import_module(name) for name in sys.argv[2:]}
    # The second round finds what a later package did to an earlier one.
    for name in [*modules, *modules]:
        globals()[f"use_{name}"](modules[name])
    runtimes = set(re.findall(r"\S*/lib[gi]?omp[^/\s]*", Path("/proc/self/maps").read_text()))
    assert len(runtimes) == 1, runtimes


if __name__ == "__main__":
    main()
