"""Predicting whether a picture shows a fault, and where."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from treadle.data.arrays import Pixels
from treadle.data.sources import images
from treadle.data.sources.images import Size
from treadle.jobkit.prediction import Compute, Input, Prediction, Predictor, decode_inputs
from treadle.jobs.anomaly.spec import AnomalySpec, grid_of, tiles_of
from treadle.report.pictures import with_caption, with_marks

Heat = NDArray[np.float32]

STEPS_IN_A_CELL = 4
# Of a region's peak. A strong fault warms its surroundings past the threshold too.
SHARE_IN_THE_BOX = 0.5
GLOW, MOST_GLOW, BOX = (255, 60, 0), 0.5, (255, 0, 0)


def enlarged(heat: Heat, size: Size) -> Heat:
    return np.asarray(Image.fromarray(heat).resize(size, Image.Resampling.BILINEAR))


@dataclass(frozen=True, eq=False)
class Inspection(Prediction):
    """A picture is `anomalous` if its `score` is above the threshold. `boxes` then has x1, y1, x2, y2 of each fault."""

    score: float
    anomalous: bool
    boxes: list[list[float]]
    _cells: Heat = field(repr=False)
    _threshold: float = field(repr=False)

    @classmethod
    def of(cls, path: Path | None, size: Size, heat: Heat, spec: AnomalySpec, threshold: float) -> "Inspection":
        score = spec.score(heat)
        boxes = _boxes(heat, size, threshold) if score > threshold else []
        return cls(path, score, not score <= threshold, boxes, heat, threshold)

    @property
    def heat(self) -> Heat:
        """How unlike a good one each pixel's surroundings are, on the scale of the score and at the input's size."""
        return enlarged(self._cells, (self.width, self.height))

    def __str__(self) -> str:
        return f"{'anomalous' if self.anomalous else 'good'} {self.score:.2f}"

    def plain(self) -> dict[str, Any]:
        return {**self.about_input(), "score": self.score, "anomalous": self.anomalous, "boxes": self.boxes}

    def overlay(self, picture: Image.Image) -> Image.Image:
        marks = [(box, "", BOX) for box in self.boxes]
        marked = with_marks(self.glowing(picture), marks, line=max(1, max(picture.size) // 300), letters=9)
        return with_caption(marked, str(self))

    def glowing(self, picture: Image.Image) -> Image.Image:
        """Tint the picture where its heat nears the threshold, and most at the hottest place or at twice that."""
        low, high = 0.75 * self._threshold, max(2 * self._threshold, float(self._cells.max()))
        strength = enlarged(((self._cells - low) / (high - low)).clip(0, 1), picture.size)
        alpha = Image.fromarray((255 * MOST_GLOW * strength).astype(np.uint8))
        return Image.composite(Image.new("RGB", picture.size, GLOW), picture, alpha)

    def save(self, stem: Path, image: Callable[[], Image.Image]) -> dict[str, str]:
        images.save(path := Path(f"{stem}.heat.jpg"), self.overlay(image()))
        return {"picture": str(path)}


def _boxes(heat: Heat, size: Size, threshold: float) -> list[list[float]]:
    """Find the box of each connected region above the threshold, the hottest first."""
    from scipy import ndimage  # Slow to import, and good pictures have no use for it.

    fine = enlarged(heat, (heat.shape[1] * STEPS_IN_A_CELL, heat.shape[0] * STEPS_IN_A_CELL))
    # Enlarging flattens a lone hot cell, which still has to get its box.
    regions, _ = ndimage.label(fine >= min(threshold, fine.max()), np.ones((3, 3)))
    found = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(regions), 1):
        own = fine[rows, columns] * (regions[rows, columns] == number)
        points = np.argwhere(SHARE_IN_THE_BOX * own.max() <= own.T) + np.array([columns.start, rows.start])
        corners = np.array([points.min(axis=0), points.max(axis=0) + 1]) * size / fine.shape[::-1]
        found.append((float(own.max()), corners.ravel().tolist()))
    return [box for _, box in sorted(found, reverse=True)]


def scaled(spec: AnomalySpec, picture: Image.Image) -> Pixels:
    columns, rows = grid_of(picture.size, spec.preprocessing.size, spec.cell)
    return np.array(picture.resize((columns * spec.cell, rows * spec.cell), Image.Resampling.BILINEAR))


def by_tiles(function: Callable[[Pixels], np.ndarray], pixels: Pixels, cell: int) -> np.ndarray:
    """Join what a function of a batch gives for each cell of each tile, of shape (rows, columns, ...)."""
    grid = pixels.shape[1] // cell, pixels.shape[0] // cell
    whole = None
    for down, across in tiles_of(grid):
        rows, columns = (slice(span.seen.start * cell, span.seen.stop * cell) for span in (down, across))
        (values,) = function(pixels[None, rows, columns])
        if whole is None:
            whole = np.empty((*grid[::-1], *values.shape[2:]), values.dtype)
        whole[down.own, across.own] = values[down.own_in_tile, across.own_in_tile]
    assert whole is not None
    return whole


class Inspector(Predictor[AnomalySpec]):
    """Its graph gives the heat of each cell."""

    spec_type = AnomalySpec

    def predict(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[Inspection]:
        decoder = self.spec.preprocessing.decoder(self.context.max_pixels, drafts=False)
        for path, (size, pixels) in decode_inputs(inputs, decoder, self._prepare, self.context):
            yield Inspection.of(path, size, self.heat(compute, pixels), self.spec, self.options.threshold)

    def _prepare(self, picture: Image.Image) -> tuple[Size, Pixels]:
        return picture.size, scaled(self.spec, picture)

    def heat(self, compute: Compute, pixels: Pixels) -> Heat:
        return by_tiles(lambda tile: compute(tile)[0], pixels, self.spec.cell)


PREDICTOR = Inspector
