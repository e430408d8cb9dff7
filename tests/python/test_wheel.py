"""The package as pip installs it, beside PyPI's PyTorch, JAX and NumPy. `make test-pip` runs this.

conda-forge's Python installs the last commit from git, and the system's installs a wheel of the
working tree.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import small_models
from arrow_files import parquet_of

ROOT = Path(__file__).parents[2]
ENVIRONMENTS = (ROOT / ".env").resolve()
BESIDE = Path(__file__).with_name("beside.py")
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
BACKEND = """
import torch
x = torch.ones(3, requires_grad=True)
torch.compile(lambda x: (x * x).sum(), backend="gradatim", options={"strict": True})(x).backward()
print(x.grad.tolist())
"""
# What the Python tests need beside PyTorch, JAX and NumPy.
FOR_TESTS = ["pytest-xdist", "expecttest", "torchvision", "transformers", "peft", "lightning"]
FOR_TESTS += ["pyarrow"]
CAPTURES = re.compile(r'gradatim\.(training_step|export|scan)\b|backend="gradatim"|from twins ')
# With the flags of `make test`, the build finds most of its objects in ccache.
SAME_FLAGS = "--config-settings=cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON"


def without(*names):
    return {name: value for name, value in os.environ.items() if name not in names}


def users_environment():
    """What scripts/with-env was started with."""
    paths = [Path(part) for part in os.environ["PATH"].split(":")]
    theirs = [str(path) for path in paths if not {ROOT, ENVIRONMENTS} & set(path.parents)]
    bare = without(
        "PYTHONPATH", "CMAKE_PREFIX_PATH", "CMAKE_INCLUDE_PATH", "CC", "CXX", "CCACHE_BASEDIR"
    )
    return bare | {"PATH": ":".join(theirs)}


def run(*command, folder, env=None):
    return subprocess.check_output(command, cwd=folder, env=env or users_environment(), text=True)


def install_others(programs, *packages):
    """uv unpacks their 6 GB several times as fast as pip, which installs only our own package."""
    python = programs / "python"
    run(programs / "uv", "pip", "install", "--no-cache", "-p", python, *packages, folder=programs)


def install_from_git(pip, folder):
    # The clone builds in our environment. In one of its own, ccache would find nothing.
    env = without("PYTHONPATH", "CCACHE_BASEDIR")
    run(pip, "install", "--no-deps", SAME_FLAGS, f"git+{ROOT.as_uri()}", folder=folder, env=env)


def install_from_wheel(pip, folder):
    run(pip, "wheel", "--no-deps", SAME_FLAGS, ROOT, folder=folder)
    run(pip, "install", "--no-deps", *folder.glob("*.whl"), folder=folder)


@pytest.fixture(scope="module", params=["conda", "system"])
def programs(request, tmp_path_factory):
    """The bin folder of a new virtual environment that has the package."""
    python, install = {
        "conda": (sys.executable, install_from_git),
        "system": (os.getenv("GRADATIM_TEST_PYTHON", "python3"), install_from_wheel),
    }[request.param]
    folder = tmp_path_factory.mktemp("venv")
    try:
        run(python, "-m", "venv", folder, folder=folder)
        run(folder / "bin/pip", "install", "uv", folder=folder)
        install_others(folder / "bin", "torch", "jax", "numpy")
        install(folder / "bin/pip", folder)
        yield folder / "bin"
    finally:
        shutil.rmtree(folder)  # It takes 6 GB, and pytest would keep it.


@pytest.fixture
def package(programs):
    return next(programs.parent.glob("lib/python*/site-packages/gradatim"))


@pytest.mark.parametrize("other", ["torch", "jax", "numpy"])
@pytest.mark.parametrize("place", ["before", "after"])
def test_it_works_in_either_order_of_imports(programs, place, other, pendulum_step, tmp_path):
    order = ["gradatim", other] if place == "before" else [other, "gradatim"]
    run(programs / "python", BESIDE, pendulum_step, *order, folder=tmp_path)


def test_the_examples_in_the_readme_run(programs, tmp_path):
    assert EXAMPLES
    for code in EXAMPLES:
        run(programs / "python", "-c", code, folder=tmp_path)


def test_the_fine_tuning_commands_in_the_readme_run(programs, tmp_path):
    """As typed, on the real model, but with keys appended that cut each one short."""
    shorter = {"train": ["train.steps=2", "train.samples=0"], "generate": ["tokens=8"]}
    text = (ROOT / "README.md").read_text().replace("\\\n", "")
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    commands = [shlex.split(line) for line in re.findall(r"^gradatim (.*)", script, re.MULTILINE)]
    assert [command[0] for command in commands] == list(shorter)
    shutil.copytree(ROOT / "examples/reminders", tmp_path / "examples/reminders")
    # The other Python's tests run beside these.
    env = users_environment() | {"OMP_WAIT_POLICY": "passive"}
    trained, answer = (
        run(programs / "gradatim", *command, *shorter[command[0]], folder=tmp_path, env=env)
        for command in commands
    )
    assert "Saved the model in run/model" in trained
    assert answer.strip()


def test_pytorch_finds_the_backend(programs, tmp_path):
    assert run(programs / "python", "-c", BACKEND, folder=tmp_path) == "[2.0, 2.0, 2.0]\n"


def files_that_capture_pytorch():
    """But for the whole models and OpInfo, which take minutes."""
    left_out = {Path(__file__), Path(__file__).with_name("test_torch_models.py")}
    files = sorted(set(ROOT.glob("tests/python/test_*.py")) - left_out)
    return [file for file in files if CAPTURES.search(file.read_text())]


@pytest.mark.parametrize("programs", ["system"], indirect=True)
def test_the_suite_passes_with_the_newest_packages(programs, tmp_path):
    """The part that captures PyTorch, or all of it for `make test-pip-suite`."""
    install_others(programs, *FOR_TESTS)
    files = [] if os.getenv("GRADATIM_TEST_WHOLE_SUITE") else files_that_capture_pytorch()
    # The package is the wheel's. The other programs, MPI and the compilers are the checkout's.
    env = without("PYTHONPATH") | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "OMP_WAIT_POLICY": "passive",
    }
    options = ["-q", "-n", "2", "--dist=loadfile", "-p", "no:cacheprovider"]
    subprocess.run([programs / "pytest", *options, *files], cwd=ROOT, env=env, check=True)


def test_the_command_trains(programs, tmp_path):
    small_models.save_model(tmp_path / "model", "llama")
    (tmp_path / "text.txt").write_text(small_models.make_text())
    (tmp_path / "run.yaml").write_text("model: {name: model}\ndata: {train: text.txt}\n")
    keys = ["run.yaml", "data.length=16", "train.steps=2"]
    bound = users_environment() | {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads"}
    command = [programs / "gradatim", "train", *keys]
    assert "Saved the model" in run(*command, folder=tmp_path)
    run(*command, "output=bound", folder=tmp_path, env=bound)
    threads = {json.loads(file.read_text())["threads"] for file in tmp_path.glob("*/trainer.json")}
    assert len(threads) == 1


def test_the_command_reads_parquet_with_an_arrow_of_its_own(programs, package, tmp_path):
    small_models.save_model(tmp_path / "model", "llama")
    (tmp_path / "a.parquet").write_bytes(parquet_of(text=["in a table"]))
    keys = ["model.name=model", "data.train=a.parquet", "data.show=1"]
    assert "a table" in run(programs / "gradatim", "train", *keys, folder=tmp_path)
    # So a process that also has pyarrow keeps pyarrow's.
    assert all("gradatim" in file.name for file in package.rglob("lib*arrow*"))


def test_an_exception_of_a_carried_library_is_caught(programs, tmp_path):
    (tmp_path / "run.yaml").write_text("model: [")
    command = [programs / "gradatim", "train", "run.yaml"]
    result = subprocess.run(
        command, cwd=tmp_path, env=users_environment(), capture_output=True, text=True
    )
    assert result.returncode > 0
    assert "run.yaml" in result.stderr


def test_no_cxx_symbol_can_bind_outside_the_package(package):
    """Whether mixed runtimes crash depends on the versions at hand, so this checks the cause."""
    files = [*package.rglob("*.so*"), package / "bin/gradatim"]
    assert any("libstdc++" in file.name for file in files)
    for file in files:
        listing = subprocess.check_output(["nm", "-D", "-P", file], text=True)
        symbols = [line.split()[:2] for line in listing.splitlines()]
        # "u" is STB_GNU_UNIQUE. "w" is a hook that may be absent, such as transactional memory's.
        cxx = [name for name, kind in symbols if kind == "u" or (name[:2] == "_Z" and kind != "w")]
        assert [name for name in cxx if "gradatim" not in name] == [], file


def test_the_cudnn_wrapper_loads_with_the_carried_runtime(programs, package, tmp_path):
    code = f"import ctypes; ctypes.CDLL('{package}/lib/libgradatim_cudnn.so')"
    run(programs / "python", "-c", code, folder=tmp_path)


def test_a_program_with_another_cxx_runtime_links_the_library(package, tmp_path):
    compiler = shutil.which("g++", path=users_environment()["PATH"])
    if compiler is None:
        pytest.skip("the system has no g++")
    flags = [f"-I{package}/include", f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-lgradatim"]
    run(compiler, "-std=c++20", ROOT / "tests/install/main.cpp", *flags, folder=tmp_path)
    assert run("./a.out", folder=tmp_path).split() == ["10", "8", "6", "caught"]
