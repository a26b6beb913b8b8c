"""The masks that a model disagrees with most, for `audit`."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from PIL import Image

from treadle.data.listing import Samples
from treadle.data.sources import images
from treadle.data.sources.images import Decoder
from treadle.data.sources.store import Pixels
from treadle.data.structures import masks
from treadle.data.structures.masks import IGNORED, Legend, Mask
from treadle.jobkit.doubts import Doubt
from treadle.jobs.segment import classes
from treadle.jobs.segment.prediction import colours
from treadle.report import pictures
from treadle.report.pictures import Sketch

SHARE_LISTED, FEWEST_LISTED = 0.05, 3
# Of a picture's pixels. It keeps a few stray ones in an empty mask from counting as total disagreement.
SLACK = 0.02


class MaskComparison:
    """`predict` gives the model's mask of a picture."""

    def __init__(
        self, samples: Samples[Mask], legend: Legend, decoder: Decoder, predict: Callable[[Image.Image], Pixels]
    ) -> None:
        self._samples, self._legend, self._decoder, self._predict = samples, legend, decoder, predict
        self._numbers = classes.numbering(legend, samples)
        self._commonest = classes.pixels_per_class(samples, self._numbers)[:IGNORED].argmax()

    def doubt(self, row: int) -> Doubt:
        """Its score is the share of wrong pixels, not counting the agreed background, which can be nearly all."""
        truth, said = self._truth(row), self._predict(self._decoder(self._samples[row].path))
        wrong = (truth != said) & (truth != IGNORED)
        agreed = np.count_nonzero((truth == said) & (truth != self._commonest))
        score = float(wrong.sum() / (wrong.sum() + agreed + SLACK * truth.size))
        names = self._legend.names
        pairs = np.bincount(truth[wrong].astype(np.uint16) * len(names) + said[wrong], minlength=1)
        labelled, suggested = divmod(int(pairs.argmax()), len(names))
        draw = partial(self._drawn, row, names[labelled], names[suggested])
        return Doubt(row, "mask disagrees", names[labelled], names[suggested], score, draw=draw)

    def _truth(self, row: int) -> Pixels:
        sample = self._samples[row]
        values = masks.read(sample.target.path, images.read(sample.target.path), sample.facts, self._decoder)
        return masks.translate(values, self._numbers)

    def _drawn(self, row: int, labelled: str, suggested: str, picture: Image.Image) -> list[Sketch]:
        shown, palette = pictures.legible(picture)[0], colours(self._legend)
        return [
            (pictures.with_mask(shown, self._truth(row), palette), f"labelled {labelled}"),
            (pictures.with_mask(shown, self._predict(picture), palette), f"the model sees {suggested}"),
        ]


def worst(doubts: Iterator[Doubt]) -> list[Doubt]:
    ranked = sorted(doubts, key=lambda doubt: -doubt.score)
    return [doubt for doubt in ranked[: max(FEWEST_LISTED, math.ceil(SHARE_LISTED * len(ranked)))] if doubt.score]
