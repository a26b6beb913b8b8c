"""Several datasets as one, whatever their layouts. Classes go by name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treadle.data import splits
from treadle.data.arrays import Flags
from treadle.data.listing import Samples
from treadle.data.reading.choice import with_usual_spellings
from treadle.data.samples import Dataset, Sample, Target
from treadle.data.structures.boxes import Objects, ObjectTable, with_table
from treadle.errors import UserError
from treadle.messages import some


def join(datasets: Sequence[Dataset[Target]]) -> Dataset[Target]:
    """Join the splits that serve one purpose. Each sample's name begins with that of its dataset."""
    _require_same_keypoints(datasets)
    parts = dict(zip(_distinct_names(datasets), datasets, strict=True))
    listed = defaultdict[str, list[Sample[Target]]](list)
    for prefix, dataset in parts.items():
        for split, samples in dataset.splits.items():
            listed[_purpose(dataset, split)] += (replace(sample, name=f"{prefix}/{sample.name}") for sample in samples)
    joined = with_usual_spellings({split: _in_arrays(samples) for split, samples in listed.items()})
    layout = " and ".join(dict.fromkeys(dataset.layout for dataset in datasets))
    accounted = all(dataset.accounted for dataset in datasets)
    return Dataset(datasets[0].source, joined, layout, accounted=accounted, parts=parts)


def lack_validation(dataset: Dataset[Any], samples: Samples[Any]) -> Flags:
    """Mark the samples from those parts of a joined dataset that brought no validation split."""
    prefixes = tuple(f"{name}/" for name, part in dataset.parts.items() if splits.for_validation(part) is None)
    if not prefixes:
        return np.zeros(len(samples), bool)
    return np.array([name.startswith(prefixes) for name in samples.names()], bool)


def _distinct_names(datasets: Sequence[Dataset[Any]]) -> Iterator[str]:
    names = [dataset.source.resolve().name for dataset in datasets]
    return (name if names.count(name) == 1 else f"{name}-{number}" for number, name in enumerate(names, 1))


def _purpose(dataset: Dataset[Any], split: str) -> str:
    if split == splits.for_validation(dataset):
        return "val"
    is_for_training = split == splits.for_training(dataset) and not splits.is_for_scoring(split)
    return "train" if is_for_training else splits.role(split)


def _in_arrays(listed: list[Sample[Any]]) -> Samples[Any]:
    samples = Samples.of(listed)
    if not isinstance(listed[0].target, Objects):
        return samples
    return with_table(samples, ObjectTable.of(listed).with_usual_spellings())


def _require_same_keypoints(datasets: Sequence[Dataset[Any]]) -> None:
    targets = {dataset.source: next(iter(dataset.splits.values()))[0].target for dataset in datasets}
    skeletons = {source: target.skeleton for source, target in targets.items() if getattr(target, "skeleton", None)}
    if len({skeleton.names for skeleton in skeletons.values()}) > 1:
        described = (f"{source} has {some(skeleton.names, 4)}" for source, skeleton in skeletons.items())
        raise UserError(f"The datasets' keypoints differ: {'; '.join(described)}. Give them the same, in one order.")
