"""Writes `photos/` and `clip.mp4` for the guides, from Treadle's handwritten digits.

`photos/` is a YOLO dataset with faults for `treadle audit` to find: three validation images are smaller copies of
training images, two boxes have the wrong class, and two are missing.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from PIL import Image

import treadle

ROOT, CLIP = Path("photos"), Path("clip.mp4")
WIDTH, HEIGHT, CELL = 144, 96, 48
SPLITS = {"train": 300, "val": 70, "test": 70}
DIGITS_EACH = 4

with TemporaryDirectory() as folder:
    treadle.jobs.write_digits(Path(folder))
    paths = sorted(Path(folder).glob("*/*.png"), key=lambda path: path.name)
    inks, digits = [Image.open(path).copy() for path in paths], [int(path.parent.name) for path in paths]
rng = np.random.default_rng(0)
# No digit is used twice, so the splits share none by accident.
unused = iter(rng.permutation(len(digits)))


def scene():
    """Digits in coloured ink on blotchy paper, and a row of class, centre and size for each."""
    paper = rng.normal(rng.uniform(205, 240, 3), 6, (8, 12, 3)).clip(0, 255).astype(np.uint8)
    picture, rows = Image.fromarray(paper).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC), []
    cells = [(x, y) for x in range(0, WIDTH, CELL) for y in range(0, HEIGHT, CELL)]
    for cell in rng.permutation(cells)[:DIGITS_EACH]:
        index, side = next(unused), int(rng.integers(26, 38))
        ink = inks[index]
        ink, corner = ink.resize((side, side), Image.Resampling.BICUBIC), cell + rng.integers(CELL - side, size=2)
        picture.paste(tuple(rng.integers(110, size=3).tolist()), tuple(corner.tolist()), ink)
        first, last = (np.reshape(ink.point(lambda v: v > 64).getbbox(), (2, 2)) + corner) / (WIDTH, HEIGHT)
        rows.append([digits[index], *(first + last) / 2, *(last - first)])
    return picture, rows


def save(split, name, picture, rows):
    for kind in ("images", "labels"):
        (ROOT / kind / split).mkdir(parents=True, exist_ok=True)
    picture.save(ROOT / "images" / split / f"{name}.jpg", quality=92)
    np.savetxt(ROOT / "labels" / split / f"{name}.txt", rows, "%g")


def write_photos():
    scenes = {split: [scene() for _ in range(number)] for split, number in SPLITS.items()}
    for number, (picture, rows) in enumerate(scenes["train"][:3]):
        save("val", f"small{number}", picture.resize((WIDTH * 3 // 4, HEIGHT * 3 // 4)), rows)
    for _, rows in scenes["val"][:2]:
        rows[0][0] = (rows[0][0] + 1) % 10
    for _, rows in scenes["val"][2:4]:
        rows.pop()
    for split, own in scenes.items():
        for number, (picture, rows) in enumerate(own):
            save(split, f"{split}{number:03}", picture, rows)
    folders = "".join(f"{split}: images/{split}\n" for split in SPLITS)
    (ROOT / "data.yaml").write_text(f"{folders}names: {list('0123456789')}\n")


def write_clip():
    """A camera pans along three new scenes."""
    strip = np.hstack([np.asarray(scene()[0]) for _ in range(3)])
    with av.open(CLIP, "w") as container:
        stream = container.add_stream("libx264", rate=12, width=WIDTH, height=HEIGHT)
        for left in range(0, 2 * WIDTH, 6):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.fromarray(strip[:, left : left + WIDTH]))))
        container.mux(stream.encode())


if __name__ == "__main__":
    if ROOT.exists() or CLIP.exists():
        sys.exit(f"There is already a {ROOT} or a {CLIP} here. Run this in an empty folder.")
    write_photos()
    write_clip()
    print(f"Wrote {ROOT} and {CLIP}.")
