"""Recognising a detection dataset, and settling its boxes."""

from collections.abc import Collection
from pathlib import Path

from treadle.data.context import DataContext
from treadle.data.formats import detection
from treadle.data.listing import Samples
from treadle.data.samples import Dataset
from treadle.data.structures.boxes import Objects
from treadle.data.structures.settling import settled


def read(source: Path, context: DataContext, split_names: Collection[str]) -> Dataset[Objects]:
    return detection.read(source, context, split_names)


def inspect(samples: Samples[Objects], context: DataContext) -> Samples[Objects]:
    return settled(samples, context)
