"""How long a run on a million made-up RecordIO records that do not fit in the cache waits for its first step."""

import argparse
import io
import struct
import tempfile
import time
from pathlib import Path

import synthetic

import treadle
from treadle.data.sources import recordio


class FirstStepError(Exception):
    pass


class StopAtFirstStep(treadle.Extension):
    def after_step(self, loop):
        raise FirstStepError


def write(path, records, jpegs):
    """Each record is one of the `jpegs`, with a tail that makes it a file of its own."""
    with path.open("wb") as file, path.with_suffix(".idx").open("w") as index:
        for key in range(records):
            body = recordio.HEADER.pack(0, key % 10, 0, 0) + jpegs[key % len(jpegs)] + f"{path.stem}{key}".encode()
            index.write(f"{key}\t{file.tell()}\n")
            file.write(recordio.MAGIC + struct.pack("<I", len(body)) + body + bytes(-len(body) % 4))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10**6)
    jpegs = []
    for _, _, photo in synthetic.photos(1100, (112, 112)):
        photo.save(jpeg := io.BytesIO(), "JPEG")
        jpegs.append(jpeg.getvalue())
    with tempfile.TemporaryDirectory() as name:
        (data := Path(name, "data")).mkdir()
        write(data / "train.rec", parser.parse_args().records, jpegs[:1000])
        write(data / "val.rec", 100, jpegs[1000:])
        options = {"backbone": "test_resnet", "pretrained": False, "cache_dir": Path(name, "cache"), "cache_limit": 0}
        for start in ("first", "second"):
            began = time.process_time()
            try:
                treadle.train("classify", data, **options, out=Path(name, start), extensions=[StopAtFirstStep()])
            except FirstStepError:
                print(f"{start} start: {time.process_time() - began:.0f} CPU s to the first step")


if __name__ == "__main__":
    main()
