"""Whether a classifier's score holds on things that it has never seen, where the data has several photos of each.

    python benchmarks/unseen_groups.py coverage PHOTOS TRUTH.csv --divisions 40
    python benchmarks/unseen_groups.py folds PHOTOS TRUTH.csv

PHOTOS has a folder for each class. TRUTH.csv has a header, and then each photo's path within it and the thing that it
shows. Treadle never sees that table. `coverage` trains on two thirds of the things, and scores the model on the rest.
`folds` scores every photo once, in five folds of things. All runs have default options.
"""

import argparse
import csv
import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np

import treadle


def trained_and_scored(photos, truth, unseen, cache):
    """The run's metrics, the share of its validation that shows a training thing, and its hits on the unseen ones."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, thing in truth.items():
            (path := Path(scratch, "new" if thing in unseen else "known", name)).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(photos / name, path)
        run = treadle.train("classify", Path(scratch, "known"), out=Path(scratch, "run"), cache_dir=cache)
        with (run.folder / "split.csv").open() as file:
            sides = [(truth[row["path"]], row["split"]) for row in csv.DictReader(file)]
        trained = {thing for thing, side in sides if side == "train"}
        leak = np.mean([thing in trained for thing, side in sides if side == "val"])
        new = treadle.load(run).evaluate(Path(scratch, "new"), cache_dir=cache).metrics
    return run.metrics, leak, new


def coverage(photos, truth, things, divisions, cache):
    rows = []
    for seed in range(divisions):
        unseen = set(np.random.default_rng(seed).permutation(things)[: len(things) // 3])
        said, leak, new = trained_and_scored(photos, truth, unseen, cache)
        rows.append((said["top1"], said["top1_low"], said["top1_high"], new["top1"], leak))
        print("said {:.3f} ({:.3f} to {:.3f})  unseen {:.3f}  leak {:.2f}".format(*rows[-1]), flush=True)
    said, low, high, new, leak = np.array(rows).T
    print(f"The interval held the unseen score in {((low <= new) & (new <= high)).sum()} of {divisions} divisions.")
    print(f"Means: said {said.mean():.3f}, unseen {new.mean():.3f}, width {np.mean(high - low):.3f}.")
    print(f"Validation photos that show a training thing: {leak.mean():.1%} on average, {leak.max():.1%} at most.")


def folds(photos, truth, things, divisions, cache):
    for seed in range(divisions):
        parts = np.array_split(np.random.default_rng(seed).permutation(things), 5)
        scores = [trained_and_scored(photos, truth, set(part), cache)[2] for part in parts]
        print(f"top1 {sum(own['top1'] * own['samples'] for own in scores) / len(truth):.3f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["coverage", "folds"])
    parser.add_argument("photos", type=Path)
    parser.add_argument("truth", type=Path)
    parser.add_argument("--divisions", type=int, default=3)
    given = parser.parse_args()
    with given.truth.open() as file:
        truth = dict(list(csv.reader(file))[1:])
    logging.getLogger("treadle").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as cache:
        measure = {"coverage": coverage, "folds": folds}[given.measure]
        measure(given.photos, truth, sorted(set(truth.values())), given.divisions, cache)


if __name__ == "__main__":
    main()
