"""An installed tree serves an outside project, away from the checkout and its environment."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SYSTEM_PATH = "/usr/bin:/bin"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", ROOT / "build/release", "--prefix", folder / "first")
    yield (folder / "first").rename(folder / "moved tree")
    shutil.rmtree(folder)


@pytest.fixture
def bare_environment(tmp_path):
    return {"PATH": SYSTEM_PATH, "HOME": str(tmp_path)}


def test_an_outside_project_trains_with_the_system_compiler(tree, bare_environment, tmp_path):
    compiler = shutil.which("g++", path=SYSTEM_PATH)
    if compiler is None:
        pytest.skip("the system has no g++")
    cmake, build = shutil.which("cmake"), tmp_path / "build"
    options = [f"-DCMAKE_CXX_COMPILER={compiler}", f"-DCMAKE_PREFIX_PATH={tree}"]
    run(cmake, "-S", ROOT / "tests/install", "-B", build, *options, env=bare_environment)
    run(cmake, "--build", build, env=bare_environment)
    assert run(build / "outside", env=bare_environment).split() == ["10", "8", "6", "caught"]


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


def test_libraries_come_from_the_tree_or_the_system(tree, bare_environment):
    listing = run("ldd", tree / "bin/gradatim", env=bare_environment)
    libraries = re.findall(r"=> (.+?)(?: \(0x\w+\))?$", listing, re.MULTILINE)
    assert any("libdnnl" in path for path in libraries)
    assert [path for path in libraries if not path.startswith((str(tree), "/lib", "/usr"))] == []


def test_the_tree_does_not_point_back_to_the_build(tree):
    texts = [path.read_text() for path in tree.glob("lib*/cmake/Gradatim/*")]
    texts += [path.read_text() for path in tree.glob("lib*/pkgconfig/*")]
    binaries = [tree / "bin/gradatim", *tree.glob("lib*/libgradatim.so")]
    texts += [run("readelf", "--dynamic", path) for path in binaries]
    assert len(texts) > 2
    for place in (f"{ROOT}/", os.environ["CMAKE_PREFIX_PATH"]):
        assert not any(place in text for text in texts)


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
    (paths,) = re.findall(
        r"R(?:UN)?PATH +(.*)", run("objdump", "-p", ROOT / "build/release" / file)
    )
    assert all(paths.split(":"))
