"""pyarrow, for the tests that write Parquet and Arrow files. Import it from here.

pip's pyarrow would load the system's libstdc++, which is too old for conda-forge's PyTorch, so
NumPy loads the environment's first.
"""

import numpy  # noqa: F401
import pyarrow as pa
from pyarrow import feather
from pyarrow import parquet as pq

__all__ = ["feather", "pa", "parquet_of", "pq"]


def parquet_of(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()
