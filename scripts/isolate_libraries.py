"""Gives the libraries that a wheel carries names of their own.

A process holds one library for each name. Under their usual names, ours would lose to the older
libstdc++ or the other oneDNN that PyTorch or JAX has loaded. OpenMP keeps its name, since we want
to share that.
"""

import argparse
import subprocess
from pathlib import Path

SHARED = {"libgomp.so.1"}


def patchelf(file: Path, *arguments: str) -> str:
    return subprocess.check_output(["patchelf", *arguments, file], text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    tree = parser.parse_args().tree
    carried = tree / "lib/gradatim"

    # A wheel holds no links, and would hold a copy for each.
    for link in [file for file in carried.iterdir() if file.is_symlink()]:
        link.unlink()
    renamed = {}
    for file in list(carried.iterdir()):
        name = patchelf(file, "--print-soname")
        renamed[name] = name if name in SHARED else name.replace(".so", "-gradatim.so", 1)
        patchelf(
            file.rename(carried / renamed[name]),
            "--set-soname",
            renamed[name],
            "--set-rpath",
            "$ORIGIN",
        )

    for file in [
        *carried.iterdir(),
        *tree.glob("_C.*.so"),
        tree / "lib/libgradatim.so",
        tree / "bin/gradatim",
    ]:
        needed = [name for name in patchelf(file, "--print-needed").split() if name in renamed]
        for name in needed:
            patchelf(file, "--replace-needed", name, renamed[name])


if __name__ == "__main__":
    main()
