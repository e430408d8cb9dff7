"""The `gradatim` command, which is the native program in the package.

It must not import that package. Under OMP_PROC_BIND, loading OpenMP binds this thread to one core,
and the program would inherit that.
"""

import os
import sys
from pathlib import Path


def main() -> None:
    program = str(Path(__file__).parents[1] / "gradatim/bin/gradatim")
    os.execv(program, [program, *sys.argv[1:]])
