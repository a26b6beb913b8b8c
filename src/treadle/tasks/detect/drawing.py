"""Predicted boxes, and their picture."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

from PIL import Image, ImageDraw

from treadle.data import images
from treadle.tasks.prediction import Prediction, class_colour


@dataclass(frozen=True)
class Detection(Prediction):
    """Boxes as x1, y1, x2, y2 in the upright input's pixels, best first, with their classes and scores."""

    boxes: list[list[float]]
    labels: list[str]
    scores: list[float]

    def __str__(self) -> str:
        return ", ".join(f"{number} {label}" for label, number in Counter(self.labels).most_common()) or "nothing"

    def save(self, stem: Path, image: Callable[[], Image.Image]) -> dict[str, str]:
        picture, path = image(), Path(f"{stem}.boxes.jpg")
        pen, line = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 400))
        for box, label, score in reversed(list(zip(self.boxes, self.labels, self.scores, strict=True))):
            colour, caption = class_colour(crc32(label.encode(errors="replace"))), f"{label} {score:.2f}"
            pen.rectangle(box, outline=colour, width=line)
            corner = box[0], max(0, box[1] - 11 * line)  # Above the box, where it hides no small object.
            pen.rectangle(pen.textbbox(corner, caption, font_size=9 * line), fill=colour)
            pen.text(corner, caption, "black", font_size=9 * line)
        images.save(path, picture)
        return {"picture": str(path)}
