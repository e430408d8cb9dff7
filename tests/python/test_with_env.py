"""When scripts/with-env creates, updates and reuses environments. A mock plays micromamba."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# Called as: micromamba env ACTION --prefix PREFIX --file FILE
MICROMAMBA = """#!/bin/sh
echo "$2 $(basename "$4")" >>"$HOME/calls"
echo "progress"
mkdir -p "$4/bin"
test ! -e "$HOME/offline"
"""


class Checkout:
    def __init__(self, home):
        self.home, self.root = home, home / "a checkout"
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        for name in ("environment.yml", "environment-dev.yml"):
            shutil.copy(ROOT / name, self.root)
        self.tools = home / "tools"
        self.tools.mkdir()
        for name in ("basename", "bash", "dirname", "echo", "head", "mkdir", "rm"):
            (self.tools / name).symlink_to(shutil.which(name))
        (self.tools / "micromamba").write_text(MICROMAMBA)
        (self.tools / "micromamba").chmod(0o755)

    def run(self, *options):
        """Runs `echo ran` in the environment, and returns what micromamba was asked to do."""
        (self.home / "calls").write_text("")
        self.result = subprocess.run(
            [self.root / "scripts/with-env", *options, "echo", "ran"],
            env={"PATH": str(self.tools), "HOME": str(self.home)},
            capture_output=True,
            text=True,
        )
        return (self.home / "calls").read_text().splitlines()


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_each_environment_is_created_once_and_only_when_needed(checkout):
    assert checkout.run() == ["create build"]
    assert checkout.result.stdout == "ran\n"
    assert checkout.run("--dev") == ["create dev"]
    assert checkout.run("--dev") == []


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
    assert checkout.run() == ["create build"]
    assert not leftover.exists()


def test_a_moved_checkout_gets_a_new_environment(checkout):
    checkout.run()
    checkout.root = checkout.root.rename(checkout.home / "elsewhere")
    assert checkout.run() == ["create build"]


def test_with_no_installer_one_line_says_what_to_install(checkout):
    (checkout.tools / "micromamba").unlink()
    checkout.run()
    assert checkout.result.returncode == 1
    assert checkout.result.stderr.splitlines()[-1].startswith("error: install micromamba")
