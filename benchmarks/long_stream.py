"""Watches the memory over 100,000 frames of a stream on loopback: python -m benchmarks.long_stream MODEL

A detector's objects are tracked and counted, and the tables are written.
"""

import sys
import tempfile

import psutil

import treadle
from tests.inference.cameras import Mjpeg, camera

FRAMES = 100_000
model = treadle.load(sys.argv[1])
counting = {"line": "32,0,32,48", "threshold": 0} if model.task == "detect" else {}
with camera(Mjpeg, ("red", 10**9), pause=0.001) as host, tempfile.TemporaryDirectory() as out:
    results = model.iter_predict(f"http://{host}/", out=out, format="csv", **counting)
    for number, _ in enumerate(results, 1):
        if number % (FRAMES // 10) == 0:
            print(f"{number:,} frames: {psutil.Process().memory_info().rss / 1e6:.0f} MB")
        if number == FRAMES:
            results.close()
