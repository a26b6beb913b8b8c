"""Tracks and counts the boxes of a MOTChallenge sequence, against its true tracks.

python benchmarks/counting.py SEQUENCE WIDTHxHEIGHT [--rate 30] [--threshold 0.5] [--every 1]

HOTA is TrackEval's, so it needs `pip install trackeval`.
"""

import argparse
import importlib.util
import sys
from pathlib import Path

import numpy as np

import treadle
from treadle.data.structures import pairs
from treadle.inference.tracking.following import WEAK_SHARE, Follower
from treadle.jobkit.objects.recipe import ObjectPredictOptions

PLACES = (0.2, 0.35, 0.5, 0.65, 0.8)


def corners(rows):
    return np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])


def hota(truths, results):
    """Each frame has its ids and its boxes."""
    # The package's own first file imports readers that need OpenCV, and the metric does not.
    sys.modules["trackeval"] = importlib.util.module_from_spec(importlib.util.find_spec("trackeval"))
    from trackeval.metrics.hota import HOTA

    data = {"similarity_scores": []}
    for side, frames in {"gt": truths, "tracker": results}.items():
        ids = np.unique(np.concatenate([ids for ids, _ in frames]))
        data |= {f"{side}_ids": [np.searchsorted(ids, own) for own, _ in frames], f"num_{side}_ids": len(ids)}
        data[f"num_{side}_dets"] = sum(len(own) for own, _ in frames)
    for (_, true), (_, found) in zip(truths, results, strict=True):
        near = pairs.of_boxes(true, found)
        data["similarity_scores"].append(overlaps := np.zeros((len(true), len(found))))
        overlaps[near.first, near.second] = near.overlap
    return HOTA().eval_sequence(data)["HOTA"].mean(), data["num_tracker_ids"]


def true_crossings(truth, x):
    """Counts how often a true track's centre changes sides."""
    tracks = (truth[truth[:, 1] == number] for number in np.unique(truth[:, 1]))
    return sum(np.count_nonzero(np.diff(rows[:, 2] + rows[:, 4] / 2 > x)) for rows in tracks)


parser = argparse.ArgumentParser()
parser.add_argument("sequence", type=Path)
parser.add_argument("size", type=lambda text: tuple(map(int, text.split("x"))))
for name, usual in {"rate": 30.0, "threshold": 0.5, "every": 1}.items():
    parser.add_argument(f"--{name}", type=type(usual), default=usual)
given = parser.parse_args()
truth, boxes = (np.loadtxt(given.sequence / name / f"{name}.txt", delimiter=",") for name in ("gt", "det"))
truth = truth[np.argsort(truth[:, 0], kind="stable")]
boxes = boxes[boxes[:, 6] >= WEAK_SHARE * given.threshold]
lines = [(share * given.size[0], 0, share * given.size[0], given.size[1]) for share in PLACES]
follower = Follower({"person": given.threshold}, ObjectPredictOptions.parse({"line": lines}))
truths, results = [], []
for frame in range(1, int(truth[:, 0].max()) + 1, given.every):
    rows, true = boxes[boxes[:, 0] == frame], truth[truth[:, 0] == frame]
    rows = rows[np.argsort(-rows[:, 6])]
    found = treadle.Detection(None, corners(rows).tolist(), ["person"] * len(rows), rows[:, 6].tolist())
    found.attach(given.size, None, frame=frame - 1, time=(frame - 1) / given.rate)
    follower.follow(found)
    truths.append((true[:, 1], corners(true)))
    results.append((np.array(found.ids), found.xyxy.astype(float)))
print("HOTA {:.3f} with {} ids".format(*hota(truths, results)))
counted = [sum(crossings.values()) for crossings in found.tally.crossings]
wanted = [int(true_crossings(truth, x)) for x, *_ in lines]
print(f"Crossings {counted}, true {wanted}: {sum(counted)} of {sum(wanted)}")
