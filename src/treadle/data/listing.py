"""Samples kept in arrays, so that millions of them fit in memory and forked workers can share them."""

import os
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treadle.data.samples import UNSCANNED, Facts, Sample, Skips, Target

FACTS = np.dtype(list(zip(Facts._fields, ("u8", "u4", "u4", "u1", "u1", "f8", "f8", "u8"), strict=True)))
Numbers = NDArray[np.int32]


class Annotation(NamedTuple):
    """The fields of a `Sample` that many samples can have in common."""

    target: Any
    label: str = ""
    stratum: str = ""
    group: str = ""


class Files(ABC):
    """The name and path of each of a row of files."""

    @abstractmethod
    def name(self, place: int) -> str: ...

    @abstractmethod
    def path(self, place: int) -> Path: ...

    def location(self, place: int) -> str:
        """Return the path as text, which is quicker to make."""
        return str(self.path(place))

    @abstractmethod
    def stamps(self, places: Numbers) -> Iterable[str]:
        """Return texts that change whenever one of these files does."""


def stamp(path: str | Path) -> str:
    try:
        status = os.stat(path)  # noqa: PTH116 - making a Path takes longer than the call.
    except OSError:
        return f"{path} is missing"
    return f"{path} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@dataclass(init=False)
class Packed:
    """A list of byte strings in two buffers."""

    content: bytearray
    edges: "array[int]"

    def __init__(self, items: Iterable[bytes] = ()) -> None:
        self.content, self.edges = bytearray(), array("q", [0])
        self.extend(items)

    def append(self, item: bytes) -> None:
        self.content += item
        self.edges.append(len(self.content))

    def extend(self, items: Iterable[bytes]) -> None:
        for item in items:
            self.append(item)

    def pad(self, number: int) -> None:
        """Append this many empty items."""
        self.edges.extend([len(self.content)] * number)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, index: int) -> bytes:
        return bytes(self.content[self.edges[index] : self.edges[index + 1]])


class TargetColumn(Protocol):
    """Arrays that make the target of a row when it is asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> Any: ...


@dataclass(frozen=True)
class Annotations(Sequence[Annotation]):
    """An annotation for each of `targets`, made when it is asked for. `labels` and `groups` may be left empty."""

    targets: TargetColumn
    labels: Packed
    groups: Packed

    @classmethod
    def of(cls, targets: TargetColumn, labels: Iterable[str] = (), groups: Iterable[str] = ()) -> Self:
        return cls(targets, Packed(map(str.encode, labels)), Packed(map(str.encode, groups)))

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, row: int) -> Annotation:  # type: ignore[override]
        row = int(row)  # NumPy's integers are slow to index with.
        label = self.labels[row].decode() if self.labels.content else ""
        group = self.groups[row].decode() if self.groups.content else ""
        return Annotation(self.targets[row], label, "", group)

    def __iter__(self) -> Iterator[Annotation]:
        return map(self.__getitem__, range(len(self)))


@dataclass(frozen=True)
class OnDisk(Files):
    names: Packed = field(default_factory=Packed)
    paths: Packed = field(default_factory=Packed)

    def append(self, name: str, path: str | Path) -> None:
        self.names.append(os.fsencode(name))
        self.paths.append(os.fsencode(path))

    def location(self, place: int) -> str:
        return os.fsdecode(self.paths[place])

    def name(self, place: int) -> str:
        return os.fsdecode(self.names[place])

    def path(self, place: int) -> Path:
        return Path(self.location(place))

    def stamps(self, places: Numbers) -> Iterable[str]:
        return (stamp(self.location(place)) for place in places.tolist())


@dataclass(frozen=True, eq=False)
class Samples(Sequence[Sample[Target]]):
    """A sequence that makes each `Sample` when it is asked for.

    Sample i is the file `places[i]` with the annotation `kinds[i]` and the record `facts[i]`.
    """

    files: Files
    annotations: Sequence[Annotation]
    places: Numbers
    kinds: Numbers
    facts: NDArray[np.void]

    @classmethod
    def of(cls, samples: Iterable[Sample[Target]]) -> "Samples[Target]":
        if isinstance(samples, Samples):
            return samples
        files, annotations, kinds = OnDisk(), list[Annotation](), array("i")
        known: dict[Annotation, int] = {}

        def kept(sample: Sample[Target]) -> Facts:
            files.append(sample.name, sample.path)
            annotation = Annotation(sample.target, sample.label, sample.stratum, sample.group)
            new = len(annotations)
            kinds.append(known.setdefault(annotation, new) if isinstance(sample.target, str) else new)
            if kinds[-1] == new:
                annotations.append(annotation)
            return sample.facts

        facts = np.fromiter(map(kept, samples), FACTS)
        return cls(files, annotations, np.arange(len(facts), dtype=np.int32), np.array(kinds, np.int32), facts)

    @classmethod
    def joined(cls, parts: Sequence[Sequence[Sample[Target]]]) -> "Samples[Target]":
        return cls.of(parts[0] if len(parts) == 1 else chain(*parts))

    @classmethod
    def unscanned(cls, files: Files, annotations: Sequence[Annotation], kinds: Numbers) -> Self:
        facts = np.broadcast_to(np.array(UNSCANNED, FACTS), len(kinds))
        return cls(files, annotations, np.arange(len(kinds), dtype=np.int32), kinds, facts)

    def __getstate__(self) -> dict[str, Any]:
        """Prepare the samples for pickling.

        Before a scan all samples share one record of facts, which a pickle would write out for each.
        """
        return vars(self) | ({"facts": self.facts[:1].copy()} if self.facts.strides == (0,) else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if len(self.facts) != len(self):
            vars(self)["facts"] = np.broadcast_to(self.facts, len(self))

    def __len__(self) -> int:
        return len(self.places)

    @overload
    def __getitem__(self, index: int) -> Sample[Target]: ...

    @overload
    def __getitem__(self, index: slice | np.ndarray) -> Self: ...

    def __getitem__(self, index: int | slice | np.ndarray) -> Sample[Target] | Self:
        if isinstance(index, slice | np.ndarray):
            return replace(self, places=self.places[index], kinds=self.kinds[index], facts=self.facts[index])
        place, facts = self.places[index], Facts(*self.facts[index].item())
        target, label, stratum, group = self.annotations[self.kinds[index]]
        return Sample(self.files.name(place), self.files.path(place), target, label, stratum, group, facts)

    def where(self, keep: ArrayLike) -> Self:
        return self if np.all(keep) else self[np.asarray(keep, bool)]

    def without_skipped(self, skips: Skips) -> Self:
        skipped = set(map(str, skips.reasons))
        return self.where([location not in skipped for location in self.locations()]) if skipped else self

    def locations(self) -> Iterator[str]:
        return map(self.files.location, self.places)

    def names(self) -> Iterator[str]:
        return map(self.files.name, self.places)

    @property
    def digests(self) -> NDArray[np.uint64]:
        return self.facts["digest"]

    @property
    def groups(self) -> NDArray[np.uint64]:
        """A number for each sample, which those that belong together share."""
        return np.where(self.facts["group"], self.facts["group"], self.digests)

    def with_facts(self, **values: ArrayLike) -> Self:
        facts = self.facts.copy()
        for name, value in values.items():
            facts[name] = value
        return replace(self, facts=facts)

    @property
    def sizes(self) -> NDArray[np.int64]:
        """A row of width and height for each sample."""
        return np.stack([self.facts["width"], self.facts["height"]], axis=1, dtype=np.int64)

    def coded(self, key: Callable[[Annotation], str]) -> tuple[list[str], Numbers]:
        """Return the distinct values of `key` in order, and the position of each sample's value among them."""
        keys = {kind: key(self.annotations[kind]) for kind in np.flatnonzero(np.bincount(self.kinds)).tolist()}
        positions = {value: position for position, value in enumerate(sorted(set(keys.values())))}
        table = np.zeros(len(self.annotations), np.int32)
        table[list(keys)] = [positions[value] for value in keys.values()]
        return list(positions), table[self.kinds]

    def coded_by(self, name: Literal["stratum", "group"]) -> tuple[list[str], Numbers]:
        """Return `coded` by one field, at no cost where the annotations are in arrays and have none."""
        annotations = self.annotations
        if len(self) and isinstance(annotations, Annotations) and not (name == "group" and annotations.groups.content):
            return [""], np.zeros(len(self), np.int32)
        return self.coded(attrgetter(name))

    def annotated(self, change: Callable[[Annotation], Annotation]) -> "Samples[Any]":
        return replace(self, annotations=[change(annotation) for annotation in self.annotations])
