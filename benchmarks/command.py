"""How long `treadle --help` takes, and how near to its budget a run with `--minutes 2` ends."""

import subprocess
import sys
import tempfile
from pathlib import Path

import synthetic
from measure import seconds, spread


def timed(*words):
    return seconds(lambda: subprocess.run([sys.executable, "-m", "treadle", *words], check=True, capture_output=True))


print(f"--help: {spread((timed('--help') for _ in range(9)), '.2f')} s")
with tempfile.TemporaryDirectory() as folder:
    data = synthetic.class_folders(Path(folder, "data"), 2000)
    places = "--out", Path(folder, "run"), "--cache-dir", Path(folder, "cache")
    print(f"--minutes 2: {timed('train', 'classify', data, '--no-pretrained', '--minutes', '2', *places):.0f} s")
