"""Each search method against the random baseline: search, retrain, and score on the unseen validation split.

`blind` takes one random architecture without looking, so its spread shows how much architectures differ on the task.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import synthetic
from measure import spread

import treadle

SEARCH = {"space": "nas-bench-201", "cells": 3, "channels": 8, "size": 16, "batch_size": 64, "eval_every": 0}
SAMPLING = {"steps": 1000, "candidates": 100}
CONTENDERS = {
    "blind": {"method": "random", "steps": 10, "candidates": 1},
    **{method: {"method": method, **SAMPLING} for method in ("random", "spos", "sng", "ddpnas")},
    # A DARTS step runs every operation on two batches, so it gets fewer steps for about the same time.
    "darts": {"method": "darts", "steps": 250},
}
RETRAIN = {"steps": 600, "eval_every": 0, "aux_weight": 0, "drop_path": 0, "precision": "fp32", "lr": 0.01}


def found_and_retrained(data, seed, options):
    """The retrained network's top-1, and the search's CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        found = treadle.search(data, seed=seed, out=Path(folder, "search"), **SEARCH, **options)
        took = time.process_time() - began
        run = treadle.train("classify", data, network=found.folder, seed=seed, out=Path(folder, "run"), **RETRAIN)
        return treadle.load(run.folder).evaluate(data).metrics["top1"], took


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="by default, made-up digits in clutter")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    options = parser.parse_args()
    logging.getLogger("treadle").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        data = options.data or synthetic.cluttered_digits(Path(folder))
        for name in options.only:
            results = [found_and_retrained(data, seed, CONTENDERS[name]) for seed in range(options.seeds)]
            scores, seconds = zip(*results, strict=True)
            each = ", ".join(f"{score:.3f}" for score in scores)
            print(f"{name}: top-1 {spread(scores, '.3f')}, of {each}; {spread(seconds, '.0f')} CPU s", flush=True)


if __name__ == "__main__":
    main()
