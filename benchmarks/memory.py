"""Memory over a long run with evaluation and checkpoints, from the cache and when streaming."""

import argparse
import logging
import tempfile
from pathlib import Path

import psutil
import torch
from synthetic import class_folders

import treadle


class Watch(treadle.Extension):
    """Prints the memory of this process and its workers, with shared pages counted once where the system can."""

    def after_step(self, loop):
        usage = [p.memory_full_info() for p in [psutil.Process(), *psutil.Process().children(recursive=True)]]
        host = sum(getattr(info, "pss", info.uss) for info in usage)
        gpu = f", GPU {torch.cuda.memory_reserved() / 1e6:,.0f} MB" if torch.cuda.is_available() else ""
        print(f"step {loop.step:6}: {host / 1e6:,.0f} MB{gpu}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="test_resnet")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--steps", type=int, default=5000)
    options = vars(parser.parse_args())
    logging.getLogger("treadle").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = class_folders(folder / "data", 5000)
        for kind, limit in (("cached", "1GB"), ("streamed", 0)):
            print(kind)
            watch = Watch().when(treadle.every(steps=options["steps"] // 5))
            places = {"out": folder / kind, "cache_dir": folder / "cache", "cache_limit": limit}
            treadle.train("classify", data, extensions=[watch], pretrained=False, save_every=200, **places, **options)


if __name__ == "__main__":
    main()
