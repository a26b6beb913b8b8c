"""Times `treadle serve` with eight clients against the loaded model: python benchmarks/serving.py MODEL PICTURE"""

import http.client
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import treadle

CLIENTS, EACH, TURNS = 8, 8, 5
path, picture = sys.argv[1], Path(sys.argv[2]).read_bytes()
model = treadle.load(path)
expected = json.loads(json.dumps(model.predict(picture)[0].plain()))


def post(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    for _ in range(EACH):
        connection.request("POST", "/predict", picture)
        assert json.load(connection.getresponse()) == expected


def rate(work):
    began = time.perf_counter()
    work()
    return CLIENTS * EACH / (time.perf_counter() - began)


command = [sys.executable, "-m", "treadle", "serve", path, "--port", "0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(CLIENTS) as pool:
    ports = [urlsplit(server.stdout.readline().strip()).port] * CLIENTS
    alone, served = [], []
    for _ in range(TURNS):
        alone.append(rate(lambda: [model.predict(picture) for _ in range(CLIENTS * EACH)]))
        served.append(rate(lambda: list(pool.map(post, ports))))
    server.terminate()
alone, served = statistics.median(alone), statistics.median(served)
print(f"{alone:.1f} pictures a second alone, and {served:.1f} served: {served / alone:.0%}")
