"""Measures reading Parquet, Arrow and CSV files of two sizes, as `data.show` does it.

Each Parquet file is one row group. Once the start is taken off, ten times the data should take ten
times as long, and hardly more memory.
"""

import argparse
import random
import string
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, feather, parquet

from running import table, verdict

WRITERS: dict[str, Callable[[pa.Table, Path], None]] = {
    "parquet": lambda rows, path: parquet.write_table(rows, path, row_group_size=len(rows)),
    # In batches of the size that Hugging Face's datasets saves.
    "arrow": lambda rows, path: feather.write_feather(rows, path, chunksize=1000),
    "csv": csv.write_csv,
}
# A child's peak memory starts at its parent's, so a small process must start it.
MEASURE = """
import resource, subprocess, sys
result = subprocess.run(sys.argv[1:], capture_output=True, text=True)
if result.returncode != 0:
    sys.exit(result.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


def make_rows(count: int) -> pa.Table:
    """Of about 1 kB each."""
    draw = random.Random(0)
    words = ["".join(draw.choices(string.ascii_lowercase, k=5)) for _ in range(2000)]
    return pa.table(
        {
            name: [" ".join(draw.choices(words, k=length)) for _ in range(count)]
            for name, length in (("prompt", 8), ("completion", 160))
        }
    )


def measure(model: str, path: Path) -> tuple[float, float]:
    """Processor time in seconds, and peak memory in MiB."""
    keys = [f"model.name={model}", f"data.train={path}", "data.show=1"]
    command = [sys.executable, "-S", "-c", MEASURE, "gradatim", "train", *keys]
    seconds, mib = subprocess.check_output(command, text=True).split()
    return float(seconds), float(mib)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub name or a folder; its weights are not read")
    parser.add_argument("--rows", type=int, default=10_000, help="in the smaller file")
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    arguments = parser.parse_args()
    counts = (1, arguments.rows, 10 * arguments.rows)
    rows = make_rows(counts[-1])
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.formats:
            path = Path(folder, f"data.{name}")
            figures = []
            for count in counts:
                WRITERS[name](rows.slice(0, count), path)
                figures.append(measure(arguments.model, path))
            (start, _), (small, small_mib), (large, large_mib) = figures
            ratio, growth = (large - start) / (small - start), large_mib - small_mib
            cells = [f"{seconds:.2f} s, {mib:.0f} MiB" for seconds, mib in figures]
            detail = f"{ratio:.1f} times as long, {growth:.0f} MiB more"
            lines.append([name, *cells, verdict(ratio < 12 and growth < 10, detail)])
    print(table(["Format", *(f"{count:,} rows" for count in counts), "Ten times the data"], lines))


if __name__ == "__main__":
    main()
