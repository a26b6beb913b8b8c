"""Each search method against the random baseline: search, retrain, and score on the unseen validation split."""

import argparse
import logging
import statistics
import tempfile
import time
from pathlib import Path

import treadle

SEARCH = {"space": "nas-bench-201", "cells": 4, "channels": 8, "size": 16, "candidates": 42, "eval_every": 0}
# A DARTS step runs every operation on two batches, so it gets fewer steps for about the same time.
STEPS = {"random": 200, "spos": 200, "sng": 200, "ddpnas": 200, "darts": 50}
RETRAIN = {"epochs": 5, "eval_every": 5, "aux_weight": 0, "drop_path": 0, "precision": "fp32", "lr": 0.01}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    logging.getLogger("treadle").setLevel(logging.ERROR)
    for method, steps in STEPS.items():
        scores, seconds = [], []
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as folder:
                began = time.perf_counter()
                found = treadle.search(
                    options.data, method=method, steps=steps, seed=seed, out=Path(folder, "a"), **SEARCH
                )
                seconds.append(time.perf_counter() - began)
                run = treadle.train(
                    "classify", options.data, network=found.folder, seed=seed, out=Path(folder, "b"), **RETRAIN
                )
                scores.append(run.metrics["top1"])
        each = ", ".join(f"{score:.3f}" for score in scores)
        print(
            f"{method}: top-1 {statistics.mean(scores):.3f} ({each}), {statistics.median(seconds):.0f} s a search",
            flush=True,
        )


if __name__ == "__main__":
    main()
