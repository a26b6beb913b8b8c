"""Recognising a segmentation dataset, and scanning its masks."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from treadle.data.context import DataContext
from treadle.data.formats import coco, coco_masks, mask_folders
from treadle.data.formats.tree import Tree
from treadle.data.listing import Samples
from treadle.data.samples import Dataset, Sample
from treadle.data.scan import digest, measured, scanned
from treadle.data.sources import images
from treadle.data.sources.images import Decoder
from treadle.data.structures import masks
from treadle.data.structures.masks import Mask
from treadle.data.toy import digit_scenes
from treadle.errors import UserError

MOST_VALUES = 1024


def read(source: Path, context: DataContext, split_names: Collection[str]) -> Dataset[Mask]:
    tree = Tree(source, split_names)
    if source.is_dir() and (dataset := mask_folders.read(tree, context.skips)):
        return dataset
    if coco.annotation_files(tree):
        return coco_masks.read(tree, context)
    raise UserError(
        f"Found no images with masks in {source}. Give a folder with images/ and masks/ whose files share their "
        "names, or a Pascal VOC, Cityscapes or COCO dataset."
    )


def inspect(samples: Samples[Mask], context: DataContext) -> list[Sample[Mask]]:
    """The samples whose image and mask open, each with the values that its mask holds."""
    samples, decoder = scanned(samples, context), Decoder(context.max_pixels)

    def measure(sample: Sample[Mask]) -> list[object]:
        path, photo = sample.target.path, sample.facts
        content = images.read(path)
        mask = masks.read(path, content, photo, decoder)
        if mask.shape != (photo.height, photo.width):
            raise UserError(
                f"{path} is {mask.shape[1]}x{mask.shape[0]}, and its image {sample.path} is "
                f"{photo.width}x{photo.height}. Give them one size."
            )
        values, pixels = np.unique(mask, return_counts=True)
        if len(values) > MOST_VALUES:
            raise UserError(
                f"{path} has {len(values):,} colours, so it is no mask. Save masks as PNG, without smoothing."
            )
        return [f"{digest([content]):016x}", values.tolist(), pixels.tolist()]

    found = measured(samples, measure, context, lambda sample: (sample.target.path, sample.path))
    return [
        replace(
            sample, label=result[0], target=replace(sample.target, values=tuple(result[1]), pixels=tuple(result[2]))
        )
        for sample, result in zip(samples, found, strict=True)
        if result
    ]


def write_digits(root: Path) -> None:
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    (root / "classes.txt").write_text("\n".join(["background", *"0123456789"]))
    for index, scene in enumerate(digit_scenes.scenes()):
        scene.image.save(root / "images" / f"{index:03}.png")
        mask = np.sum([ink * (digit + 1) for digit, ink in scene.inks], axis=0, dtype=np.uint8)
        Image.fromarray(mask).save(root / "masks" / f"{index:03}.png")
