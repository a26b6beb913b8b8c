"""A RecordIO file's images and labels, at 20 bytes of memory for a record with one label."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from treadle.data.listing import Annotation, Files, Numbers, Samples, stamp
from treadle.data.reading.tree import Tree
from treadle.data.sources import recordio
from treadle.data.sources.cache import fingerprint
from treadle.data.sources.images import open_file
from treadle.errors import UserError
from treadle.messages import count


@dataclass(frozen=True)
class Records(Files):
    """`index` has a row of key and offset for each image, and `labels` a row of its labels."""

    source: Path
    index: NDArray[np.int64]
    labels: NDArray[np.float32]

    def name(self, place: int) -> str:
        return "{}/{}@{}".format(self.source.name, *self.index[place].tolist())

    def path(self, place: int) -> Path:
        return self.source.parent / self.name(place)

    def stamps(self, places: Numbers) -> Iterable[str]:
        return stamp(self.source), stamp(self.source.with_suffix(".idx")), fingerprint([places.tobytes()])

    @property
    def columns(self) -> list[str]:
        width = self.labels.shape[1]
        return ["label"] if width == 1 else [str(place + 1) for place in range(width)]


def in_tree(tree: Tree, path: Path) -> Records:
    tree.use(path)
    tree.disk.glimpse(path)  # Refuses what cannot be opened.
    tree.disk.watch(path.with_suffix(".idx"))
    tree.set_aside([path.with_suffix(".lst")])
    return read(path)


def read(path: Path) -> Records:
    """List the images in order of key."""
    index = recordio.read_index(path)
    with open_file(path) as file:
        first, image = recordio.read_record(file, *index[0].tolist()) if len(index) else ((), b"")
        # InsightFace's first record has no image. It says where the images end and records of identities begin.
        has_header = bool(first) and not image
        if has_header:
            index = index[1 : np.count_nonzero(index[:, 0] < first[0])]
        if not len(index):
            raise UserError(f"{path} holds no images. Check it and its index.")
        labels = np.empty((len(index), 1 if has_header else len(first)), np.float32)
        for row, (key, offset) in enumerate(map(np.ndarray.tolist, index)):
            header_values = recordio.read_record(file, key, offset)[0][: 1 if has_header else None]
            if len(header_values) != labels.shape[1]:
                raise UserError(
                    f"Record {key} of {path} has {count(len(header_values), 'label')}, and the first {len(first)}. "
                    "Pack them alike."
                )
            labels[row] = header_values
    return Records(path, index, labels)


def as_text(label: np.float32) -> str:
    return "" if math.isnan(label) else str(int(label)) if label.is_integer() else str(label)


def label_records(tree: Tree, records: Records, column: str) -> Samples[str]:
    labels = records.labels[:, records.columns.index(column)]
    values = np.unique(labels)
    kinds = np.searchsorted(values, labels).astype(np.int32)
    samples = Samples[str].unscanned(records, [Annotation(*[as_text(value)] * 3) for value in values], kinds)
    for sample in samples[np.isnan(labels)]:
        tree.skip(sample.path, "no label")
    return samples.where(~np.isnan(labels))
