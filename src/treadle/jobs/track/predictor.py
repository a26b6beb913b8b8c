"""Following a target from its first box."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from treadle.data.arrays import Floats, Pixels
from treadle.data.sources.images import DamagedImageError
from treadle.errors import UserError
from treadle.jobkit.prediction import Compute, Input, Predictor, clips_of
from treadle.jobs.track.model import RATIOS, TrackerSpec
from treadle.jobs.track.pairs import centre_box, crop_square, plausible, template_side
from treadle.jobs.track.prediction import Trajectory

SCALE_PENALTY, WINDOW_WEIGHT, SIZE_RATE = 0.16, 0.40, 0.30
LEAST_SIDE = 4


class _Target:
    """One sequence's target, as the host follows it."""

    def __init__(self, spec: TrackerSpec, frames: Iterable[Image.Image], first_box: Floats) -> None:
        self._spec, self._frames, self.path = spec, iter(frames), [first_box]
        self._window = np.tile(np.outer(*[np.hanning(2 * spec.reach + 1)] * 2).ravel(), len(RATIOS))
        frame = next(self._frames)
        if (first_box[:2] >= frame.size).any() or (first_box[:2] + first_box[2:] <= 0).any():
            raise UserError(
                f"The first box {','.join(f'{n:g}' for n in first_box)} is outside its frame of {frame.width}x"
                f"{frame.height}. Give it as X,Y,W,H in pixels."
            )
        self._box = plausible(centre_box(first_box), frame.size)
        self.template = self._crop(frame, spec.template_size)
        self.shape = self._box[2:] * self._scale

    def next_search(self) -> Pixels | None:
        """Crop where to look in the next frame, if there is one."""
        frame = next(self._frames, None)
        return None if frame is None else self._crop(frame, self._spec.search_size)

    def move(self, scores: Floats, proposals: Floats) -> None:
        self._box = box = plausible(
            move_box(self._box, scores, proposals / self._scale, self._window), self._frame_size
        )
        self.path.append(np.concatenate([box[:2] - box[2:] / 2, box[2:]]))

    def _crop(self, frame: Image.Image, pixels: int) -> Pixels:
        self._scale, self._frame_size = self._spec.template_size / float(template_side(self._box[2:])), frame.size
        return crop_square(frame, self._box[:2], pixels / self._scale, pixels)


class Tracker(Predictor[TrackerSpec]):
    spec_type = TrackerSpec
    parts = ("template", "search")
    takes_clips = True

    def predict(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[Trajectory]:
        if self.options.box is None:
            raise UserError("A tracker needs the object's place in the first frame. Give it as --box X,Y,W,H.")
        decoder = self.spec.preprocessing.decoder(self.context.max_pixels)
        for path, clip in clips_of(inputs):
            try:
                len(clip)  # Finds a video that has no frames, or is cut short.
                (boxes,) = follow(compute, self.spec, [clip.every_frame(decoder)], [np.array(self.options.box)])
            except DamagedImageError as error:
                self.context.skips.add(path or Path(), str(error))
            else:
                yield Trajectory(path, [box.tolist() for box in boxes], clip, decoder)


def follow(
    compute: Compute,
    spec: TrackerSpec,
    sequences: Sequence[Iterable[Image.Image]],
    first_boxes: Sequence[Floats],
    threads: int = 1,
) -> list[list[Floats]]:
    """Give the x, y, width and height of each sequence's target in each frame, beginning with its first box.

    Every batch has a frame of each sequence. `threads` decode and crop them.
    """
    targets = [_Target(spec, frames, box) for frames, box in zip(sequences, first_boxes, strict=True)]
    (kernels,) = compute(np.stack([target.template for target in targets]), part="template")
    shapes = np.stack([target.shape for target in targets], dtype=np.float32)
    with ThreadPoolExecutor(threads) as pool:
        each = pool.map if min(threads, len(targets)) > 1 else map
        while searches := {n: crop for n, crop in enumerate(each(_Target.next_search, targets)) if crop is not None}:
            going = list(searches)
            outputs = compute(kernels[going], shapes[going], np.stack(list(searches.values())), part="search")
            for number, scores, boxes in zip(going, *outputs, strict=True):
                targets[number].move(scores.astype(np.float64), boxes.astype(np.float64))
    return [target.path for target in targets]


def move_box(box: Floats, scores: Floats, proposals: Floats, window: Floats) -> Floats:
    """Return the box after the best proposal, where changes of size and shape, and long jumps, count against one."""
    growth = np.log(template_side(proposals[:, 2:]) / template_side(box[2:]))
    reshaping = np.log(proposals[:, 2] / proposals[:, 3] * box[3] / box[2])
    scores = scores * np.exp(-SCALE_PENALTY * (np.exp(np.abs(growth) + np.abs(reshaping)) - 1))
    best = ((1 - WINDOW_WEIGHT) * scores + WINDOW_WEIGHT * window).argmax()
    size = box[2:] + SIZE_RATE * scores[best] * (proposals[best, 2:] - box[2:])
    return np.concatenate([box[:2] + proposals[best, :2], size.clip(min=LEAST_SIDE)])


PREDICTOR = Tracker
