"""The dataset called `digits`: scikit-learn's bundled handwritten digits, written out as ordinary files."""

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
    from sklearn.datasets import load_digits  # A second to import, and needed once.

    bundle = load_digits()
    return (bundle.images * (255 / 16)).round().astype(np.uint8), bundle.target


def written(cache: Cache, job: str, write: Callable[[Path], None]) -> Path:
    """The folder with a job's form of the digits, which `write` fills the first time."""
    return cache.remembered_folder(f"{NAME}-{job}", write)


def write_class_folders(root: Path) -> None:
    for index, (pixels, digit) in enumerate(zip(*load(), strict=True)):
        (root / str(digit)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(root / str(digit) / f"{index:04}.png")
