"""Ten times the images: start-up from an empty cache, an epoch, and the memory that is not the cache's. For Linux."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import synthetic
from measure import interleaved, now, spread

import treadle


class Watch(treadle.Extension):
    def before_training(self, loop):
        self.started = now()

    def after_epoch(self, loop):
        self.ended = now()
        self.megabytes = int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) * 1024 / 1e6


def one_epoch(data):
    options = {"backbone": "test_resnet", "pretrained": False, "batch_size": 256, "epochs": 1, "eval_every": 0}
    train, watch = treadle.train, Watch()  # Naming it imports torch, which is not what is measured.
    with tempfile.TemporaryDirectory() as out:
        began = now()
        train("classify", data, **options, out=out, cache_dir=Path(out, "cache"), val_fraction=0, extensions=[watch])
    return watch.started - began, watch.ended - watch.started, watch.megabytes


def in_a_new_process(data):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(one_epoch, data).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder:
        sets = {n: synthetic.class_folders(Path(folder, str(n)), n, (32, 32)) for n in (10_000, 100_000)}
        for images, runs in interleaved({n: partial(in_a_new_process, d) for n, d in sets.items()}, repeats).items():
            start_up, epoch, memory = map(spread, zip(*runs, strict=True))
            print(f"{images:,} images: start-up {start_up} s, epoch {epoch} s, {memory} MB")


if __name__ == "__main__":
    main()
