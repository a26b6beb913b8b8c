"""The rivals of `rotated`, scored by its own metric. Ultralytics' own mAP takes boxes for Gaussians, and is higher.

python benchmarks/rotated_rivals.py instance DATA FOLDER [OPTION...]
python benchmarks/rotated_rivals.py ultralytics DATA FOLDER YOLO [SETTING...]
"""

import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).with_name("time_to_accuracy")))
import for_ultralytics
import objects

import treadle
from treadle.data.structures import outlines, pairs, rectangles
from treadle.data.structures.boxes import classes_in
from treadle.jobkit.objects.prediction import Boxes
from treadle.jobs.rotated.metrics import RotatedMatching

rival, data, folder, *rest = sys.argv[1:]
(folder := Path(folder).resolve()).mkdir()
train, val = objects.read("rotated", data)
classes = classes_in(train, val)
config, network, environment = for_ultralytics.prepare("rotated", data, folder)
pictures = [folder / f"data/images/val/{number}.jpg" for number in range(len(val))]


def run(*command):
    subprocess.run(list(map(str, command)), env=os.environ | environment, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def boxes(labels, scores, corners):
    corners = np.reshape(corners, (-1, 4, 2))
    return Boxes.joined([Boxes(pairs.extents(corners), np.array(labels, int), np.array(scores), rectangles=corners)])


def from_masks(found):
    fitted = [rectangles.around_outline(outlines.of_region(own), (found.width, found.height)) for own in found.runs]
    rows = [row for row, corners in enumerate(fitted) if corners is not None]
    labels = [classes.index(found.labels[row]) for row in rows]
    return boxes(labels, [found.scores[row] for row in rows], [fitted[row] for row in rows])


def from_text(picture, sample):
    path = folder / f"predicted/labels/{picture.stem}.txt"
    rows = np.array(path.read_text().split() if path.exists() else [], float).reshape(-1, 10)
    return boxes(rows[:, 0], rows[:, 9], rows[:, 1:9].reshape(-1, 4, 2) * sample.target.frame)


if rival == "instance":
    seconds = run(sys.executable, "-m", "treadle", "train", "instance", config, "--out", folder / "run", *rest)
    found = list(map(from_masks, treadle.load(folder / "run").iter_predict(pictures, threshold=0.001)))
else:
    yolo, *settings = rest
    usual = [f"project={folder}", "batch=16", "nbs=16", "pretrained=False", "plots=False"]
    seconds = run(yolo, "obb", "train", f"data={config}", f"model={network}", "name=run", *usual, *settings)
    best, saving = f"model={folder / 'run/weights/best.pt'}", ["save=False", "save_txt=True", "save_conf=True"]
    run(yolo, "obb", "predict", best, f"source={pictures[0].parent}", "conf=0.001", usual[0], "name=predicted", *saving)
    found = list(map(from_text, pictures, val))
metrics = RotatedMatching([sample.target for sample in val], found, classes).scores(np.zeros(len(classes))).metrics
print(f"rotated_map {metrics['rotated_map']:.3f}  rotated_map50 {metrics['rotated_map50']:.3f}  {seconds:.0f} CPU s")
