"""Writing small datasets, and reading them as a job does."""

import json
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from treadle.data.context import DataContext
from treadle.data.holding_out import HoldOut
from treadle.data.sources.cache import Cache
from treadle.data.sources.images import Decoder
from treadle.data.structures.masks import read as read_mask
from treadle.data.structures.masks import translate
from treadle.jobkit import division
from treadle.jobkit.datasets import RunData
from treadle.jobs import registry
from treadle.jobs.segment import classes

DATA = Path("data")
SIZE = (40, 30)


def put(name, content=None, encoding="utf-8"):
    """Text, bytes, JSON, pixels, or else a picture of noise that is unlike any other."""
    path = DATA / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        content = np.random.default_rng(zlib.crc32(bytes(path))).integers(256, size=(*SIZE[::-1], 3), dtype=np.uint8)
    if isinstance(content, np.ndarray | Image.Image):
        (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path)
    else:
        text = json.dumps(content) if isinstance(content, dict | list) else content
        path.write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
    return path


def pictures(*names):
    for name in names:
        put(name)


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def new_context(**settings):
    return DataContext(Cache(Path("cache"), 10**9), torch.device("cpu"), 10**7, **settings)


def read(job, source=DATA, context=None, splits=(), **options):
    """Each split's samples, as listed."""
    job = registry.job_named(job)
    recipe = job.options.train.parse(options)
    return job.read(
        source, recipe, context or new_context(layout=recipe.layout, encoding=recipe.encoding), splits
    ).splits


def labels(job="classify", *given, **options):
    return {split: {s.name: s.label for s in own} for split, own in read(job, *given, **options).items()}


def boxes(source=DATA, context=None, **options):
    """Each split's boxes by picture, in its pixels."""
    inspect = registry.job_named("detect").inspect
    return {
        split: {s.name: [box[:5] for box in s.target.boxes] for s in inspect(own, context or new_context())}
        for split, own in read("detect", source, context, **options).items()
    }


def for_training(job, context=None, **options):
    job = registry.job_named(job)
    recipe = job.options.train.parse(options)
    return division.divide(RunData.read(job, DATA, recipe, context or new_context(layout=recipe.layout)), HoldOut())[0]


def coco(*images, categories=("cat", "dog")):
    """Each image is a name and then (category, x, y, width, height) rows."""
    rows = [(number, row) for number, (_, *own) in enumerate(images) for row in own]
    return {
        "images": [{"id": n, "file_name": own[0], "width": SIZE[0], "height": SIZE[1]} for n, own in enumerate(images)],
        "annotations": [{"image_id": number, "category_id": row[0], "bbox": row[1:]} for number, row in rows],
        "categories": [{"id": number, "name": name} for number, name in enumerate(categories)],
    }


def masks(ignore=255, context=None):
    """The class names, and each picture's mask as class numbers."""
    context = context or new_context()
    inspect = registry.job_named("segment").inspect
    samples = [sample for own in read("segment", DATA, context).values() for sample in inspect(own, context)]
    classes.check_masks(samples, ignore)
    legend = classes.legend_of(samples, classes.WHITE if ignore is None else ignore)
    numbers = classes.numbering(legend, samples)

    def translated(sample):
        path = sample.target.path
        return translate(read_mask(path, path.read_bytes(), sample.facts, Decoder(10**6)), numbers).tolist()

    return legend.names, {sample.name: translated(sample) for sample in samples}
