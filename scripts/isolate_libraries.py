"""Hides the libraries that a wheel carries from the rest of the process.

A process holds one library for each name. Under their usual names, ours would lose to the older
libstdc++ or the other oneDNN that PyTorch or JAX has loaded. So each gets a name of its own.

That leaves two copies of libstdc++ in the process, and the loader would mix them: it keeps one
definition of each STB_GNU_UNIQUE symbol, even across RTLD_LOCAL and symbol versions. The ids that
index a locale's facets are such symbols, so one copy would read its tables with the other's ids.
So the C++ symbols get names of their own too, which hides them as a static link would. A static
link itself is not possible, since oneDNN comes only as a shared library that needs libstdc++.
"""

import argparse
import itertools
import subprocess
import tempfile
from pathlib import Path

# The process must have one OpenMP thread pool, and one unwinder: the one that glibc calls.
SHARED = {"libgomp.so.1", "libgcc_s.so.1"}
CXX_RUNTIME = "libstdc++.so.6"


def patchelf(file: Path, *arguments: str) -> str:
    return subprocess.check_output(["patchelf", *arguments, file], text=True).strip()


def needed(file: Path) -> list[str]:
    return patchelf(file, "--print-needed").split()


def exports(file: Path) -> set[str]:
    listing = subprocess.check_output(["nm", "-D", "--defined-only", "-P", file], text=True)
    rows = (line.split() for line in listing.splitlines())
    # The absolute symbols are the names of versions.
    return {name.partition("@")[0] for name, kind, *_ in rows if kind != "A"}


def rename_symbols(carried: dict[str, Path], ours: list[Path]) -> None:
    """Renames what the C++ libraries define, and the standard templates that our files export."""
    names: set[str] = set()
    for name in carried.keys() - SHARED:
        file = carried[name]
        # Some of Abseil's libraries are C++, and yet need no C++ runtime.
        is_cxx = name == CXX_RUNTIME or CXX_RUNTIME in needed(file)
        names |= {symbol for symbol in exports(file) if is_cxx or symbol[:2] == "_Z"}
    for file in ours:
        names |= {name for name in exports(file) if name[:2] == "_Z" and "8gradatim" not in name}
    with tempfile.NamedTemporaryFile("w") as table:
        # Demanglers accept a suffix after a dot, so backtraces stay readable.
        table.writelines(f"{name} {name}.gradatim\n" for name in sorted(names))
        table.flush()
        for file in [*(carried[name] for name in carried.keys() - SHARED), *ours]:
            patchelf(file, "--rename-dynamic-symbols", table.name)


def rename_libraries(carried: dict[str, Path], ours: list[Path]) -> None:
    names = {name: name.replace(".so", "-gradatim.so", 1) for name in carried.keys() - SHARED}
    for file in [*carried.values(), *ours]:
        # In one call, since each rewrites the file.
        changes = [("--replace-needed", old, names[old]) for old in needed(file) if old in names]
        if changes:
            patchelf(file, *itertools.chain(*changes))
    for name, file in carried.items():
        soname = names.get(name, name)
        patchelf(file, "--set-soname", soname, "--set-rpath", "$ORIGIN")
        file.rename(file.with_name(soname))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    tree = parser.parse_args().tree
    folder = tree / "lib/gradatim"

    # A wheel holds no links, and would hold a copy for each.
    for link in [file for file in folder.iterdir() if file.is_symlink()]:
        link.unlink()
    carried = {patchelf(file, "--print-soname"): file for file in folder.iterdir()}
    ours = [*tree.glob("_C.*.so"), *tree.glob("lib/libgradatim*.so"), *tree.glob("bin/*")]
    rename_symbols(carried, ours)
    rename_libraries(carried, ours)


if __name__ == "__main__":
    main()
