"""COCO's polygons and run-length masks, drawn once into the cache as ordinary mask files."""

import numpy as np
from faster_coco_eval.core import mask as run_lengths
from PIL import Image

from treadle.data.context import DataContext
from treadle.data.formats import coco
from treadle.data.formats.tree import Tree
from treadle.data.samples import Dataset, Sample
from treadle.data.sources import images
from treadle.data.sources.cache import fingerprint
from treadle.data.sources.store import Pixels
from treadle.data.structures.masks import IGNORED, Legend, Mask
from treadle.errors import UserError

BACKGROUND = "background"


def read(tree: Tree, context: DataContext) -> Dataset[Mask]:
    """The classes are the background and the categories in use. Crowds count as their class."""
    dataset = coco.read(tree, context.skips, lambda entry: entry)
    samples = [sample for members in dataset.splits.values() for sample in members]
    used = {label for sample in samples for label, _ in sample.target.annotations}
    legend = Legend.numbered((BACKGROUND, *sorted(used - {BACKGROUND})), (IGNORED,))
    if len(legend.names) > IGNORED:
        raise UserError(f"{tree.source} has {len(legend.names)} classes, and a mask can hold {IGNORED}.")
    numbers = {name: number for number, name in enumerate(legend.names)}

    with context.cache.entry(f"masks-{fingerprint([tree.source.resolve()])}") as folder:

        def drawn(sample: Sample[coco.Entry]) -> Sample[Mask]:
            path = folder / f"{fingerprint([sample.target, legend])}.png"
            for _ in (a for _, a in sample.target.annotations if not _outline(a)):
                context.skips.note(sample.path, "object without an outline, whose box is ignored")
            if not path.exists():
                images.save(path, Image.fromarray(_draw(sample, numbers, context.max_pixels)))
            return Sample(sample.name, sample.path, Mask(path, legend))

        splits = {
            name: list(context.in_threads(drawn, members, "Drawing masks")) for name, members in dataset.splits.items()
        }
    return Dataset(dataset.source, splits, dataset.layout)


def _outline(annotation: dict[str, object]) -> object:
    outline = annotation.get("segmentation")
    return [polygon for polygon in outline if len(polygon) >= 6] if isinstance(outline, list) else outline


def _draw(sample: Sample[coco.Entry], numbers: dict[str, int], max_pixels: int) -> Pixels:
    width, height = sample.target.size or (0, 0)
    if not 0 < width * height <= max_pixels:
        raise UserError(f"The COCO entry of {sample.path} needs a width and height, within --max-pixels.")
    canvas = np.zeros((height, width), np.uint8)
    regions = []
    try:
        for label, annotation in sample.target.annotations:
            if outline := _outline(annotation):
                region = run_lengths.segmToRle(outline, width, height)
                if list(region["size"]) != [height, width]:
                    raise ValueError("its size is not the image's")
                regions.append((int(run_lengths.area(region)), numbers[label], region))
            else:
                x, y, across, down = (max(0, round(value)) for value in annotation["bbox"])
                canvas[y : y + down, x : x + across] = IGNORED
        # The largest first, so that a small object in front of a large one stays visible.
        for _, number, region in sorted(regions, key=lambda entry: -entry[0]):
            canvas[run_lengths.decode(region).astype(bool)] = number
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise UserError(f"A COCO segmentation of {sample.path} is not valid: {error}. Export it again.") from None
    return canvas
