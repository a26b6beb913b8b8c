"""Splits that a dataset states in lists of its own, whatever its layout, and splits that only seem to be there."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from treadle.data.listing import Samples
from treadle.data.reading.index import Index
from treadle.data.reading.tree import Tree, suffix_of, words_of
from treadle.data.samples import UNSPLIT, Dataset, Target
from treadle.data.sources import images
from treadle.data.sources.clips import VIDEO_SUFFIXES
from treadle.data.splits import OTHER_SPLIT_NAMES, role
from treadle.messages import count, some

MEDIA = images.SUFFIXES | set(VIDEO_SUFFIXES)
AFTER_THE_SPLIT = r"(?:[_\-. ]*(?:list|set|split|images?|imgs|files?|ids?|names|labels?|videos|sequences|data|\d))*"
# HMDB-51 has a list per class, in which a number after each clip says where it goes.
HMDB_LIST, HMDB_SPLITS = re.compile(r".+_test_split(\d)\.txt"), {"1": "train", "2": "test", "0": None}
UNFOUND = -1

Placement = tuple[Path, list[str], str | None]
"""A list, the cells of one of its lines, and the split that the line stands for."""


def apply_split_lists(tree: Tree, dataset: Dataset[Target]) -> Dataset[Target]:
    """Return the dataset with the splits that its lists give, where its layout gave none to validate on."""
    if not tree.is_folder or dataset.validation or not {role(split) for split in dataset.splits} <= {UNSPLIT, "train"}:
        return dataset
    unread = [path for path in tree.with_suffix(".txt", ".csv", ".tsv") if str(path) not in tree.ledger.read]
    for find in (_hmdb_lists, _named_lists, _split_columns):
        with tree.trial() as ledger:
            placements = list(find(tree, unread))
            splits = _divide(tree, _whole(dataset), placements) if placements else None
        if splits:
            tree.ledger.absorb(ledger)
            return replace(dataset, splits=splits)
    return _without_coincidence(tree, dataset)


def split_listed_by(tree: Tree, path: Path) -> str:
    """Name the split of a list such as `val.txt`, `testing_set.txt`, `trainlist01.txt` or `TestImages.txt`."""
    names = "|".join(map(re.escape, sorted(tree.split_names, key=len, reverse=True)))
    match = re.fullmatch(rf"(.*?[_\-. ])??({names}){AFTER_THE_SPLIT}", path.stem.casefold())
    return match[2] if match and not tree.split_in(words_of(match[1] or "")) else UNSPLIT


def _without_coincidence(tree: Tree, dataset: Dataset[Target]) -> Dataset[Target]:
    """Undo a split that is only a folder's name.

    A folder called train is a kind of object, and no split, if it is one of several and nothing validates.
    """
    named = [split for split in dataset.splits if split != UNSPLIT]
    if len(named) != 1 or named[0].casefold() in tree.asked_splits or UNSPLIT not in dataset.splits:
        return dataset
    part, rest = (Samples.of(dataset.splits[split]) for split in (named[0], UNSPLIT))
    words = {word for name in rest.names() for word in words_of(name.rpartition("/")[0].replace("/", " "))}
    if len(rest) < len(part) or words & OTHER_SPLIT_NAMES or not set(part.names()).isdisjoint(rest.names()):
        return dataset
    tree.say(f"Taking {named[0]} for no split, because most samples lie outside it. Or pass --train-split {named[0]}.")
    return replace(dataset, splits={UNSPLIT: _whole(dataset)})


def _whole(dataset: Dataset[Target]) -> Samples[Target]:
    joined = Samples.joined([*dataset.splits.values()])
    return joined if len(dataset.splits) == 1 else joined[np.unique(list(joined.names()), return_index=True)[1]]


def _hmdb_lists(tree: Tree, paths: list[Path]) -> Iterator[Placement]:
    folds = {path: match[1] for path in paths if (match := HMDB_LIST.fullmatch(path.name))}
    for path in (path for path, fold in folds.items() if fold == min(folds.values())):
        for name, _, flag in (line.rpartition(" ") for line in tree.lines(path)):
            if flag in HMDB_SPLITS and suffix_of(name.strip()) in MEDIA:
                yield path, [name.strip()], HMDB_SPLITS[flag]


def _named_lists(tree: Tree, paths: list[Path]) -> Iterator[Placement]:
    """Read the list that each split has. Of several lists for a split, such as UCF-101's three, the first."""
    lists: dict[str, Path] = {}
    for path in sorted(paths, key=lambda path: (len(path.parts), len(path.name))):
        if split := split_listed_by(tree, path):
            lists.setdefault(split, path)
    return ((path, _cells(line), split) for split, path in lists.items() for line in tree.lines(path))


def _split_columns(tree: Tree, paths: list[Path]) -> Iterator[Placement]:
    for path in (path for path in paths if len(tree.folders_of(path)) < 2):
        lines = tree.disk.glimpse(path).splitlines()
        splits = [split for line in lines if (split := tree.split_in(_cells(line)))]
        if 2 * len(splits) > len(lines) and len(set(map(role, splits))) > 1:
            rows = map(_cells, tree.lines(path))
            yield from ((path, cells, split) for cells in rows if (split := tree.split_in(reversed(cells))))
            return


def _cells(line: str) -> list[str]:
    return [cell.strip(' "') for cell in re.split(r"[,;\t]" if re.search(r"[,;\t]", line) else r"\s+", line)]


def _named_in(index: Index, cells: list[str]) -> Path | None:
    """Find the sample that a line names, if it names just one.

    A name may hold spaces, and may have a label after it. A bare number among many cells is just a number.
    """
    plain = cells[:1] if len(cells) < 3 or not cells[0].isdigit() else []
    names = [" ".join(cells), " ".join(cells[:-1]), *(cell for cell in cells if suffix_of(cell) in MEDIA), *plain]
    found = next(filter(None, map(index.candidates, names)), [])
    return found[0] if len(found) == 1 else None


def _divide(tree: Tree, samples: Samples[Target], placements: Iterable[Placement]) -> dict[str, Samples[Target]] | None:
    row_of: dict[Path | None, int] = {tree.root / name: row for row, name in enumerate(samples.names())}
    index = Index(tree, filter(None, row_of))
    found: defaultdict[Path, list[tuple[int, list[str], str | None]]] = defaultdict(list)
    for path, cells, split in placements:
        found[path].append((row_of.get(_named_in(index, cells), UNFOUND), cells, split))
    lists = {path: lines for path, lines in found.items() if 2 * sum(row >= 0 for row, *_ in lines) >= len(lines)}
    for path in found.keys() - lists.keys():
        del tree.ledger.read[str(path)]
    rows: defaultdict[str | None, set[int]] = defaultdict(set)
    for path, lines in lists.items():
        for number, (row, cells, split) in enumerate(lines):
            if row >= 0:
                rows[split].add(row)
            elif number or suffix_of(cells[0]) in MEDIA:  # The first line may be a header.
                tree.skip(path.parent / cells[0], f"listed in {path.name}, but missing or not the only one so named")
    if not rows:
        return None
    unlisted = set(range(len(samples))).difference(*rows.values())
    tree.say(f"Taking the splits from {some([tree.name(path) for path in lists], 3)}.")
    if not any(split and role(split) == "train" for split in rows):
        rows["train"] = unlisted
    elif unlisted:
        tree.warn(f"No list has {count(len(unlisted), 'sample')}, such as {samples[min(unlisted)].name}.")
    tree.set_aside(samples[row].path for row in rows.pop(None, ()))
    return {split: samples[np.array(sorted(members))] for split, members in rows.items() if split and members}
