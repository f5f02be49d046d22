"""Keeps columns of pyarrow or polars, or reads one Parquet file again and again, until a line of input comes."""

import json
import select
import sys
import tempfile

import numpy as np

# With their alignment they just fit a size class of every allocator, so the census adds little to them.
ROWS = (1 << 15) - 16
kept = []

if sys.argv[1] == "frames":
    import polars as pl

    series = pl.Series(range(ROWS))

    def step():
        kept.append(series * 2)  # frames

    def kept_bytes():
        return sum(column.estimated_size() for column in [series, *kept])

else:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    array, directory = pa.array(np.arange(ROWS)), tempfile.TemporaryDirectory()
    kept_bytes, path = pa.total_allocated_bytes, f"{directory.name}/table.parquet"
    if sys.argv[1] == "parquet":
        pq.write_table(pa.table({f"c{index}": np.arange(1e6) for index in range(8)}), path)

    def step():
        if sys.argv[1] == "parquet":
            pq.read_table(path)
        else:
            kept.append(pc.add(array, 1))  # arrays


for _ in range(0 if sys.argv[1] == "parquet" else 2000):
    step()
print("ready", flush=True)
input()
while not select.select([sys.stdin], [], [], 0.1)[0]:
    step()
input()
print("kept", json.dumps({"bytes": kept_bytes()}), flush=True)
input()
