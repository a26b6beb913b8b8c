"""Recognising a dataset of identities, and the pairs that it has to verify."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from treadle.data import text
from treadle.data.arrays import Rows
from treadle.data.context import DataContext
from treadle.data.formats import verification_sets
from treadle.data.formats.folders import files_in
from treadle.data.listing import Annotation, Samples
from treadle.data.reading import recognition
from treadle.data.reading.choice import Layout
from treadle.data.reading.disk import Disk
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset, Sample, Skips, portable
from treadle.data.sources import images, recordio
from treadle.engine.randomness import generator
from treadle.errors import UserError
from treadle.jobkit.classification import layouts

FOLDS = 10
MOST_DRAWN_OF_EACH_KIND = 3000

PAIRS = "pairs.txt"
USUAL_SET = "lfw"
NOTHING_FOUND = (
    "Found no images of identities in {}. Give a folder for each, a table of path and label, a RecordIO file, or "
    "file names that begin with the identity."
)


@dataclass(frozen=True, slots=True)
class Face:
    """`pairs` is the dataset's file of pairs, if it has one."""

    identity: str
    pairs: Path | None = None


@dataclass(frozen=True)
class Pairs:
    """Two sample numbers a row, and the fold that each row is in."""

    rows: Rows
    folds: Rows


def read_pairs(path: Path, samples: Sequence[Sample[Face]], skips: Skips, encoding: str | None = None) -> Pairs | None:
    """Read a file of pairs, or return none where most of the file's images are not among the samples."""
    if path.suffix.lower() == verification_sets.SUFFIX:
        return _in_order(path, samples, skips)
    found: dict[tuple[str, int], int] = {}
    for identity, members in _by_identity(samples).items():
        endings = [re.search(r"(\d+)$", samples[row].path.stem) for row in members]
        # LFW numbers a person's images in their names. Others count from 1 in order of name.
        numbers = [int(ending[1]) for ending in endings if ending] if all(endings) else range(1, len(members) + 1)
        found |= {(identity.casefold(), number): row for number, row in zip(numbers, members, strict=True)}
    named, folds = _parse(path, text.decode(Disk().read(path), path, encoding))
    rows = np.array([[found.get(image, -1) for image in pair] for pair in named])
    usable = (rows >= 0).all(axis=1)
    if usable.mean() < 0.5:
        return None
    for _ in range((~usable).sum()):
        skips.note(path, "pair with a missing image dropped")
    return Pairs(rows[usable], (np.arange(len(rows)) * folds // len(rows))[usable])


def _in_order(path: Path, samples: Sequence[Sample[Face]], skips: Skips) -> Pairs:
    """Pair the pictures of a verification set.

    A verification set's pictures are named by their number, and each two are a pair.
    """
    if any(sample.target.pairs != path for sample in samples):
        raise UserError(f"{path} holds its own pictures. Give it as DATA, or choose it with --split.")
    numbers = np.array([int(sample.name.rpartition("/")[2]) for sample in samples])
    firsts = np.flatnonzero((numbers[:-1] % 2 == 0) & (np.diff(numbers) == 1))
    for _ in range(len(numbers) - 2 * len(firsts)):
        skips.note(path, "pair with a missing image dropped")
    same = np.array([samples[row].label == samples[row + 1].label for row in firsts.tolist()])
    if same.all() or not same.any():
        raise UserError(f"{path} needs pairs of one person and pairs of two. Give another set.")
    places = np.arange(len(firsts))
    # With all pairs of one kind first, folds in a row would each have one kind.
    folds = places % FOLDS if np.count_nonzero(np.diff(same)) == 1 else places * FOLDS // len(places)
    return Pairs(np.stack([firsts, firsts + 1], axis=1), folds)


def _parse(path: Path, content: str) -> tuple[list[list[tuple[str, int]]], int]:
    pairs, folds = [], FOLDS
    for number, line in enumerate(content.splitlines(), 1):
        words = [
            word.strip()
            for word in re.split(r"[\t,;]" if re.search(r"[\t,;]", line) else r"\s+", portable(line).casefold())
        ]
        match [word for word in words if word]:
            case [name, first, second] if first.isdigit() and second.isdigit():
                pairs.append([(name, int(first)), (name, int(second))])
            case [name, first, other, second] if first.isdigit() and second.isdigit():
                pairs.append([(name, int(first)), (other, int(second))])
            case [count, each] if not pairs and count.isdigit() and each.isdigit():
                folds = max(2, int(count))
            case [_, *_] if pairs:
                raise UserError(f"{path}, line {number}: expected `name 1 2` or `name 1 other 2`. Correct it.")
    if not pairs:
        raise UserError(f"{path} lists no pairs. Give lines of `name 1 2` or `name 1 other 2`.")
    # A file that has all pairs of one kind first would make folds of one kind, so it is dealt out in turn.
    kinds = [pair[0][0] == pair[1][0] for pair in pairs]
    if np.count_nonzero(np.diff(kinds)) == 1:
        pairs = [pair for fold in range(folds) for pair in pairs[fold::folds]]
    return pairs, folds


def draw_pairs(samples: Sequence[Sample[Face]]) -> Pairs:
    """Draw as many distinct pairs of one identity as of two, the same for any run on these samples."""
    groups = [np.array(members) for members in _by_identity(samples).values()]
    several = [members for members in groups if len(members) > 1]
    same_count = sum(len(members) * (len(members) - 1) // 2 for members in several)
    count = min(MOST_DRAWN_OF_EACH_KIND, same_count, len(samples) * (len(samples) - 1) // 2 - same_count)
    if count < 2:
        raise UserError(
            f"Images such as {samples[0].path} make too few pairs to verify. Validate on two or more identities with "
            "several images each; --val-fraction holds out more."
        )
    rng, same, different = generator(0, "pairs"), dict[tuple[int, ...], None](), dict[tuple[int, ...], None]()
    while len(same) < count:
        same[tuple(sorted(rng.choice(several[rng.integers(len(several))], 2, replace=False).tolist()))] = None
    while len(different) < count:
        different[tuple(sorted(int(rng.choice(groups[g])) for g in rng.choice(len(groups), 2, replace=False)))] = None
    return Pairs(np.array([*same, *different]), np.tile(np.arange(count) % FOLDS, 2))


def _by_identity(samples: Sequence[Sample[Face]]) -> dict[str, list[int]]:
    members = defaultdict(list)
    for row, sample in enumerate(samples):
        members[sample.target.identity].append(row)
    return members


def read(source: Path, context: DataContext, split_names: Collection[str]) -> Dataset[Face]:
    known = [layout._replace(read=partial(_with_pairs, layout)) for layout in layouts.layouts(None, names_unasked=True)]
    dataset = recognition.read(
        source, context, split_names, [*known, Layout("bin", _only_sets)], NOTHING_FOUND, ["face"]
    )
    folders = [source, *(source / split for split in dataset.splits)] if source.is_dir() else []
    listing = next((path for folder in folders if folder.is_dir() for path in files_in(folder, PAIRS)), None)

    def face(annotation: Annotation) -> Annotation:
        if annotation.group:
            return Annotation(Face(annotation.label, Path(annotation.group)), annotation.label)
        # A held-out split takes whole identities, so that verification is of people whom training never saw.
        return Annotation(Face(annotation.label, listing), annotation.label, group=annotation.label)

    splits = {split: Samples.of(samples).annotated(face) for split, samples in dataset.splits.items()}
    return Dataset(source, splits, dataset.layout, dataset.validation, dataset.accounted)


def _with_pairs(layout: Layout[str], tree: Tree) -> Dataset[str] | None:
    if (dataset := layout.read(tree)) is None:
        return None
    for path in (path for path in tree.candidates(".txt") if path.name.lower().endswith(PAIRS)):
        tree.use(path)
    return _with_sets(tree, dataset)


def _only_sets(tree: Tree) -> Dataset[str] | None:
    if tree.is_folder and tree.with_suffix(recordio.SUFFIX, *images.SUFFIXES) and not tree.context.layout:
        return None
    dataset = _with_sets(tree, Dataset(tree.source, {}, "InsightFace verification sets"))
    return dataset if dataset.splits else None


def _with_sets(tree: Tree, dataset: Dataset[str]) -> Dataset[str]:
    """Add the verification sets. Each of InsightFace's files is a split of its own name."""
    sets = {path.stem.casefold(): verification_sets.read(tree, path) for path in verification_sets.files(tree)}
    first = USUAL_SET if USUAL_SET in sets else next(iter(sets), "")
    return replace(dataset, splits={**dataset.splits, **sets}, validation=first)
