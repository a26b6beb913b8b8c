"""A dataset of boxes, outlines or keypoints, in any layout that Treadle reads, for peers that read only their own."""

import sys
import tempfile
from pathlib import Path

import torch
from PIL import Image, ImageOps

from treadle.data import splits
from treadle.data.context import DataContext
from treadle.data.formats import detection
from treadle.data.listing import Samples
from treadle.data.sources.cache import Cache
from treadle.data.structures import settling

READERS = {
    "detect": (detection.read, settling.settle_boxes),
    "instance": (detection.read_outlines, settling.settle_outlines),
    "pose": (detection.read_keypoints, settling.settle_keypoints),
    "rotated": (detection.read_rectangles, settling.settle_rectangles),
}


def read(job, source):
    """The training and the validation samples."""
    reader, settled = READERS[job]
    with tempfile.TemporaryDirectory() as cache:
        context = DataContext(Cache(Path(cache), 2**30), torch.device("cpu"), max_pixels=2**28)
        dataset = reader(Path(source), context, ())
        names = splits.for_training(dataset), splits.for_validation(dataset)
        if None in names:
            sys.exit(f"{source} needs a training and a validation split.")
        return [settled(Samples.of(dataset.splits[name]), context) for name in names]


def picture(sample):
    with Image.open(sample.path) as opened:
        return ImageOps.exif_transpose(opened).convert("RGB")
