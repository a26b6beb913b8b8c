"""OTB's one-pass evaluation: each sequence is followed from its first box to its end."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from PIL import Image

from treadle.data.arrays import Digests, Floats
from treadle.data.context import DataContext
from treadle.data.formats.sequences import Track
from treadle.data.listing import Samples
from treadle.data.sources.clips import FrameFolder, files_of
from treadle.data.sources.store import Watch
from treadle.engine.evaluation import Scores
from treadle.environment import usable_cores
from treadle.jobkit.graphs import ComputeFor
from treadle.jobkit.resampling import Bootstrap, weighted_mean
from treadle.jobkit.scoring import Scoring
from treadle.jobs.track.model import TrackerSpec
from treadle.jobs.track.pairs import centre_box
from treadle.jobs.track.predictor import follow
from treadle.report import figures, pictures
from treadle.report.figures import Chart, Figure

THRESHOLDS = np.arange(21) / 20
NEAR_IN_PIXELS = 20
MOST_SEQUENCES_AT_ONCE = 32
SEQUENCES_SHOWN, FRAMES_SHOWN = 5, 4


class OnePass(Scoring[list[Floats]]):
    """A unit is up to `batch_size` sequences of like length, which are followed side by side.

    Its result has a box for each of a sequence's true ones, and NaN before the target first appears.
    """

    def __init__(
        self, compute_for: ComputeFor, spec: TrackerSpec, samples: Samples[Track], batch_size: int, context: DataContext
    ) -> None:
        self._compute_for, self._spec, self._samples = compute_for, spec, samples
        self._decoder, self._threads = spec.preprocessing.decoder(context.max_pixels), context.workers or usable_cores()
        self._watch = Watch(samples, lambda sample: files_of(sample.path))
        self._order = np.argsort([len(sample.target.boxes) for sample in samples], kind="stable")
        self.units = math.ceil(len(samples) / min(batch_size, MOST_SEQUENCES_AT_ONCE))

    def score(self, model: Any, unit: int) -> list[Floats]:
        rows = np.array_split(self._order, self.units)[unit].tolist()
        tracks = [self._samples[row].target for row in rows]
        first_boxes = [track.boxes[track.present[0]] for track in tracks]
        sequences = list(map(self._from_first_box, rows))
        paths = follow(self._compute_for(model), self._spec, sequences, first_boxes, self._threads)
        return [np.array([*track.boxes[: track.present[0]], *path]) for track, path in zip(tracks, paths, strict=True)]

    def _from_first_box(self, row: int) -> Iterator[Image.Image]:
        sample = self._samples[row]
        numbers = sample.target.first + np.arange(sample.target.present[0], len(sample.target.boxes))
        with self._watch.reading(row, sample):
            yield from FrameFolder(sample.path).frames(numbers.tolist(), self._decoder)

    def _by_sequence(self, results: list[list[Floats]]) -> list[Floats]:
        by_length = list(chain(*results))
        return [by_length[place] for place in np.argsort(self._order)]

    def merge(self, results: list[list[Floats]]) -> Scores:
        paths = self._by_sequence(results)
        each = {s.name: sequence_scores(boxes, s.target.boxes) for s, boxes in zip(self._samples, paths, strict=True)}
        means = {name: float(np.mean([scores[name] for scores in each.values()])) for name in ("success", "precision")}
        return Scores({**means, "samples": len(paths)}, each)

    def meanings(self) -> dict[str, str]:
        return {
            "success": "The area under the success plot, which is about the mean overlap with the true box.",
            "precision": f"The share of frames whose box has its centre within {NEAR_IN_PIXELS} pixels of the truth.",
        }

    def groups(self) -> Digests:
        return self._samples.groups

    def resampling(self, results: list[list[Floats]], metric: str) -> Bootstrap:
        """Make the bootstrap over sequences.

        Whole sequences are resampled, since a tracker that loses its target fails on many frames at once.
        """
        successes = self._curves(self._by_sequence(results)).mean(axis=1)
        return Bootstrap(len(successes), partial(weighted_mean, successes))

    def _curves(self, paths: list[Floats]) -> Floats:
        return np.array([success_curve(b, s.target.boxes) for s, b in zip(self._samples, paths, strict=True)])

    def figures(self, results: list[list[Floats]]) -> list[Figure]:
        paths = self._by_sequence(results)
        curves = self._curves(paths)
        worst = np.argsort(curves.mean(axis=1))[:SEQUENCES_SHOWN].tolist()
        shown = {"all sequences": curves.mean(axis=0)} | {
            figures.printable(self._samples[i].name): curves[i] for i in worst
        }
        series = {name: figures.points(THRESHOLDS, curve) for name, curve in shown.items()}
        tiles = (tile for number in worst for tile in self._frames(number, paths[number]))
        return [
            figures.per_class(self.merge(results).per_class, "Scores by sequence"),
            Chart(title="Success plot", x="overlap threshold", y="share of frames above it", series=series),
            figures.gallery("The hardest sequences", "The truth is green, and the tracker red.", tiles),
        ]

    def _frames(self, number: int, boxes: Floats) -> list[tuple[Image.Image, list[str]]]:
        sample = self._samples[number]
        track, tiles = sample.target, []
        rows = np.unique(track.present[np.linspace(0, len(track.present) - 1, FRAMES_SHOWN + 1)[1:].astype(int)])
        with self._watch.reading(number, sample):
            frames = FrameFolder(sample.path).frames((track.first + rows).tolist(), self._decoder)
            for row, (frame, scale) in zip(rows, map(pictures.legible, frames), strict=True):
                frame = pictures.with_box(frame, track.boxes[row] * scale, pictures.TRUTH)
                caption = [f"{sample.name}, frame {track.first + row + 1}"]
                tiles.append((pictures.with_box(frame, boxes[row] * scale, pictures.PREDICTION), caption))
        return tiles


def success_curve(boxes: Floats, truth: Floats) -> Floats:
    """Compute the share of the frames with a target whose overlap is above each threshold."""
    boxes, truth = (array[~np.isnan(truth[:, 0])] for array in (boxes, truth))
    ends = np.minimum(boxes[:, :2] + boxes[:, 2:], truth[:, :2] + truth[:, 2:])
    shared = (ends - np.maximum(boxes[:, :2], truth[:, :2])).clip(min=0).prod(axis=1)
    iou = (shared / (boxes[:, 2:].prod(axis=1) + truth[:, 2:].prod(axis=1) - shared)).clip(max=1)
    return (iou[:, None] > THRESHOLDS).mean(axis=0)


def sequence_scores(boxes: Floats, truth: Floats) -> dict[str, float]:
    errors = np.hypot(*(centre_box(boxes) - centre_box(truth))[~np.isnan(truth[:, 0]), :2].T)
    success = float(success_curve(boxes, truth).mean())
    return {"success": success, "precision": float((errors <= NEAR_IN_PIXELS).mean()), "frames": len(errors)}
