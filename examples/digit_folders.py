"""Writes three folders of pictures for the guides, from Treadle's handwritten digits.

`unsorted/` has zeros, ones, fours and sevens without labels. `parts/` has good plates that are stamped with a zero,
and `new-parts/` has four more, of which the last two are scratched.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw

import treadle

UNSORTED, PARTS, NEW_PARTS = FOLDERS = Path("unsorted"), Path("parts"), Path("new-parts")
SIDE, EACH, GOOD_PARTS = 112, 75, 40
rng = np.random.default_rng(0)


def inks(digit, folder):
    return [Image.open(path).copy() for path in sorted(folder.glob(f"{digit}/*.png"))]


def printed(ink, ground, colour):
    """A digit on a blotchy ground."""
    blotches = rng.normal(ground, 4, (8, 8, 3)).clip(0, 255).astype(np.uint8)
    picture = Image.fromarray(blotches).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    picture.paste(colour, (16, 16), ink.resize((SIDE - 32, SIDE - 32), Image.Resampling.BICUBIC))
    return picture


def write_unsorted(digits):
    chosen = [ink for digit in (0, 1, 4, 7) for ink in inks(digit, digits)[:EACH]]
    for number, index in enumerate(rng.permutation(len(chosen))):
        colour = tuple(rng.integers(110, size=3).tolist())
        printed(chosen[index], rng.uniform(205, 240, 3), colour).save(UNSORTED / f"{number:03}.jpg", quality=92)


def write_parts(digits):
    plates = [printed(ink, 150, (60, 60, 60)) for ink in inks(0, digits)[: GOOD_PARTS + 4]]
    ImageDraw.Draw(plates[-2]).line([(8, 20), (40, 8)], "white", 2)
    ImageDraw.Draw(plates[-1]).line([(70, 100), (104, 84)], "black", 2)
    for number, plate in enumerate(plates[:GOOD_PARTS]):
        plate.save(PARTS / f"{number:02}.png")
    for number, plate in enumerate(plates[GOOD_PARTS:], 1):
        plate.save(NEW_PARTS / f"{number}.png")


if __name__ == "__main__":
    if any(folder.exists() for folder in FOLDERS):
        sys.exit("Some of its folders are here already. Run this in an empty folder.")
    for folder in FOLDERS:
        folder.mkdir()
    with TemporaryDirectory() as scratch:
        treadle.jobs.write_digits(Path(scratch))
        write_unsorted(Path(scratch))
        write_parts(Path(scratch))
    print(f"Wrote {UNSORTED}, {PARTS} and {NEW_PARTS}.")
