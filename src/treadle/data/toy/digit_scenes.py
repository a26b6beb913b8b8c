"""The bundled digits, composed into scenes for jobs that must find them."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from treadle.data.structures import outlines
from treadle.data.structures.keypoints import VISIBLE
from treadle.data.toy import digits
from treadle.engine.randomness import generator

SIDE = 64
CELL = SIDE // 2
DIGIT_SIDES = (20, 30)
POINTS = ("top", "left", "right", "bottom")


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


def write_outlines(root: Path) -> None:
    _write_coco(root, lambda ink: {"segmentation": json.loads(outlines.of_pixels(ink))})


def write_keypoints(root: Path) -> None:
    edges = [(1, 2), (1, 3), (2, 4), (3, 4)]
    _write_coco(root, lambda ink: {"keypoints": _quarters(ink)}, keypoints=POINTS, skeleton=edges)


def _quarters(ink: NDArray[np.bool_]) -> list[float]:
    """The centre of the ink in each outer quarter of its box. In a mirror, left and right change places."""
    x1, y1, x2, y2 = outlines.extent(ink)
    centres = np.argwhere(ink)[:, ::-1] + 0.5
    across, down = ((centres - (x1, y1)) / (x2 - x1, y2 - y1)).T
    parts = (down <= 0.25, across <= 0.25, across >= 0.75, down >= 0.75)
    return [value for part in parts for value in (*centres[part].mean(axis=0).round(2), VISIBLE)]


def _write_coco(root: Path, details: Callable[[NDArray[np.bool_]], dict[str, Any]], **of_categories: Any) -> None:
    images, annotations = [], list[dict[str, Any]]()
    for index, scene in enumerate(scenes()):
        images.append({"id": index, "file_name": f"{index:03}.png", "width": SIDE, "height": SIDE})
        scene.image.save(root / f"{index:03}.png")
        for digit, ink in scene.inks:
            x1, y1, x2, y2 = outlines.extent(ink)
            annotation = {"id": len(annotations) + 1, "image_id": index, "category_id": digit, "iscrowd": 0}
            annotations.append(annotation | {"bbox": [x1, y1, x2 - x1, y2 - y1]} | details(ink))
    categories = [{"id": digit, "name": str(digit), **of_categories} for digit in range(10)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (root / "annotations.json").write_text(json.dumps(content))
