"""A folder per class, directly or inside a folder per split."""

from collections.abc import Callable, Collection
from pathlib import Path

from treadle.data.formats.folders import files_under, name_within, subfolders
from treadle.data.samples import UNSPLIT, Dataset, Sample, portable
from treadle.data.splits import SPLIT_NAMES
from treadle.messages import count, log, some


def read(root: Path, is_sample: Callable[[Path], bool], split_names: Collection[str] = ()) -> Dataset[str] | None:
    """The files in class folders under `root`, or None. `split_names` adds to the usual names of splits."""
    known = SPLIT_NAMES | {name.casefold() for name in split_names}
    found = {path: name_within(root, path).split("/") for path in files_under(root, is_sample)}
    # A class may be called "train" too; a split is told from it by the class folders inside.
    has_splits = any(len(parts) > 2 and parts[0].casefold() in known for parts in found.values())
    tops = {parts[0] for parts in found.values()}
    if not has_splits and len(tops) == 1 and all(len(parts) > 2 for parts in found.values()):
        # Archives often unpack to a folder inside a folder.
        return read(next(f for f in subfolders(root) if portable(f.name) in tops), is_sample, split_names)
    if not has_splits and {top.casefold() for top in tops} <= known | {"images"}:
        return None

    splits: dict[str, list[Sample[str]]] = {}
    loose = []
    for path, parts in found.items():
        split, inside = (parts[0], parts[1:]) if has_splits else (UNSPLIT, parts)
        if len(inside) < 2:
            loose.append("/".join(parts))
        else:
            sample = Sample("/".join(parts), path, inside[0], label=inside[0], stratum=inside[0])
            splits.setdefault(split, []).append(sample)
    if splits and loose:
        log.warning(f"Ignoring {count(len(loose), 'file')} in no class folder: {some(loose)}.")
    return Dataset(root, splits) if splits else None
