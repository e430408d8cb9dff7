"""An installed tree serves an outside project, away from the checkout and its environment."""

import json
import math
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from arrow_files import parquet_of

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / os.getenv("GRADATIM_PRESET", "release")
SYSTEM_PATH = "/usr/bin:/bin"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    yield (folder / "first").rename(folder / "moved tree")
    shutil.rmtree(folder)


@pytest.fixture
def bare_environment(tmp_path):
    return {"PATH": SYSTEM_PATH, "HOME": str(tmp_path), "OMP_WAIT_POLICY": "passive"}


def build_outside(project, tree, folder, *targets):
    """Builds a copy of the project with the system's compiler, and returns the build's folder."""
    compiler = shutil.which("g++", path=SYSTEM_PATH)
    if compiler is None:
        pytest.skip("the system has no g++")
    cmake, build = shutil.which("cmake"), folder / "build"
    env = {"PATH": SYSTEM_PATH, "HOME": str(folder)}
    options = [f"-DCMAKE_CXX_COMPILER={compiler}", f"-DCMAKE_PREFIX_PATH={tree}"]
    options.append("-DCMAKE_CXX_FLAGS=-Wall -Werror")
    run(cmake, "-S", shutil.copytree(project, folder / "source"), "-B", build, *options, env=env)
    run(cmake, "--build", build, "--target", *targets, env=env)
    return build


def test_an_outside_project_trains_with_the_system_compiler(tree, bare_environment, tmp_path):
    build = build_outside(ROOT / "tests/install", tree, tmp_path, "outside")
    assert run(build / "outside", env=bare_environment).split() == ["10", "8", "6", "caught"]


@pytest.fixture(scope="module")
def examples(tree, tmp_path_factory):
    targets = ["gradatim-pinn", "gradatim-cartpole", "gradatim-fine-tune"]
    return build_outside(ROOT / "examples", tree, tmp_path_factory.mktemp("examples"), *targets)


@pytest.mark.parametrize("name", ["pinn", "cartpole", "fine_tune"])
def test_an_example_to_start_from_is_short(name):
    assert len((ROOT / f"examples/{name}.cpp").read_text().splitlines()) < 150


def test_the_pinn_solves_its_equation_on_the_cpu_and_on_a_simulated_gpu(
    examples, bare_environment, tmp_path
):
    with_gpu = bare_environment | {"LD_LIBRARY_PATH": str(BUILD / "simulated-gpu")}
    cpu, gpu = (
        [float(line.split()[-1]) for line in output.splitlines()]
        for output in (
            run(examples / "gradatim-pinn", env=bare_environment, cwd=tmp_path),
            run(examples / "gradatim-pinn", "cuda", env=with_gpu, cwd=tmp_path),
        )
    )
    assert gpu[0] == pytest.approx(cpu[0], rel=1e-4)
    assert max(cpu[-1], gpu[-1]) < 0.02


def test_the_agent_learns_to_balance(examples, bare_environment):
    first, *_, last = run(examples / "gradatim-cartpole", env=bare_environment).splitlines()
    assert " 16 of 16 " not in first
    assert " 16 of 16 " in last


def test_a_program_tunes_a_real_model(examples, tmp_path):
    # The download needs the machine's settings for the Hub.
    env = os.environ | {"PATH": SYSTEM_PATH}
    before, *lines = run(examples / "gradatim-fine-tune", tmp_path / "tuned", env=env).splitlines()
    assert "open(window)" not in before
    assert "after: open(window)" in lines
    assert (tmp_path / "tuned/adapter_model.safetensors").is_file()


@pytest.mark.parametrize(
    ("compiler", "source", "flags"),
    [
        ("cc", "simulation.c", "-std=c99 -Wall -Wextra -Wpedantic -Werror -lm"),
        ("gfortran", "simulation.f90", "-std=f2008 -Wall -Werror"),
    ],
)
def test_a_simulation_trains_through_pkg_config(
    tree, bare_environment, tmp_path, compiler, source, flags
):
    if shutil.which(compiler, path=SYSTEM_PATH) is None:
        pytest.skip(f"the system has no {compiler}")
    search = {"PKG_CONFIG_PATH": str(next(tree.glob("lib*/pkgconfig")))}
    found = run("pkg-config", "--cflags", "--libs", "gradatim", env=os.environ | search)
    here = {"env": bare_environment, "cwd": tmp_path}
    run(compiler, ROOT / "examples/simulation" / source, *shlex.split(f"{found} {flags}"), **here)

    run("gradatim-make-step", tmp_path / "first.gstep")
    *ticks, last = run("./a.out", "first.gstep", "trained.gstep", **here).splitlines()
    assert float(ticks[-1].split()[-1]) < float(ticks[0].split()[-1]) / 100
    assert float(last.split()[1]) == pytest.approx(float(last.split()[3]), abs=0.05)
    assert "train(" in run(tree / "bin/gradatim", "inspect", "trained.gstep", **here)


def test_the_installed_program_runs(tree, bare_environment):
    assert "train" in run(tree / "bin/gradatim", "--help", env=bare_environment)


def test_only_its_own_module_needs_arrow(tree, bare_environment):
    assert "libarrow" not in run("ldd", tree / "bin/gradatim", env=bare_environment)


def test_arrow_is_a_component_that_a_tree_can_do_without(tmp_path):
    """As the archive for checking a GPU does."""
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "tree", "--component", "Unspecified")
    assert "train" in run(tmp_path / "tree/bin/gradatim", "--help", env={})
    assert list(tmp_path.rglob("*arrow*")) == []
    shutil.rmtree(tmp_path / "tree")


def test_libraries_come_from_the_tree_or_the_system(tree, bare_environment):
    files = [tree / "bin/gradatim", *tree.glob("lib*/libgradatim_arrow.so")]
    listing = run("ldd", *files, env=bare_environment)
    libraries = re.findall(r"=> (.+?)(?: \(0x\w+\))?$", listing, re.MULTILINE)
    assert all(any(name in path for path in libraries) for name in ("libdnnl", "libparquet"))
    assert [path for path in libraries if not path.startswith((str(tree), "/lib", "/usr"))] == []


def test_nothing_links_a_library_of_nvidias(tree):
    """So the same files run on a machine that has none."""
    files = [tree / "bin/gradatim", *tree.rglob("*.so*"), *BUILD.glob("python/gradatim/_C*.so")]
    assert {"libgradatim.so", "libgradatim_cudnn.so"} <= {file.name for file in files}
    needed = re.findall(r"NEEDED +(\S+)", run("objdump", "-p", *files))
    assert "libc.so.6" in needed
    assert [name for name in needed if re.match("lib(cuda|cublas|cudnn|nccl|nv)", name)] == []


def test_the_tree_does_not_point_back_to_the_build(tree):
    texts = [path.read_text() for path in tree.glob("lib*/cmake/Gradatim/*")]
    texts += [path.read_text() for path in tree.glob("lib*/pkgconfig/*")]
    binaries = [tree / "bin/gradatim", *tree.glob("lib*/libgradatim*.so")]
    texts += [run("readelf", "--dynamic", path) for path in binaries]
    assert len(texts) > 2
    for place in (f"{ROOT}/", os.environ["CMAKE_PREFIX_PATH"]):
        assert not any(place in text for text in texts)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    record = next(Path(os.environ["CMAKE_PREFIX_PATH"]).glob("conda-meta/onednn-*.json"))
    if not Path(json.loads(record.read_text())["extracted_package_dir"]).is_dir():
        pytest.skip("conda's package cache, which holds the licences, has been cleaned")
    folder = tmp_path_factory.mktemp("dist")
    archive = run(ROOT / "scripts/dist", folder, "1").strip()
    run("tar", "-xf", archive, "-C", folder)
    yield Path(archive.removesuffix(".tar.gz")).rename(folder / "moved tree")
    shutil.rmtree(folder)


def test_the_archive_trains_in_an_empty_environment(unpacked, tmp_path):
    sizes = {"n_embd": 8, "n_head": 1, "n_layer": 1, "n_positions": 4, "vocab_size": 2}
    bpe = {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []}
    tokenizer = {"pre_tokenizer": {"type": "ByteLevel"}, "model": bpe}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}))
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "text.txt").write_text("ab" * 20)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": "b"}))
    (tmp_path / "held-out.parquet").write_bytes(parquet_of(text=["aa"]))
    settings = ["model.name=.", "data.train=text.txt", "train.steps=1", "output=run"]
    settings.append("data.eval=held-out.parquet")
    run(unpacked / "bin/gradatim", "train", *settings, env={}, cwd=tmp_path)
    last = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])
    assert [last["loss"], last["eval_loss"]] == pytest.approx([math.log(2)] * 2, abs=0.2)


def test_the_archive_never_names_the_environment(unpacked):
    prefix = os.environ["CMAKE_PREFIX_PATH"].encode()
    files = [path for path in unpacked.rglob("*") if path.is_file() and not path.is_symlink()]
    assert any("libcurl" in path.name for path in files)
    assert [path for path in files if prefix in path.read_bytes()] == []


def test_the_archive_carries_licences_and_no_mpi(unpacked):
    licences = unpacked / "share/doc/gradatim/third-party"
    for package in ("llvmdev", "onednn", "openssl", "libstdcxx", "libcublas-dev", "libarrow"):
        assert any(path.is_file() for path in (licences / package).rglob("*"))
    assert (licences / "nvidia-cudnn-frontend/NOTICE").is_file()
    assert list(unpacked.rglob("libmpi*")) == []


def test_each_public_header_compiles_alone_with_clang():
    # The environment's clang has no C++ library of its own, so it borrows that of g++.
    libgcc = Path(run("g++", "-print-libgcc-file-name").strip())
    sysroot = run("g++", "-print-sysroot").strip()
    headers = sorted(ROOT.glob("include/gradatim/**/*.h"))
    assert headers
    run(
        "clang-22",
        *(f"--gcc-install-dir={libgcc.parent}", f"--sysroot={sysroot}", f"-I{ROOT}/include"),
        *("-std=c++20", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"),
        *("-xc++-header", "-Wno-pragma-once-outside-header", *headers),
    )


@pytest.mark.parametrize("file", ["bin/gradatim", "lib/libgradatim.so"])
def test_a_built_run_path_has_no_empty_entry(file):
    """With one, whether installing works depends on the length of the checkout's path."""
    (paths,) = re.findall(r"R(?:UN)?PATH +(.*)", run("objdump", "-p", BUILD / file))
    assert all(paths.split(":"))
