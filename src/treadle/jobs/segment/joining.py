"""Joining datasets whose masks number or colour their classes differently."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from treadle.data import joining, spelling
from treadle.data.arrays import Pixels
from treadle.data.context import DataContext
from treadle.data.listing import stamp
from treadle.data.samples import Dataset, Facts, Sample
from treadle.data.sources import images
from treadle.data.sources.images import Decoder
from treadle.data.structures import masks
from treadle.data.structures.masks import IGNORED, DrawnMask, Legend, Mask
from treadle.errors import UserError
from treadle.jobs.segment import classes, layouts


@dataclass(frozen=True)
class Renumbered(DrawnMask):
    """The mask in a file, with another number for each of its values."""

    path: Path
    numbers: tuple[tuple[int, int], ...]

    def identity(self) -> Iterable[object]:
        return stamp(self.path), self.numbers

    def draw(self, photo: Facts, decoder: Decoder) -> Pixels:
        return masks.translate(masks.read(self.path, images.read(self.path), photo, decoder), dict(self.numbers))


def join(datasets: Sequence[Dataset[Mask]], ignore: int | None, context: DataContext) -> Dataset[Mask]:
    """Give all masks one legend, in which each class is known by its name."""
    ignored = classes.WHITE if ignore is None else ignore
    inspected = [_inspect(dataset, context) for dataset in datasets]
    legends = []
    for dataset in inspected:
        classes.check_masks(_all_samples(dataset), ignore)
        legends.append(classes.legend_of(_all_samples(dataset), ignored))
    usual = spelling.usual(name for legend in legends for name in _learnt_names(legend))
    names = tuple(dict.fromkeys(usual.values()))
    free = [number for number in range(IGNORED) if number != ignored]
    if len(names) > len(free):
        raise UserError(f"The datasets have {len(names)} classes together, and a mask can hold {len(free)}.")
    shared = Legend(names, tuple((number,) for number in free[: len(names)]), (IGNORED,))
    ids = {name: free[names.index(spelt)] for name, spelt in usual.items()}
    return joining.join([_renumber(*pair, shared, ids) for pair in zip(inspected, legends, strict=True)])


def _inspect(dataset: Dataset[Mask], context: DataContext) -> Dataset[Mask]:
    inspected = {split: layouts.inspect(samples, context) for split, samples in dataset.splits.items()}
    if not any(inspected.values()):
        raise UserError(f"None of the files in {dataset.source} can be read. Replace them.")
    return replace(dataset, splits={split: samples for split, samples in inspected.items() if samples})


def _all_samples(dataset: Dataset[Mask]) -> list[Sample[Mask]]:
    return [sample for samples in dataset.splits.values() for sample in samples]


def _learnt_names(legend: Legend) -> list[str]:
    unlearnt = classes.never_predicted(legend)
    return [name for number, name in enumerate(legend.names) if number not in unlearnt]


def _renumber(dataset: Dataset[Mask], legend: Legend, shared: Legend, ids: dict[str, int]) -> Dataset[Mask]:
    numbers = tuple(
        (value, IGNORED if number == IGNORED else ids.get(legend.names[number], IGNORED))
        for value, number in classes.numbering(legend, _all_samples(dataset)).items()
    )

    def renumber(sample: Sample[Mask]) -> Sample[Mask]:
        return replace(sample, target=Mask(dataset.source, shared, drawing=Renumbered(sample.target.path, numbers)))

    return replace(dataset, splits={split: list(map(renumber, samples)) for split, samples in dataset.splits.items()})
