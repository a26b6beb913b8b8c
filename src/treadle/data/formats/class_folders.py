"""A folder per class, directly or inside a folder per split."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from treadle.data.listing import Samples
from treadle.data.samples import UNSPLIT, Dataset, Sample, portable
from treadle.data.splits import SPLIT_NAMES
from treadle.messages import count, log, some


def read(root: Path, find: Callable[[Path], Iterable[Path]], split_names: Collection[str] = ()) -> Dataset[str] | None:
    """What `find` finds in class folders under `root`, or None. `split_names` adds to the usual names of splits."""
    known = SPLIT_NAMES | {name.casefold() for name in split_names}
    found = ["/".join(path.parts[len(root.parts) :]) for path in find(root)]
    tops = {name.partition("/")[0] for name in found}
    # A class may be called "train" too; a split is told from it by the class folders inside.
    has_splits = any(name.count("/") > 1 and name.partition("/")[0].casefold() in known for name in found)
    if not has_splits and len(tops) == 1 and all(name.count("/") > 1 for name in found):
        return read(root / tops.pop(), find, split_names)  # Archives often unpack to a folder inside a folder.
    if not has_splits and {top.casefold() for top in tops} <= known | {"images"}:
        return None
    splits: dict[str, list[str]] = {}
    loose = []
    for name in found:
        if name.count("/") > has_splits:
            splits.setdefault(portable(name.partition("/")[0]) if has_splits else UNSPLIT, []).append(name)
        else:
            loose.append(name)
    if splits and loose:
        log.warning(f"Ignoring {count(len(loose), 'file')} in no class folder: {some(loose)}.")

    def sample(name: str) -> Sample[str]:
        label = portable(name.split("/")[has_splits])
        return Sample(portable(name), root / name, label, label=label, stratum=label)

    listed = {split: Samples.of(map(sample, names)) for split, names in splits.items()}
    return Dataset(root, listed, "class folders") if listed else None
