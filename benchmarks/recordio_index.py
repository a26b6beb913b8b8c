"""The memory that a RecordIO file's index takes, and that listing its records for a run takes."""

import struct
import tempfile
import tracemalloc
from pathlib import Path

from treadle.data import recordio
from treadle.data.samples import Skips
from treadle.tasks.labelled import layouts

INDEXED, LISTED = 5_000_000, 50_000


def peak_bytes(work):
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def main():
    record = recordio.MAGIC + struct.pack("<I", 28) + recordio.HEADER.pack(0, 1, 0, 0) + b"data"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.rec")
        path.write_bytes(record * LISTED)
        for count, name, work in (
            (INDEXED, "index", lambda: recordio.read_index(path)),
            (LISTED, "listing", lambda: layouts.read(path, None, [], Skips())),
        ):
            with path.with_suffix(".idx").open("w") as index:
                index.writelines(f"{key}\t{key * len(record)}\n" for key in range(count))
            peak = peak_bytes(work)
            print(f"{name} of {count:,} records: {peak / 1e6:,.0f} MB at most, {peak / count:,.0f} bytes each")


if __name__ == "__main__":
    main()
