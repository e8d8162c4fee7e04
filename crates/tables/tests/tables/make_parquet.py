"""Writes the Parquet files of the tests with pyarrow. Run it from this directory."""

from datetime import timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

# The table of reading.rs.
columns = {
    "rate": pa.array([Decimal("1.50"), Decimal("-0.25"), None], pa.decimal128(6, 2)),
    "proto": pa.array(["tcp", "udp", "tcp"]).dictionary_encode(),
    "bytes": pa.array([1200, 0, 7], pa.uint32()),
    "label": ["benign", "dos", "dos"],
}
pq.write_table(pa.table(columns), "flows.parquet", row_group_size=2, compression="zstd")

# The same table in the encodings of the format's second version, uncompressed so that a test can corrupt its pages.
deltas = {"proto": "DELTA_BYTE_ARRAY", "bytes": "DELTA_BINARY_PACKED", "label": "DELTA_LENGTH_BYTE_ARRAY"}
pq.write_table(
    pa.table(columns | {"proto": ["tcp", "udp", "tcp"]}),
    "deltas.parquet",
    compression="none",
    data_page_version="2.0",
    use_dictionary=["rate"],
    column_encoding=deltas,
    store_schema=False,
    write_statistics=False,
)

# The table of leaks.rs. Its timestamps are too early to be recognized by their values.
times = {
    "seen": pa.array([5, 9], pa.timestamp("ms")),
    "span": pa.array([timedelta(seconds=1.5), timedelta(seconds=90)], pa.duration("ns")),
    "label": ["benign", "dos"],
}
pq.write_table(pa.table(times), "times.parquet")

# 2 GB of text in a few hundred bytes: each cell repeats the one before it.
repeats = pa.table({"note": ["x" * 1_000_000] * 2000, "label": [0, 1] * 1000})
prefixes = {"note": "DELTA_BYTE_ARRAY"}
pq.write_table(
    repeats,
    "repeats.parquet",
    compression="zstd",
    use_dictionary=False,
    column_encoding=prefixes,
    write_statistics=False,
    data_page_size=1 << 30,
)
