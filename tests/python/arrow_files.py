"""Parquet files in memory."""

import pyarrow as pa
import pyarrow.parquet as pq


def parquet_of(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()
