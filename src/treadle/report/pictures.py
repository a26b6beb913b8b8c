"""Drawing boxes, masks and captions on pictures."""

import colorsys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from treadle.data.arrays import Floats, Pixels
from treadle.report.figures import printable
from treadle.torch_types import Tensor

Colour = tuple[int, int, int]
Sketch = tuple[Image.Image, str]
"""A training sample as the network sees it, with its targets drawn in or written as a caption."""

TRUTH, PREDICTION = (0, 220, 120), (255, 70, 70)
GAP = 4
LEGIBLE_HEIGHT = 200
MOST_STACKED_CAPTIONS = 3
LETTER_WIDTH = 0.6  # Of the font's size, on average.


def class_colour(number: int) -> Colour:
    """Choose a bright colour. Steps of the golden ratio around the hues keep neighbouring numbers far apart."""
    red, green, blue = (round(255 * level) for level in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.7, 1))
    return red, green, blue


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """Load the font for captions. Pillow's own has few letters beyond English."""
    import matplotlib  # Slow to import, and most predictions are not drawn.

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


def from_floats(image: Tensor) -> Image.Image:
    """Make a picture from shape (3, height, width), with values from 0 to 1."""
    return Image.fromarray((image * 255).round().byte().permute(1, 2, 0).cpu().numpy())


def legible(picture: Image.Image) -> tuple[Image.Image, float]:
    """Return the picture at a height that has room for captions, and its scale."""
    scale = LEGIBLE_HEIGHT / picture.height
    return picture.resize((max(1, round(picture.width * scale)), LEGIBLE_HEIGHT), Image.Resampling.BILINEAR), scale


def with_boxes(
    picture: Image.Image,
    boxes: Iterable[Any],
    labels: Iterable[str],
    scores: Sequence[float] = (),
    ids: Sequence[int] = (),
) -> Image.Image:
    """Make a copy with each box (x1, y1, x2, y2) in the colour of its id or label. Earlier ones lie on top."""
    line = max(1, round(max(picture.size) / 400))
    marks = [
        (box, f"{label} {scores[number]:.2f}" if scores else label, class_colour(crc32(label.encode())))
        for number, (box, label) in enumerate(zip(boxes, map(printable, labels), strict=True))
    ]
    if ids:
        marks = [(box, f"#{n} {text}", class_colour(n)) for n, (box, text, _) in zip(ids, marks, strict=True)]
    return with_marks(picture, marks, line, 9 * line)


def with_marks(picture: Image.Image, marks: Sequence[tuple[Any, str, Colour]], line: int, letters: int) -> Image.Image:
    """Make a copy with each box, and its caption if it has one. Earlier ones lie on top.

    A box is x1, y1, x2, y2, or else a row of x and y for each corner.
    """
    picture = picture.copy()
    pen = ImageDraw.Draw(picture)
    for box, _, colour in reversed(marks):
        if np.ndim(box) == 1:
            pen.rectangle(tuple(box), outline=colour, width=line)
        else:
            pen.line([*map(tuple, box), *map(tuple, box[:2])], colour, line, "curve")
    corners = _caption_corners([box for box, _, _ in marks], letters, line)
    for (_, caption, colour), (left, top) in reversed(list(zip(marks, corners, strict=True))):
        if text := " ".join(printable(caption).split()):
            corner = max(0, min(left, picture.width - pen.textlength(text, font(letters)))), top
            pen.rectangle(pen.textbbox(corner, text, font(letters)), fill=colour)
            pen.text(corner, text, "black", font(letters))
    return picture


def _caption_corners(boxes: Sequence[Any], letters: int, line: int) -> Floats:
    """Place the captions.

    Above each box, where it hides no small object. Boxes that start at one place have theirs one below another.
    """
    corners = np.array([np.reshape(box, (-1, 2)).min(axis=0) for box in boxes], np.float64).reshape(-1, 2)
    places = defaultdict[tuple[float, ...], Iterator[int]](count)
    earlier = [next(places[tuple(place)]) for place in (corners // letters).tolist()]
    rows = np.minimum(earlier, MOST_STACKED_CAPTIONS - 1)
    corners[:, 1] = (corners[:, 1] - letters - 2 * line).clip(min=0) + rows * letters
    return corners


def with_caption(picture: Image.Image, caption: str) -> Image.Image:
    """Make a copy with the caption in its top left corner, unless that would hide most of it."""
    picture, size = picture.copy(), max(9, max(picture.size) // 40)
    letters = max(1, int(picture.width / (LETTER_WIDTH * size)))
    lines = [line for paragraph in printable(caption).split("\n") for line in textwrap.wrap(paragraph, letters)]
    if text := "\n".join(lines[: picture.height // (3 * size)]):
        pen = ImageDraw.Draw(picture)
        *_, right, bottom = pen.textbbox((2, 0), text, font(size))
        pen.rectangle((0, 0, right + 1, bottom + 1), fill="black")
        pen.text((2, 0), text, "white", font(size))
    return picture


def with_paths(
    picture: Image.Image, trails: Mapping[int, Sequence[tuple[float, float]]], places: Sequence[tuple[str, Floats]]
) -> Image.Image:
    """Make a copy with each object's trail in the colour of its id, and each named line or polygon in white."""
    picture = picture.copy()
    pen, line = ImageDraw.Draw(picture), max(2, round(max(picture.size) / 400))
    for number, trail in trails.items():
        pen.line(list(trail), class_colour(number), line)
    for name, points in places:
        path = [*map(tuple, points.tolist()), tuple(points[0].tolist())]
        pen.line(path, "black", 2 * line)
        pen.line(path, "white", line)
        x, y = points.mean(axis=0).clip(0, picture.size).tolist()
        pen.text((x, y), name, "white", font(6 * line), "mm", stroke_width=line, stroke_fill="black")
    return picture


def with_box(frame: Image.Image, box: Iterable[float], colour: Colour) -> Image.Image:
    """Make a copy with one box (x, y, width, height)."""
    (x, y, width, height), frame = box, frame.copy()
    ImageDraw.Draw(frame).rectangle((x, y, x + width, y + height), outline=colour, width=max(2, max(frame.size) // 300))
    return frame


def with_mask(picture: Image.Image, mask: Pixels, colours: Sequence[Colour]) -> Image.Image:
    """Tint a picture with a mask.

    A number that has no colour, as that of ignored pixels has not, is shown in mid grey.
    """
    palette = np.full((256, 3), 128, np.uint8)
    palette[: len(colours)] = colours
    return Image.blend(picture, Image.fromarray(palette[mask]).resize(picture.size, Image.Resampling.NEAREST), 0.5)


def with_regions(picture: Image.Image, regions: Iterable[tuple[np.ndarray, tuple[int, int]]]) -> Image.Image:
    """Make a copy with each region in a tint of its own, so that neighbours of one class stand apart.

    A region is a mask of booleans, and the place of its top left corner.
    """
    tinted = picture.copy()
    for number, (inside, corner) in enumerate(regions):
        if inside.size:
            tinted.paste(class_colour(number), corner, Image.fromarray(inside))
    return Image.blend(picture, tinted, 0.5)


def with_keypoints(
    picture: Image.Image, points: np.ndarray, shown: np.ndarray, edges: Sequence[tuple[int, int]]
) -> Image.Image:
    """Make a copy with those of `points`, in shape (objects, points, 2), that are `shown`, and the `edges` between
    them.
    """
    picture = picture.copy()
    pen, line = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 400))
    for object_points, is_shown in zip(points.tolist(), shown, strict=True):
        for start, end in edges:
            if is_shown[start] and is_shown[end]:
                pen.line([*object_points[start], *object_points[end]], "white", line)
        for number in np.flatnonzero(is_shown).tolist():
            pen.circle(object_points[number], 2 * line, class_colour(number))
    return picture


def in_a_row(pictures: Sequence[Image.Image]) -> Image.Image:
    edges = np.cumsum([0, *(picture.width + GAP for picture in pictures)]).tolist()
    row = Image.new("RGB", (edges[-1] - GAP, max(picture.height for picture in pictures)), "white")
    for picture, left in zip(pictures, edges, strict=False):
        row.paste(picture, (left, 0))
    return row


def filmstrip(frames: Tensor, channels: list[int], most: int) -> Image.Image:
    """Draw a few frames of each stream, from shape (frames, channels, height, width). Flow shows as red and green."""
    chosen = frames[np.linspace(0, len(frames) - 1, min(most, len(frames))).round().astype(int), : sum(channels)]
    return in_a_row([from_floats(frame[[0, 1, -1]]) for stream in chosen.split(channels, 1) for frame in stream])
