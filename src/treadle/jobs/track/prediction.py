"""A predicted trajectory, and its pictures."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from treadle.data.sources.clips import Clip
from treadle.data.sources.images import Decoder
from treadle.jobkit.prediction import Prediction
from treadle.report.pictures import PREDICTION, with_box


@dataclass(frozen=True, eq=False)
class Trajectory(Prediction):
    """The target's x, y, width and height in each frame."""

    boxes: list[list[float]]
    _clip: Clip = field(repr=False)
    _decoder: Decoder = field(repr=False)

    @property
    def xywh(self) -> NDArray[np.float32]:
        """The boxes as an array, with a row of left, top, width and height for each frame."""
        return np.array(self.boxes, np.float32)

    @property
    def xyxy(self) -> NDArray[np.float32]:
        """The boxes as an array, with a row of x1, y1, x2, y2 for each frame."""
        corner, size = np.hsplit(self.xywh, 2)
        return np.hstack([corner, corner + size])

    def __str__(self) -> str:
        return "".join("\n" + ",".join(f"{value:.1f}" for value in box) for box in self.boxes)

    def overlay(self, picture: Image.Image) -> Image.Image:
        """Draw the first box, and the way that its centre takes from there."""
        picture = with_box(picture, self.boxes[0], PREDICTION)
        centres = [(x + width / 2, y + height / 2) for x, y, width, height in self.boxes]
        ImageDraw.Draw(picture).line(centres, PREDICTION, width=max(1, max(picture.size) // 400))
        return picture

    def plain(self) -> dict[str, Any]:
        return {**self.about_input(), "boxes": self.boxes}

    def save(self, stem: Path, image: Callable[[], Image.Image]) -> dict[str, str]:
        from treadle.data.sources import videos  # PyAV loads FFmpeg, which only video files need.

        path, frames = Path(f"{stem}.tracked.mp4"), zip(self._clip.every_frame(self._decoder), self.boxes, strict=True)
        videos.write(path, (with_box(frame, box, PREDICTION) for frame, box in frames), self._clip.rate())
        return {"video": str(path)}
