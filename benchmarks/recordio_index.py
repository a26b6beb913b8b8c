"""The memory that listing a RecordIO file of five million records takes, as `face` reads it for a run."""

import struct
import tempfile
import time
from pathlib import Path

import psutil

from treadle.data.samples import Skips
from treadle.data.sources import recordio
from treadle.jobkit.classification import layouts

RECORDS, IDENTITIES = 5_000_000, 85_000


def peak_megabytes():
    """Linux's high-water mark, which writing to clear_refs resets."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main():
    start = recordio.MAGIC + struct.pack("<I", 28)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.rec")
        with path.open("wb") as file, path.with_suffix(".idx").open("w") as index:
            for key in range(RECORDS):
                index.write(f"{key}\t{36 * key}\n")
                file.write(start + recordio.HEADER.pack(0, key % IDENTITIES, 0, 0) + b"data")
        Path("/proc/self/clear_refs").write_text("5")
        before, began = psutil.Process().memory_info().rss / 1e6, time.perf_counter()
        dataset = layouts.read(path, None, [], Skips())
        held, seconds = psutil.Process().memory_info().rss / 1e6 - before, time.perf_counter() - began
        listed = sum(map(len, dataset.splits.values()))
        print(f"{listed:,} records in {seconds:.0f} s: {held:.0f} MB held, {peak_megabytes() - before:.0f} MB at most")


if __name__ == "__main__":
    main()
