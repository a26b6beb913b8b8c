"""The time and memory that listing a RecordIO file of five million records takes, as `face` reads it for a run."""

import struct
import tempfile
from pathlib import Path

import torch
from large_coco import cpu_seconds, megabytes

from treadle.data.context import DataContext
from treadle.data.sources import recordio
from treadle.data.sources.cache import Cache
from treadle.jobs.face import layouts

RECORDS, IDENTITIES = 5_000_000, 85_000


def main():
    chunk = recordio.MAGIC + struct.pack("<I", 28)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.rec")
        with path.open("wb") as file, path.with_suffix(".idx").open("w") as index:
            for key in range(RECORDS):
                index.write(f"{key}\t{36 * key}\n")
                file.write(chunk + recordio.HEADER.pack(0, key % IDENTITIES, 0, 0) + b"data")
        for start in ("first", "second"):
            context = DataContext(Cache(Path(folder, "cache"), 0), torch.device("cpu"), max_pixels=1)
            Path("/proc/self/clear_refs").write_text("5")
            before, began = megabytes("VmRSS"), cpu_seconds()
            dataset = layouts.read(path, context, [])
            listed, seconds = sum(map(len, dataset.splits.values())), cpu_seconds() - began
            held, peak = (megabytes(field) - before for field in ("VmRSS", "VmHWM"))
            print(
                f"{start} start: {listed:,} records in {seconds:.1f} CPU s, {held:.0f} MB held, {peak:.0f} MB at most"
            )
            del dataset


if __name__ == "__main__":
    main()
