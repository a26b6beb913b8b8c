"""A folder per class, directly or inside a folder per split."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from treadle.data.formats import table_files
from treadle.data.listing import Samples
from treadle.data.reading.account import ANNOTATION_SUFFIXES, CLASS_FOLDERS
from treadle.data.reading.index import COMPANIONS
from treadle.data.reading.tree import IMAGE_FOLDERS, Tree, suffix_of, words_of
from treadle.data.samples import UNSPLIT, Dataset, Sample, class_sample, portable
from treadle.data.sources import images
from treadle.data.splits import OTHER_SPLIT_NAMES, role
from treadle.messages import count, some

CONTAINERS = IMAGE_FOLDERS | {"videos", "clips", "rawframes"}
# Beside one of these, a split's name still means the split: train_set does, and bullet_train does not.
FILLERS = CONTAINERS | {"set", "data", "dataset", "split", "files", "photos", "pictures", ""}
BATCH = re.compile(
    r"(.*[_\- ])?(part|batch|shard|chunk|fold|cam|camera|session|set|images?|imgs?|data|folder|upload)[_\- ]?\d+",
    re.IGNORECASE,
)
MOST_OF_THE_FILES = 0.6
NOT_UTF8 = re.compile(r"[\ud800-\udfff]")

Tops = dict[str, list[str]]
"""The paths within each folder."""
Classes = list[tuple[str, str, list[str]]]
"""Each class's folder, its name, and the paths within."""


def pictures(tree: Tree) -> Iterator[str]:
    """Return each picture's path within the tree. They are known by their contents too, whatever they are called."""
    if tree.masks:
        tree.say(f"Not training on {count(len(tree.masks), 'mask')} of other pictures, such as {min(tree.masks)}.")
    prefixes: dict[Path, str] = {}
    for folder, name in tree.walk(tree.root):
        if (suffix := suffix_of(name)) not in images.SUFFIXES:
            if suffix in ANNOTATION_SUFFIXES:
                continue
            tree.disk.watch(folder / name)
        if tree.masks and str(folder / name) in tree.masks:
            continue
        if suffix in images.SUFFIXES or images.is_image(folder / name):
            if (prefix := prefixes.get(folder)) is None:
                prefix = prefixes[folder] = "".join(f"{part}/" for part in folder.relative_to(tree.root).parts)
            yield prefix + name


def read(tree: Tree, found: Iterable[str], plain_only: bool = False) -> Dataset[str] | None:
    """Read class folders. `found` has the paths of the pictures or clips within the tree.

    One folder alone is not plainly a class, and neither are numbered ones such as `part_1` and `part_2`.
    """
    root, tops = tree.root, _tops(found)
    while wrapper := _wrapper(tree, tops):  # Archives often unpack to a folder inside a folder.
        root, tops = root / wrapper, _tops(tops[wrapper])
    splits = _split_folders(tree, tops)
    groups = _in_splits(tops, splits) if splits else {UNSPLIT: _classes(tree, tops)}
    labels = {label for classes in groups.values() for _, label, _ in classes}
    if not labels or (plain_only and (len(labels) < 2 or all(map(BATCH.fullmatch, labels)))):
        return None
    if len(labels) < 2 and table_files.has_loose_table(tree) and not tree.context.layout:
        return None  # What is wrong with that table says more than that there is one class.

    def samples(classes: Classes) -> Iterator[Sample[str]]:
        for folder, label, names in classes:
            if NOT_UTF8.search(label):
                tree.skip_odd(root / folder, f"The name of the folder {label} in {root} is not UTF-8. Rename it.")
                continue
            for name in (f"{folder}/{name}" for name in names):
                yield class_sample(portable(name), root / name, label)

    return Dataset(
        root, {split: Samples.of(samples(classes)) for split, classes in groups.items() if classes}, CLASS_FOLDERS
    )


def _tops(names: Iterable[str]) -> Tops:
    """Group names by their first folder. Files that lie in no folder are left out."""
    tops = defaultdict(list)
    for top, _, rest in (name.partition("/") for name in names):
        if rest:
            tops[top].append(rest)
    return dict(tops)


def _is_nested(names: list[str]) -> bool:
    return all("/" in name for name in names)


def _wrapper(tree: Tree, tops: Tops) -> str | None:
    plain_tops = (
        [top for top in tops if not COMPANIONS.fullmatch(top)] if CONTAINERS & {*map(str.casefold, tops)} else [*tops]
    )
    if (
        len(plain_tops) != 1
        or plain_tops[0].casefold() in tree.split_names
        or not any("/" in name for name in tops[plain_tops[0]])
    ):
        return None
    return plain_tops[0] if _is_nested(tops[plain_tops[0]]) or len(_tops(tops[plain_tops[0]])) > 1 else None


def _split_named(tree: Tree, top: str, tops: Iterable[str]) -> str:
    """Return the split that a folder is called after, alone or with words that another split's folder has too."""

    def parted(name: str) -> tuple[str, set[str]]:
        words = words_of(re.sub(r"(?<=[a-z])(?=[A-Z\d])", "_", name))
        split = tree.split_in(words)
        return split, {word for word in words if word != split and word not in FILLERS and not word.isdigit()}

    if top.casefold() in tree.split_names:
        return portable(top)
    split, rest = parted(top)
    others = [parted(other) for other in tops if other != top] if split else []
    has_twin = any(other and other_rest == rest for other, other_rest in others)
    is_one_of_several = any(role(other) == role(split) and other_rest == rest for other, other_rest in others)
    return split if (has_twin or not rest) and not is_one_of_several else UNSPLIT


def _split_folders(tree: Tree, tops: Tops) -> dict[str, str]:
    """Return the split of each folder that is one. A class may be called train too, and may have folders inside."""
    splits = {top: split for top in tops if (split := _split_named(tree, top, tops))}
    inner = {name for top in splits for name in _tops(tops[top])}
    others = tops.keys() - splits.keys()
    if not inner:
        return {}
    is_alone = len(splits) == 1 and not tree.asked_splits & {*map(str.casefold, splits.values())}
    is_unlike = not any(inner & {top, *_tops(tops[top])} for top in others)
    share = sum(len(tops[top]) for top in splits) / sum(map(len, tops.values()))
    is_asked = tree.context.layout and not is_unlike and not {*map(str.casefold, others)} & OTHER_SPLIT_NAMES
    if is_alone and (is_asked or (is_unlike and len(others) > 1 and share < MOST_OF_THE_FILES)):
        tree.say(f"Taking {some([*splits])} for a class like the others. If it is a split, name it with --train-split.")
        return {}
    return splits


def _in_splits(tops: Tops, splits: dict[str, str]) -> dict[str, Classes]:
    groups: defaultdict[str, Classes] = defaultdict(list)
    for top, names in tops.items():
        folder, classes = top, _tops(names)
        while len(classes) == 1 and (only := next(iter(classes))).casefold() in {top.casefold(), *CONTAINERS}:
            folder, classes = f"{folder}/{only}", _tops(classes[only])
        groups[splits.get(top, portable(top))] += [
            (f"{folder}/{subfolder}", portable(subfolder), classes[subfolder]) for subfolder in classes
        ]
    if not any(role(split).startswith("train") for split in splits.values()):
        # The classes to train on may lie beside val/.
        known = {label for split in splits.values() for _, label, _ in groups[split]}
        if beside := [top for top in tops if top not in splits] if known & {*map(portable, tops)} else []:
            groups = defaultdict(list, {split: groups[split] for split in splits.values()})
            groups[UNSPLIT] = [(top, portable(top), tops[top]) for top in beside]
    return groups


def _classes(tree: Tree, tops: Tops) -> Classes:
    splits = {top: role(split) for top in tops if (split := _split_named(tree, top, tops))}
    plain = [top for top in tops if top not in splits and top.casefold() not in CONTAINERS]
    if tree.context.layout is None:
        if not plain or (len(plain) < len(tops) and all(map(COMPANIONS.fullmatch, plain)) and not splits):
            return []
        held_out = [
            top for top in splits if splits[top] in ("val", "test") and "invalid" not in map(str.casefold, tops)
        ]
        if held_out and len(plain) > 1:
            tree.say(f"Taking {some(held_out)} for no class. To make every folder one, pass --layout folders.")
            tops = {top: names for top, names in tops.items() if top not in held_out}
    return [(top, portable(top), names) for top, names in tops.items()]
