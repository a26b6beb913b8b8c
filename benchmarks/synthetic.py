"""Folders of made-up photos, for measurements in which content does not matter."""

import numpy as np
from PIL import Image


def write_jpegs(root, images, size=(160, 120), classes=10):
    rng = np.random.default_rng(0)
    for index in range(images):
        folder = root / f"class-{index % classes}"
        folder.mkdir(parents=True, exist_ok=True)
        blotches = Image.fromarray(rng.integers(256, size=(12, 16, 3), dtype=np.uint8))
        blotches.resize(size, Image.Resampling.BICUBIC).save(folder / f"{index}.jpg")
    return root
