"""Predicted boxes, and their picture."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from treadle.data.sources import images
from treadle.jobkit.prediction import Prediction
from treadle.report.pictures import with_boxes


@dataclass(frozen=True)
class Detection(Prediction):
    """Boxes as x1, y1, x2, y2 in the upright input's pixels, best first, with their classes and scores."""

    boxes: list[list[float]]
    labels: list[str]
    scores: list[float]

    def __str__(self) -> str:
        return ", ".join(f"{number} {label}" for label, number in Counter(self.labels).most_common()) or "nothing"

    def save(self, stem: Path, image: Callable[[], Image.Image]) -> dict[str, str]:
        path = Path(f"{stem}.boxes.jpg")
        images.save(path, with_boxes(image(), self.boxes, self.labels, self.scores))
        return {"picture": str(path)}
