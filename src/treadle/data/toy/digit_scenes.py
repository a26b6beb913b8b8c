"""The bundled digits, composed into scenes for jobs that must find them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from treadle.data.toy import digits
from treadle.engine.randomness import generator

SIDE = 64
CELL = SIDE // 2
DIGIT_SIDES = (20, 30)


@dataclass(frozen=True)
class Scene:
    """A picture, and for each digit in it its value and the pixels of its ink."""

    image: Image.Image
    inks: list[tuple[int, NDArray[np.bool_]]]


def scenes() -> Iterator[Scene]:
    """599 scenes of three digits. Each digit appears once, so no split of them shares one."""
    pixels, values = digits.load()
    rng = generator(0, "scenes")
    for members in rng.permutation(len(values)).reshape(-1, 3):
        canvas, inks = np.zeros((SIDE, SIDE), np.uint8), []
        for member, cell in zip(members, rng.permutation(4), strict=False):
            side = int(rng.integers(*DIGIT_SIDES))
            top, left = np.array(divmod(cell, 2)) * CELL + rng.integers(CELL - side, size=2)
            layer = np.zeros_like(canvas)
            enlarged = Image.fromarray(pixels[member]).resize((side, side), Image.Resampling.BICUBIC)
            layer[top : top + side, left : left + side] = np.asarray(enlarged)
            canvas = np.maximum(canvas, layer)
            inks.append((int(values[member]), layer > 64))
        yield Scene(Image.fromarray(canvas), inks)


def write_yolo(root: Path) -> None:
    (root / "classes.txt").write_text("\n".join("0123456789"))
    for index, scene in enumerate(scenes()):
        scene.image.save(root / f"{index:03}.png")
        lines = []
        for digit, ink in scene.inks:
            points = np.argwhere(ink)[:, ::-1]
            first, last = points.min(0) / SIDE, (points.max(0) + 1) / SIDE
            lines.append(" ".join(map(str, [digit, *(first + last) / 2, *(last - first)])))
        (root / f"{index:03}.txt").write_text("\n".join(lines))
