"""Recognising a dataset of identities, and the pairs that it has to verify."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from treadle.data.context import DataContext
from treadle.data.formats import verification_sets
from treadle.data.formats.folders import files_in
from treadle.data.listing import Annotation, Samples
from treadle.data.reading import recognition
from treadle.data.reading.choice import Layout
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset
from treadle.data.sources import images, recordio
from treadle.jobkit.classification import layouts
from treadle.jobs.face.pairs import Face

PAIRS = "pairs.txt"
USUAL_SET = "lfw"
NOTHING_FOUND = (
    "Found no images of identities in {}. Give a folder for each, a table of path and label, a RecordIO file, or "
    "file names that begin with the identity."
)


def read(source: Path, context: DataContext, split_names: Collection[str]) -> Dataset[Face]:
    known = [Layout(layout.name, partial(_with_pairs, layout)) for layout in layouts.layouts(None, names_unasked=True)]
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
    """Each of InsightFace's files is a split of its own name."""
    sets = {path.stem.casefold(): verification_sets.read(tree, path) for path in verification_sets.files(tree)}
    first = USUAL_SET if USUAL_SET in sets else next(iter(sets), "")
    return replace(dataset, splits={**dataset.splits, **sets}, validation=first)
