"""What lies behind a prediction: its features, and where the model looked."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from treadle.data.sources import images
from treadle.jobkit.prediction import WaryPrediction
from treadle.jobkit.trust.stored import UNSURE
from treadle.report.pictures import in_a_row, with_caption

Embeddings = NDArray[np.float32]

PANEL_SIZE = (480, 480)
# Elsewhere the picture turns grey and dim, so that none of its own colours can be taken for the glow.
GLOW, MOST_GLOW, DIMMED = (255, 170, 0), 0.7, 0.6


@dataclass(frozen=True)
class PooledPrediction(WaryPrediction):
    """An answer is `unsure` if its score is too low or its input is unfamiliar. None means that the model cannot tell.

    With the option `embeddings`, `embedding` has the backbone's pooled features, which the head decided on.
    """

    unsure: bool | None = field(default=None, kw_only=True)
    embedding: Embeddings | None = field(default=None, kw_only=True, repr=False, compare=False)

    def flags(self) -> dict[str, bool]:
        return super().flags() if self.unsure is None else {UNSURE: self.unsure} | super().flags()

    def plain(self) -> dict[str, Any]:
        return super().plain() | self.plain_embedding()

    def plain_embedding(self) -> dict[str, Any]:
        return {} if self.embedding is None else {"embedding": self.embedding.tolist()}


@dataclass(frozen=True, eq=False)
class Explanation:
    """`heat` is a coarse grid of the evidence for an answer, from 0 to 1.

    It covers the `window` that the model saw: x1, y1, x2, y2 as shares of the picture's width and height.
    """

    answer: str
    heat: NDArray[np.float32] = field(repr=False)
    window: tuple[float, ...] = (0, 0, 1, 1)

    def at_size(self, size: tuple[int, int]) -> NDArray[np.float32]:
        """Return the evidence at each pixel of the picture, at this width and height."""
        x1, y1, x2, y2 = np.multiply(self.window, size * 2).round().astype(int).tolist()
        part = Image.fromarray(self.heat).resize((max(1, x2 - x1), max(1, y2 - y1)), Image.Resampling.BILINEAR)
        (whole := Image.new("F", size)).paste(part, (x1, y1))
        return np.asarray(whole)

    def overlay(self, picture: Image.Image) -> Image.Image:
        heat = self.at_size(picture.size)
        grey = picture.convert("L").point(lambda level: level * DIMMED).convert("RGB")
        strength = Image.fromarray((255 * MOST_GLOW * heat).astype(np.uint8))
        return Image.composite(Image.new("RGB", picture.size, GLOW), grey, strength)


@dataclass(frozen=True)
class ExplainedPrediction(PooledPrediction):
    """With the option `explain`, `explanations` has one for each answer, and `draw` shows the first."""

    explanations: tuple[Explanation, ...] = field(default=(), kw_only=True, repr=False, compare=False)

    def overlay(self, picture: Image.Image) -> Image.Image:
        return with_caption(self.explanations[0].overlay(picture) if self.explanations else picture, str(self))

    def plain(self) -> dict[str, Any]:
        return {name: value for name, value in super().plain().items() if name != "explanations"}

    def save(self, stem: Path, image: Callable[[], Image.Image]) -> dict[str, str]:
        if not self.explanations:
            return {}
        scale = min(np.divide(PANEL_SIZE, (picture := image()).size))
        picture = picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
        panels = [with_caption(explanation.overlay(picture), explanation.answer) for explanation in self.explanations]
        images.save(path := Path(f"{stem}.explained.jpg"), in_a_row([picture, *panels]))
        return {"picture": str(path)}
