"""The bundled digits, set in motion."""

from pathlib import Path

import numpy as np
from PIL import Image

from treadle.data.toy import digits
from treadle.engine.randomness import generator

CLIPS, CLIP_SIDE, CLIP_FRAMES = 300, 32, 16
SEQUENCES, SEQUENCE_SIDE, SEQUENCE_FRAMES = {"train": 60, "val": 6}, 96, 12
FIRST_UNSEEN_DIGIT = 7


def write_clips(root: Path) -> None:
    """A digit goes once around the frame, up or down. Either way it passes the same places, so only order tells."""
    from treadle.data.sources import videos  # PyAV loads FFmpeg, which only video files need.

    pixels, rng = digits.load()[0], generator(0, "clips")
    for index in range(CLIPS):
        canvas = Image.new("L", (CLIP_SIDE, CLIP_SIDE))
        canvas.paste(_enlarged(pixels[index], (16, 16)), (int(rng.integers(17)), 0))
        name, sign = (("up", -1), ("down", 1))[index % 2]
        offsets = rng.integers(CLIP_SIDE) + sign * np.arange(0, CLIP_SIDE, CLIP_SIDE // CLIP_FRAMES)
        frames = (Image.fromarray(np.roll(np.asarray(canvas), offset, axis=0)) for offset in offsets)
        videos.write(root / name / f"{index:03}.avi", frames, lossless=True)


def write_sequences(root: Path) -> None:
    """A digit drifts past another. Validation follows sevens, eights and nines, which training never shows."""
    (pixels, values), rng = digits.load(), generator(0, "sequences")
    for split, sequences in SEQUENCES.items():
        pool = pixels[(values >= FIRST_UNSEEN_DIGIT) == (split == "val")]
        for index in range(sequences):
            (folder := root / split / f"{index:02}" / "img").mkdir(parents=True)
            width, height = rng.integers(16, 26, 2).tolist()
            target, bystander = (_enlarged(digit, (width, height)) for digit in rng.choice(pool, 2, replace=False))
            start, end, aside = rng.integers(SEQUENCE_SIDE - 26, size=(3, 2))
            path = np.linspace(start, end, SEQUENCE_FRAMES).round().astype(int).tolist()
            for number, (x, y) in enumerate(path, 1):
                canvas = Image.new("L", (SEQUENCE_SIDE, SEQUENCE_SIDE))
                canvas.paste(128, tuple(aside.tolist()), bystander)
                canvas.paste(255, (x, y), target)
                canvas.save(folder / f"{number:04}.png")
            (folder.parent / "groundtruth_rect.txt").write_text("".join(f"{x},{y},{width},{height}\n" for x, y in path))


def _enlarged(digit: np.ndarray, size: tuple[int, int]) -> Image.Image:
    return Image.fromarray(digit).resize(size, Image.Resampling.BICUBIC)
