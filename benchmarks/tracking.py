"""A trained tracker beside template matching and a box that never moves: success, and frames a second."""

import argparse
import statistics
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measure import seconds, spread
from numpy.lib.stride_tricks import sliding_window_view

import treadle
from treadle.config.operation import DataOperation
from treadle.data.samples import UNSPLIT
from treadle.data.sources.clips import FrameFolder
from treadle.data.sources.images import Decoder
from treadle.jobkit.datasets import context_for
from treadle.jobs.track import layouts
from treadle.jobs.track.evaluation import sequence_scores

REACH_IN_PIXELS, MAX_PIXELS = 16, 10**8


def matched(frames, box):
    """Normalised cross-correlation with the first frame's grey patch, near the last place and at one size."""
    x, y, width, height = box.round().astype(int)
    template = np.float32(frames[0].convert("L").crop((x, y, x + width, y + height)))
    template, boxes = template - template.mean(), [box]
    for frame in frames[1:]:
        left, top = x - REACH_IN_PIXELS, y - REACH_IN_PIXELS
        region = frame.crop((left, top, x + width + REACH_IN_PIXELS, y + height + REACH_IN_PIXELS)).convert("L")
        windows = sliding_window_view(np.float32(region), template.shape)
        scores = np.einsum("yxij,ij->yx", windows, template) / windows.std((2, 3)).clip(min=1)
        y, x = np.add((top, left), np.unravel_index(scores.argmax(), scores.shape))
        boxes.append((x, y, width, height))
    return boxes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a folder of sequences whose target is in their first frame")
    options = parser.parse_args()
    model = treadle.load(options.model)
    trackers = {
        "Treadle": lambda frames, box: model.predict(frames, box=box.tolist())[0].boxes,
        "template matching": matched,
        "a still box": lambda frames, box: [box] * len(frames),
    }
    successes = {name: [] for name in trackers}
    for sample in layouts.read(options.data, context_for(DataOperation(), torch.device("cpu")), ()).splits[UNSPLIT]:
        truth, first = sample.target.boxes, sample.target.first
        frames = list(FrameFolder(sample.path).frames(range(first, first + len(truth)), Decoder(MAX_PIXELS)))
        for name, follow in trackers.items():
            successes[name].append(sequence_scores(np.array(follow(frames, truth[0])), truth)["success"])
        speed = spread(len(frames) / seconds(partial(trackers["Treadle"], frames, truth[0])) for _ in range(3))
        each = ", ".join(f"{name} {own[-1]:.3f}" for name, own in successes.items())
        print(f"{sample.name}: {each}; Treadle follows {speed} frames/s", flush=True)
    print("Mean success:", ", ".join(f"{name} {statistics.mean(own):.3f}" for name, own in successes.items()))


if __name__ == "__main__":
    main()
