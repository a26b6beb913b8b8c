"""The dataset called `digits`, written out as ordinary files: alone, in scenes, or in motion.

digits.npz has the test set of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak
(https://doi.org/10.24432/C50P49), under CC BY 4.0. Each pixel counts the ink in 16 finer ones.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from treadle.data.arrays import Pixels
from treadle.data.sources.cache import Cache
from treadle.data.structures import outlines, rectangles
from treadle.data.structures.keypoints import VISIBLE
from treadle.engine.randomness import generator

NAME = "digits"

CLIPS, CLIP_SIDE, CLIP_FRAMES = 300, 32, 16
SEQUENCES, SEQUENCE_SIDE, SEQUENCE_FRAMES = {"train": 60, "val": 6}, 96, 12
FIRST_UNSEEN_DIGIT = 7

SIDE = 64
CELL = SIDE // 2
DIGIT_SIDES = (20, 30)
POINTS = ("top", "left", "right", "bottom")


def load() -> tuple[Pixels, NDArray[np.int64]]:
    """Read 1,797 grey images of 8 by 8 pixels, and the digit that each shows."""
    with np.load(Path(__file__).with_suffix(".npz")) as bundle:
        return (bundle["counts"] * (255 / 16)).round().astype(np.uint8), bundle["digits"].astype(np.int64)


def write_once(cache: Cache, job: str, write: Callable[[Path], None]) -> Path:
    """Return the folder with a job's form of the digits, which `write` fills the first time."""
    return cache.remembered_folder(f"{NAME}-{job}", write)


def write_class_folders(root: Path) -> None:
    for index, (pixels, digit) in enumerate(zip(*load(), strict=True)):
        (root / str(digit)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(root / str(digit) / f"{index:04}.png")


def write_clips(root: Path) -> None:
    """Write clips to classify.

    A digit goes once around the frame, up or down. Either way it passes the same places, so only order tells.
    """
    from treadle.data.sources import videos  # PyAV loads FFmpeg, which only video files need.

    pixels, rng = load()[0], generator(0, "clips")
    for index in range(CLIPS):
        canvas = Image.new("L", (CLIP_SIDE, CLIP_SIDE))
        canvas.paste(_enlarge(pixels[index], (16, 16)), (int(rng.integers(17)), 0))
        name, sign = (("up", -1), ("down", 1))[index % 2]
        offsets = rng.integers(CLIP_SIDE) + sign * np.arange(0, CLIP_SIDE, CLIP_SIDE // CLIP_FRAMES)
        frames = (Image.fromarray(np.roll(np.asarray(canvas), offset, axis=0)) for offset in offsets)
        videos.write(root / name / f"{index:03}.avi", frames, lossless=True)


def write_sequences(root: Path) -> None:
    """Write sequences to track.

    A digit drifts past another. Validation follows sevens, eights and nines, which training never shows.
    """
    (pixels, values), rng = load(), generator(0, "sequences")
    for split, sequences in SEQUENCES.items():
        pool = pixels[(values >= FIRST_UNSEEN_DIGIT) == (split == "val")]
        for index in range(sequences):
            (folder := root / split / f"{index:02}" / "img").mkdir(parents=True)
            width, height = rng.integers(16, 26, 2).tolist()
            target, bystander = (_enlarge(digit, (width, height)) for digit in rng.choice(pool, 2, replace=False))
            start, end, aside = rng.integers(SEQUENCE_SIDE - 26, size=(3, 2))
            path = np.linspace(start, end, SEQUENCE_FRAMES).round().astype(int).tolist()
            for number, (x, y) in enumerate(path, 1):
                canvas = Image.new("L", (SEQUENCE_SIDE, SEQUENCE_SIDE))
                canvas.paste(128, tuple(aside.tolist()), bystander)
                canvas.paste(255, (x, y), target)
                canvas.save(folder / f"{number:04}.png")
            (folder.parent / "groundtruth_rect.txt").write_text("".join(f"{x},{y},{width},{height}\n" for x, y in path))


def _enlarge(digit: np.ndarray, size: tuple[int, int]) -> Image.Image:
    return Image.fromarray(digit).resize(size, Image.Resampling.BICUBIC)


@dataclass(frozen=True)
class Scene:
    """A picture, and for each digit in it its value and the pixels of its ink."""

    image: Image.Image
    inks: list[tuple[int, NDArray[np.bool_]]]


def scenes() -> Iterator[Scene]:
    """Compose 599 scenes of three digits. Each digit appears once, so no split of them shares one."""
    pixels, values = load()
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


def write_dota(root: Path) -> None:
    """Write the scenes turned at random, with the smallest rectangle around each digit."""
    rng = generator(0, "angles")
    for index, scene in enumerate(scenes()):
        turn = partial(Image.Image.rotate, angle=rng.uniform(-30, 30), resample=Image.Resampling.BILINEAR)
        turn(scene.image).save(root / f"{index:03}.png")
        lines = ["imagesource:digits"]
        for digit, ink in scene.inks:
            points = np.argwhere(np.asarray(turn(Image.fromarray(ink.astype(np.float32)))).T > 0.5) + 0.5
            lines.append(" ".join(map(str, [*rectangles.around(points.astype(np.float64)).round(1).ravel(), digit, 0])))
        (root / f"{index:03}.txt").write_text("\n".join(lines))


def write_outlines(root: Path) -> None:
    _write_coco(root, lambda ink: {"segmentation": json.loads(outlines.of_pixels(ink))})


def write_keypoints(root: Path) -> None:
    edges = [(1, 2), (1, 3), (2, 4), (3, 4)]
    _write_coco(root, lambda ink: {"keypoints": _quarters(ink)}, keypoints=POINTS, skeleton=edges)


def _quarters(ink: NDArray[np.bool_]) -> list[float]:
    """Return the centre of the ink in each outer quarter of its box. In a mirror, left and right change places."""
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
