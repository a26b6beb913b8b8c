"""Recognising a dataset of identities."""

from collections.abc import Collection
from pathlib import Path

from treadle.data.context import DataContext
from treadle.data.formats.folders import files_in
from treadle.data.listing import Annotation, Samples
from treadle.data.samples import Dataset
from treadle.jobkit.classification import layouts
from treadle.tasks.face.pairs import Face


def read(source: Path, context: DataContext, split_names: Collection[str]) -> Dataset[Face]:
    dataset = layouts.read(source, context, split_names)
    folders = [source, *(source / split for split in dataset.splits)] if source.is_dir() else []
    lists = (path for folder in folders if folder.is_dir() for path in files_in(folder, "pairs.txt"))
    listing = next(lists, None)
    # A held-out split takes whole identities, so that verification is of people whom training never saw.
    splits = {
        split: Samples.of(samples).annotated(lambda a: Annotation(Face(a.label, listing), a.label, group=a.label))
        for split, samples in dataset.splits.items()
    }
    return Dataset(source, splits, dataset.layout)
