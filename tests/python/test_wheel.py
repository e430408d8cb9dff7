"""The package as pip installs it, beside PyPI's PyTorch and away from the checkout's environments.

It downloads gigabytes and builds twice, so it runs only with GRADATIM_TEST_WHEEL=1.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import small_models

ROOT = Path(__file__).parents[2]
PROGRAM = """
import torch
x = torch.ones(3, requires_grad=True)
torch.compile(lambda x: (x * x).sum(), backend="gradatim", options={"strict": True})(x).backward()
print(x.grad.tolist())
"""

pytestmark = pytest.mark.skipif(not os.getenv("GRADATIM_TEST_WHEEL"), reason="only on request")


def run(*command, folder):
    ours = ("PYTHONPATH", "CMAKE_PREFIX_PATH", "CC", "CXX", "CCACHE_BASEDIR")
    bare = {name: value for name, value in os.environ.items() if name not in ours}
    bare["PATH"] = ":".join(
        part for part in bare["PATH"].split(":") if not part.startswith(str(ROOT))
    )
    return subprocess.check_output(command, cwd=folder, env=bare, text=True)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(os.getenv("GRADATIM_TEST_PYTHON", sys.executable), "-m", "venv", folder, folder=folder)
    run(folder / "bin/pip", "install", "torch", "numpy", folder=folder)
    return folder / "bin"


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_trains_and_compiles(programs, way, tmp_path):
    source = f"git+file://{ROOT}"
    if way == "wheel":
        run(programs / "pip", "wheel", "--no-deps", ROOT, folder=tmp_path)
        (source,) = tmp_path.glob("*.whl")
    run(programs / "pip", "install", "--force-reinstall", "--no-deps", source, folder=tmp_path)

    assert run(programs / "python", "-c", PROGRAM, folder=tmp_path) == "[2.0, 2.0, 2.0]\n"
    small_models.save_model(tmp_path / "model", "llama")
    (tmp_path / "text.txt").write_text(small_models.make_text())
    keys = ["model.name=model", "data.train=text.txt", "data.length=16", "train.steps=2"]
    assert "Saved the model" in run(programs / "gradatim", "train", *keys, folder=tmp_path)
