"""Importing this before `_C` keeps the process to one OpenMP runtime.

In some conda environments `libgomp.so.1` is a link to LLVM's runtime, which PyTorch also loads by
its own name. If our copy took that name first, there would be two pools of threads, and the idle
one would spin on the cores that the other needs.
"""

import ctypes
import sys
from pathlib import Path

RUNTIME = "libgomp.so.1"

if Path(sys.prefix, "lib", RUNTIME).resolve().name == "libomp.so":
    # By name, since the loader gives a name to the first library that it found under it.
    ctypes.CDLL(RUNTIME)
