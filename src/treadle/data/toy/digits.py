"""The dataset called `digits`, written out as ordinary files.

digits.npz has the test set of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak
(https://doi.org/10.24432/C50P49), under CC BY 4.0. Each pixel counts the ink in 16 finer ones.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from treadle.data.sources.cache import Cache
from treadle.data.sources.store import Pixels

NAME = "digits"


def load() -> tuple[Pixels, NDArray[np.int64]]:
    """1,797 grey images of 8 by 8 pixels, and the digit that each shows."""
    with np.load(Path(__file__).with_suffix(".npz")) as bundle:
        return (bundle["counts"] * (255 / 16)).round().astype(np.uint8), bundle["digits"].astype(np.int64)


def written(cache: Cache, job: str, write: Callable[[Path], None]) -> Path:
    """The folder with a job's form of the digits, which `write` fills the first time."""
    return cache.remembered_folder(f"{NAME}-{job}", write)


def write_class_folders(root: Path) -> None:
    for index, (pixels, digit) in enumerate(zip(*load(), strict=True)):
        (root / str(digit)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(root / str(digit) / f"{index:04}.png")
