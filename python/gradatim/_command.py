"""The `gradatim` command, which is the native program in the package."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = str(Path(__file__).parent / "bin/gradatim")
    os.execv(program, [program, *sys.argv[1:]])
