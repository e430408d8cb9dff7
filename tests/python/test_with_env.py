"""When scripts/with-env creates, updates and reuses environments. A mock plays micromamba."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# Called as: micromamba env ACTION --prefix PREFIX --file FILE
# or as:     micromamba create --yes --prefix PREFIX OPTION... PACKAGE...
MICROMAMBA = """#!/bin/sh
if [ "$1" = env ]; then action=$2; else action=$1; fi
echo "$action $(basename "$4")" >>"$HOME/calls"
echo "$@" >>"$HOME/arguments"
echo "progress"
mkdir -p "$4/bin"
test ! -e "$HOME/offline"
"""
FIRST_RUN = ["create build", "create cuda-headers"]


class Checkout:
    def __init__(self, home):
        self.home, self.root = home, home / "a checkout"
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        for file in ROOT.glob("environment*.yml"):
            shutil.copy(file, self.root)
        self.tools = home / "tools"
        self.tools.mkdir()
        for name in ("basename", "bash", "dirname", "echo", "head", "mkdir", "printenv", "rm"):
            (self.tools / name).symlink_to(shutil.which(name))
        (self.tools / "micromamba").write_text(MICROMAMBA)
        (self.tools / "micromamba").chmod(0o755)

    def run(self, *options, command=("echo", "ran")):
        """Runs the command in the environment, and returns what micromamba was asked to do."""
        (self.home / "calls").write_text("")
        self.result = subprocess.run(
            [self.root / "scripts/with-env", *options, *command],
            env={"PATH": str(self.tools), "HOME": str(self.home)},
            capture_output=True,
            text=True,
        )
        return (self.home / "calls").read_text().splitlines()


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_each_environment_is_created_once_and_only_when_needed(checkout):
    assert checkout.run() == FIRST_RUN
    assert checkout.result.stdout == "ran\n"
    assert checkout.run("--dev") == ["create dev"]
    assert checkout.run("--dev") == []


def test_the_manual_needs_only_its_own_environment(checkout):
    assert checkout.run("--docs", command=("printenv", "PATH")) == ["create docs"]
    assert checkout.result.stdout.startswith(f"{checkout.root}/.env/docs/bin:")
    assert checkout.run("--docs") == []


def test_nvidias_headers_come_without_its_libraries(checkout):
    checkout.run()
    with (checkout.root / "environment-cuda-headers.yml").open("a") as file:
        file.write("  - nccl\n")
    assert checkout.run() == ["create cuda-headers"]
    _, first, second = (checkout.home / "arguments").read_text().splitlines()
    assert {"--no-deps", "libcublas-dev=13.1"} <= set(first.split())
    assert "nodefaults" not in first
    assert second == f"{first} nccl"


def test_nvidias_libraries_are_fetched_on_request_and_then_found(checkout):
    show = ("printenv", "GRADATIM_CUDA_LIBRARIES")
    assert checkout.run(command=show) == FIRST_RUN
    assert checkout.result.stdout == ""
    assert checkout.run("--cuda") == ["create cuda"]
    assert checkout.run(command=show) == []
    assert checkout.result.stdout == f"{checkout.root}/.env/cuda/lib\n"


def test_every_build_takes_the_same_cudnn_front_end():
    files = [ROOT / "pyproject.toml", *ROOT.glob("environment*.yml")]
    pins = [pin for f in files for pin in re.findall(r"cudnn-frontend==([\d.]+)", f.read_text())]
    assert len(pins) > 1
    assert len(set(pins)) == 1


def test_a_changed_file_updates_the_environment(checkout):
    checkout.run()
    with (checkout.root / "environment.yml").open("a") as file:
        file.write("  - libzip\n")
    assert checkout.run() == ["update build"]
    assert checkout.run() == []


def test_an_interrupted_creation_starts_over(checkout):
    (checkout.home / "offline").touch()
    checkout.run()
    assert (checkout.result.returncode, checkout.result.stdout) == (1, "")
    leftover = checkout.root / ".env/build/bin/half-written"
    leftover.touch()
    (checkout.home / "offline").unlink()
    assert checkout.run() == FIRST_RUN
    assert not leftover.exists()


def test_a_moved_checkout_gets_a_new_environment(checkout):
    checkout.run()
    checkout.root = checkout.root.rename(checkout.home / "elsewhere")
    assert checkout.run() == FIRST_RUN


def test_with_no_installer_one_line_says_what_to_install(checkout):
    (checkout.tools / "micromamba").unlink()
    checkout.run()
    assert checkout.result.returncode == 1
    assert checkout.result.stderr.splitlines()[-1].startswith("error: install micromamba")
