"""Made-up pictures with detail of their own, and the kinds of dataset in which some are related."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw


def texture(rng, colour=(128, 128, 128), side=96):
    """Blotches of several sizes on a colour."""
    layers = (Image.fromarray(rng.normal(0, 14, (cells, cells)).astype("f4")) for cells in (6, 12, 24))
    grey = sum(np.asarray(layer.resize((side, side), Image.Resampling.BICUBIC)) for layer in layers)
    return Image.fromarray((grey[..., None] + colour).clip(0, 255).astype(np.uint8))


def noisy(rng, picture):
    return Image.fromarray(rng.normal(np.asarray(picture), 3).clip(0, 255).astype(np.uint8))


def burst(rng, shots):
    """Shots of one scene, from a camera that shakes."""
    scene = texture(rng, side=72)
    return [noisy(rng, scene.crop((shot, shot, shot + 64, shot + 64))) for shot in range(shots)]


def board(rng, pieces):
    picture = Image.fromarray((np.indices((8, 8)).sum(0) % 2 * 90 + 100).astype(np.uint8)).resize((128, 128), 0)
    for row, column in zip(*np.divmod(rng.choice(64, pieces, replace=False), 8), strict=True):
        corner = np.array([column, row] * 2) * 16
        ImageDraw.Draw(picture).ellipse((corner + np.array([3, 3, 13, 13])).tolist(), int(rng.choice([15, 245])))
    return picture


def save(picture, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)
    return Path(path)


def write_bursts(root, scenes=20, shots=4, seed=0):
    """Class folders of shots whose names tell nothing. Returns each one's scene."""
    rng, scene_of = np.random.default_rng(seed), {}
    for scene in range(scenes):
        for picture in burst(rng, shots):
            name = f"{'ab'[scene % 2]}/{rng.integers(10**8)}.png"
            save(picture, Path(root, name))
            scene_of[name] = scene
    return scene_of


def sides_of(run):
    with Path(run, "split.csv").open() as file:
        return {row["path"]: row["split"] for row in csv.DictReader(file)}
