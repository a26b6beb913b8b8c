"""Recognising what a tracker can learn from: sequences, or the objects of a detection dataset."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from treadle.data.context import DataContext
from treadle.data.formats import detection, sequences
from treadle.data.formats.sequences import Track
from treadle.data.listing import Samples
from treadle.data.reading import recognition
from treadle.data.reading.choice import Layout
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset, Facts, Sample
from treadle.data.scan import measure_samples
from treadle.data.sources.clips import FrameFolder, files_of
from treadle.data.sources.images import Decoder
from treadle.data.splits import for_training
from treadle.data.structures.boxes import Objects
from treadle.data.structures.settling import settle_boxes
from treadle.errors import UserError

NOTHING_FOUND = (
    "Found no sequences in {}. Give folders of frames that each have a groundtruth_rect.txt or a groundtruth.txt, or a "
    "detection dataset."
)


def read(source: Path, context: DataContext, split_names: Collection[str]) -> Dataset[Track]:
    known: list[Layout[Any]] = [Layout("sequences", sequences.read)]
    known += [Layout(layout.name, partial(_photos, layout)) for layout in detection.WITH_BOXES]
    dataset = recognition.read(source, context, split_names, known, NOTHING_FOUND, ["track"])
    if isinstance(next(iter(dataset.splits.values()))[0].target, Track):
        return dataset
    splits = {split: stills for split, samples in dataset.splits.items() if (stills := list(_stills(samples, context)))}
    return replace(dataset, splits=splits)


def _photos(layout: Layout[Objects], tree: Tree) -> Dataset[Objects] | None:
    return layout.read(tree) if tree.context.layout or not sequences.truths_in(tree) else None


def training_stills(source: Path, context: DataContext) -> Iterator[Sample[Track]]:
    if not source.exists():
        raise UserError(f"There is no dataset at --stills {source}. Give a Pascal VOC, COCO or YOLO dataset.")
    photos = recognition.beside(context, lambda other_context: detection.read(source, other_context, ()))
    if (split := for_training(photos)) is None:
        raise UserError(f"--stills {source} has no training split. Give the folder or file of one split.")
    return _stills(photos.splits[split], context)


def _stills(samples: Sequence[Sample[Objects]], context: DataContext) -> Iterator[Sample[Track]]:
    for sample in settle_boxes(Samples.of(samples), context):
        if len(corners := sample.target.corners()[[not box.crowd for box in sample.target.boxes]]):
            track = Track(np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]), still=True)
            yield Sample(sample.name, sample.path, track, sample.label, facts=sample.facts)


def inspect(samples: Sequence[Sample[Track]], context: DataContext) -> Iterator[Sample[Track]]:
    """Fill in the sequences' facts.

    Stills were scanned when they were read, because their boxes depend on their sizes.
    """
    yield from (sample for sample in samples if sample.target.still)
    moving, decoder = [sample for sample in samples if not sample.target.still], Decoder(context.max_pixels)

    def measure(sample: Sample[Track]) -> list[object]:
        return list(FrameFolder(sample.path).facts(decoder))

    for sample, found in zip(
        moving, measure_samples(moving, measure, context, lambda s: files_of(s.path)), strict=True
    ):
        if found:
            yield replace(sample, facts=Facts(*found))
