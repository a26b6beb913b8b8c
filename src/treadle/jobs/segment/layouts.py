"""Recognising a segmentation dataset, and scanning its masks."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from treadle.data.context import DataContext
from treadle.data.formats import detection, mask_folders
from treadle.data.listing import Samples
from treadle.data.reading import recognition
from treadle.data.reading.choice import Layout
from treadle.data.samples import Dataset, Sample, require_few_odd
from treadle.data.scan import digest, measure_samples, scan_samples
from treadle.data.sources import images
from treadle.data.sources.cache import fingerprint
from treadle.data.sources.images import DamagedImageError, Decoder, UnsuitableImageError, decoding_settings
from treadle.data.structures import boxes, masks
from treadle.data.structures.boxes import Objects
from treadle.data.structures.drawings import BACKGROUND, SPECIAL_NUMBERS, Outlined
from treadle.data.structures.masks import IGNORED, Legend, Mask
from treadle.data.toy import digits
from treadle.errors import UserError

MOST_VALUES = 1024
JPEG = b"\xff\xd8"
NOTHING_FOUND = (
    "Found no images with masks in {}. Give a folder with images/ and masks/ whose files share their names; a Pascal "
    "VOC, Cityscapes, COCO or YOLO dataset; a labelme, CVAT or Label Studio export; or a table of run lengths."
)


def read(source: Path, context: DataContext, split_names: Collection[str]) -> Dataset[Mask]:
    known: list[Layout[Any]] = [Layout("masks", mask_folders.read), *detection.WITH_OUTLINES]
    dataset = recognition.read(source, context, split_names, known, NOTHING_FOUND, ["segment"])
    return dataset if isinstance(next(iter(dataset.splits.values()))[0].target, Mask) else _masks_from_outlines(dataset)


def _masks_from_outlines(dataset: Dataset[Any]) -> Dataset[Mask]:
    """Make masks from outlines. The classes are the background and the names in use."""
    used = [name for name in boxes.classes_in(*dataset.splits.values()) if name not in (BACKGROUND, *SPECIAL_NUMBERS)]
    legend = Legend.numbered((BACKGROUND, *used), (IGNORED,))
    if len(legend.names) > IGNORED:
        raise UserError(f"{dataset.source} has {len(legend.names)} classes, and a mask can hold {IGNORED}.")

    def masked(objects: Objects) -> Mask:
        return Mask(dataset.source, legend, drawing=Outlined(objects, legend.names))

    splits = {
        split: Samples.of(samples).annotated(lambda annotation: annotation._replace(target=masked(annotation.target)))
        for split, samples in dataset.splits.items()
    }
    return replace(dataset, splits=splits)


def inspect(listed: Sequence[Sample[Mask]], context: DataContext) -> list[Sample[Mask]]:
    """Return the samples whose image and mask open, each with the values that its mask holds."""
    samples, decoder = _draw_masks(scan_samples(listed, context), context), Decoder(context.max_pixels)

    def describe(sample: Sample[Mask]) -> list[object]:
        path, photo = sample.target.path, sample.facts
        content = images.read(path)
        mask = masks.read(path, content, photo, decoder)
        if mask.shape != (photo.height, photo.width):
            raise UnsuitableImageError(
                f"{mask.shape[1]}x{mask.shape[0]}, and its image {sample.path} is "
                f"{photo.width}x{photo.height}. Give them one size"
            )
        values, pixels = (array.tolist() for array in np.unique(mask, return_counts=True))
        if len(values) > MOST_VALUES:
            raise UnsuitableImageError(
                f"no mask, since it has {len(values):,} colours. Save masks as PNG, without smoothing"
            )
        colours = masks.palette(path, content, decoder)
        palette = [colours[value] for value in values] if len(colours) > values[-1] >= 0 else []
        return [f"{digest([content]):016x}", content.startswith(JPEG) and 255 in values, values, pixels, palette]

    found, kept = measure_samples(samples, describe, context, lambda sample: (sample.target.path, sample.path)), []
    for sample, result in zip(samples, found, strict=True):
        if result:
            label, is_lossy, values, pixels, palette = result
            if is_lossy and len(values) <= 2:
                context.skips.note(sample.target.path, "mask in JPEG, whose greys are made black or white")
            mask = Mask(sample.target.path, sample.target.legend, tuple(values), tuple(pixels), tuple(palette))
            kept.append(replace(sample, label=label, target=mask))
    return kept


def _draw_masks(samples: Samples[Mask], context: DataContext) -> Sequence[Sample[Mask]]:
    """Return the samples, with a file in the cache for each mask that has a drawing."""
    if not any(samples.annotations[kind].target.drawing for kind in samples.kinds):
        return samples
    problems: dict[Path, str] = {}

    def drawn(sample: Sample[Mask]) -> Sample[Mask] | None:
        if (drawing := sample.target.drawing) is None:
            return sample
        path = folder / f"{fingerprint([*sample.facts[1:], *drawing.identity()])}.png"
        for fault in drawing.faults():
            context.skips.note(sample.path, fault)
        try:
            if not _is_whole(path):
                images.save(path, Image.fromarray(drawing.draw(sample.facts, Decoder(context.max_pixels))))
        except DamagedImageError as error:
            problems[sample.path] = f"a mask of it is {error}"
            return None
        except (ValueError, KeyError, TypeError, RuntimeError, OverflowError) as error:
            problems[sample.path] = f"its annotation is not valid: {error}. Correct it"
            return None
        return replace(sample, target=Mask(path, sample.target.legend))

    with context.cache.entry(f"masks-{fingerprint([samples[0].target.path.resolve().parent])}") as folder:
        kept = list(filter(None, context.in_threads(drawn, samples, "Drawing masks")))
    require_few_odd([f"{path}: {problem}." for path, problem in sorted(problems.items())], len(samples))
    for path, problem in sorted(problems.items()):
        context.skips.add(path, problem)
    return kept


def _is_whole(path: Path) -> bool:
    """Return whether a drawn mask is in the cache, with its checksums right."""
    with suppress(*images.FAILURES), decoding_settings, Image.open(path, formats=["PNG"]) as mask:
        mask.verify()
        return True
    return False


def write_digits(root: Path) -> None:
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    (root / "classes.txt").write_text("\n".join(["background", *"0123456789"]))
    for index, scene in enumerate(digits.scenes()):
        scene.image.save(root / "images" / f"{index:03}.png")
        mask = np.sum([ink * (digit + 1) for digit, ink in scene.inks], axis=0, dtype=np.uint8)
        Image.fromarray(mask).save(root / "masks" / f"{index:03}.png")
