"""The host's work between steps: how long a save holds up training, and what scoring COCO's 5,000 images takes."""

import tempfile
import time
from pathlib import Path

import numpy as np
import synthetic
from measure import spread

import treadle
from treadle.data.structures.boxes import Box, Objects
from treadle.jobkit.objects.metrics import Matching
from treadle.jobkit.objects.prediction import Boxes

SAVE_EVERY = 10
IMAGES, CLASSES, OBJECTS, DETECTIONS = 5000, 80, 7, 100


class Pauses(treadle.Extension):
    """The wall and CPU time for which each save keeps the loop from its next step."""

    def __init__(self):
        self.seconds = []

    def before_training(self, loop):
        save = loop._save

        def timed():
            began = time.perf_counter(), time.thread_time()
            save()
            self.seconds.append((time.perf_counter() - began[0], time.thread_time() - began[1]))

        loop._save = timed


def saves(folder, backbone):
    pauses, data = Pauses(), synthetic.class_folders(folder / "data", count=200)
    options = {"size": 96, "batch_size": 8, "steps": 6 * SAVE_EVERY, "epoch_steps": SAVE_EVERY, "pretrained": False}
    places = {"out": folder / backbone, "cache_dir": folder / "cache"}
    treadle.train("classify", data, backbone=backbone, save_every=SAVE_EVERY, extensions=[pauses], **options, **places)
    wall, cpu = zip(*pauses.seconds, strict=True)
    print(f"A save of {backbone} holds up training for {spread(wall, '.2f')} s, {spread(cpu, '.2f')} s of CPU time")


def scenes():
    rng, classes = np.random.default_rng(0), list(map(str, range(CLASSES)))
    truths, found = [], []
    for _ in range(IMAGES):
        corners = np.tile(rng.uniform(0, 400, (OBJECTS, 2)), 2) + np.array([0, 0, 80, 80])
        labels = rng.integers(CLASSES, size=OBJECTS)
        truths.append(Objects(tuple(Box(classes[n], *own) for n, own in zip(labels, corners.tolist(), strict=True))))
        near = rng.integers(OBJECTS, size=DETECTIONS)
        guesses = np.where(rng.random(DETECTIONS) < 0.5, labels[near], rng.integers(CLASSES, size=DETECTIONS))
        scores = np.sort(rng.random(DETECTIONS))[::-1]
        found.append(Boxes(corners[near] + rng.uniform(-20, 20, (DETECTIONS, 4)), guesses, scores))
    return truths, found, classes


def scoring():
    given, began = scenes(), time.process_time()
    Matching(*given).scores(np.zeros(len(given[2])))
    print(f"Scoring {IMAGES:,} images with {DETECTIONS} detections each: {time.process_time() - began:.1f} CPU s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for backbone in ("resnet18", "resnet50"):
            saves(Path(name), backbone)
    scoring()
