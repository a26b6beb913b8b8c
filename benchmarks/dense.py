"""Time and memory for very many objects in one picture: dense.py boxes|masks COUNT.

`boxes` scores twice as many detections as there are objects. `masks` scores, draws and traces objects in a picture of
100 megapixels.
"""

import resource
import sys
import time

import numpy as np
from PIL import Image

from treadle.data.structures import outlines
from treadle.data.structures.boxes import Box, Objects
from treadle.inference.outputs.labels import labels_of
from treadle.jobkit.objects.metrics import Matching
from treadle.jobkit.objects.prediction import Boxes
from treadle.jobkit.spec import Spec
from treadle.jobs.instance.metrics import MaskMatching
from treadle.jobs.instance.predictor import Instances

SIZE, SIDE = (10_000, 10_000), 40
kind, count = sys.argv[1], int(sys.argv[2])
rng = np.random.default_rng(0)
places = rng.integers(SIZE[0] - 2 * SIDE, size=(count, 2))
true = np.hstack([places, places + SIDE]).astype(float)
said = np.vstack([true + rng.integers(shift, size=(count, 1)) for shift in (4, 20)])
found = {"corners": said, "labels": np.zeros(len(said), int), "scores": np.linspace(1, 0.1, len(said))}
truth = {"boxes": tuple(Box("cell", *corners) for corners in true.tolist()), "frame": SIZE}


def timed(name, work):
    began = time.process_time()
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{name}: {time.process_time() - began:.1f} CPU s, and the process has taken {peak:.2f} GB")


def score(matching, truth, found):
    matched = matching([truth], [found], ["cell"])
    return matched.scores(np.zeros(1)), matched.outcome(0, np.zeros(1))


timed("before", lambda: None)
if kind == "boxes":
    timed("scoring", lambda: score(Matching, Objects(**truth), Boxes(**found)))
else:
    disc = np.hypot(*np.indices((SIDE, SIDE)) - SIDE / 2) < SIDE / 2
    masks, drawn = ([outlines.place_pixels(disc, own[:2].astype(int), SIZE) for own in side] for side in (said, true))
    truth = Objects(**truth, outlines=tuple(map(outlines.of_region, drawn)))
    timed("scoring", lambda: score(MaskMatching, truth, Boxes(**found, masks=np.array(masks))))
    prediction = Instances(None, true.tolist(), ["cell"] * count, [0.9] * count, drawn)
    timed("tracing", lambda: labels_of(prediction, Spec.model_construct(classes=("cell",))))
    timed("drawing", lambda: prediction.overlay(Image.new("RGB", SIZE)))
