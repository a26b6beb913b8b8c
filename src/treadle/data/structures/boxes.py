"""Annotated objects: those of one picture, and those of a whole dataset in arrays."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from treadle.data import spelling
from treadle.data.arrays import Floats
from treadle.data.listing import Annotations, Packed, Samples
from treadle.data.samples import Sample
from treadle.data.sources.images import SIDEWAYS, Size
from treadle.data.structures import outlines
from treadle.data.structures.keypoints import Skeleton
from treadle.data.structures.outlines import Flags, Region, region

SHARES: Size = (1, 1)
"""The frame of coordinates that run from 0 to 1 across the picture."""

# `detail` is the object's place among the table's outlines, points and areas, which stay put when objects are moved.
OBJECT = np.dtype([("label", "i4"), ("corners", "f8", 4), ("difficult", "?"), ("crowd", "?"), ("detail", "i4")])

# Each sideways EXIF orientation swaps x and y, and these then mirror the one or the other.
MIRRORED_ACROSS, MIRRORED_DOWN = (6, 7), (7, 8)


class Box(NamedTuple):
    """Corners in pixels. A `difficult` object need not be found; a `crowd` is a region of many."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool = False
    crowd: bool = False


@dataclass(frozen=True)
class Objects:
    """A picture's boxes, perhaps each with an outline, and with points as float32 rows of x, y and visibility.

    `frame` is the picture's size according to the annotation. Boxes, outlines and points are in its units until each
    kind is settled. `areas` are the ones that a COCO file states, and NaN where it has none.
    """

    boxes: tuple[Box, ...] = ()
    frame: Size | None = None
    outlines: tuple[bytes, ...] = ()
    points: tuple[bytes, ...] = ()
    areas: tuple[float, ...] = ()
    skeleton: Skeleton | None = None

    def corners(self) -> Floats:
        return np.array([box[1:5] for box in self.boxes], np.float64).reshape(-1, 4)

    def regions(self) -> list[Region]:
        """Return each object's pixels as COCO's compressed runs, once its outline is settled."""
        return [cast(Region, region(outline, cast(Size, self.frame))) for outline in self.outlines]

    def keypoints(self) -> NDArray[np.float32]:
        """Return an array of objects, points, and x, y and visibility."""
        return _unpack_points(self.points or (b"",) * len(self.boxes), self.skeleton)


@dataclass(frozen=True, eq=False)
class ObjectTable:
    """The objects of many pictures. Picture i has `objects[edges[i]:edges[i + 1]]`, whose labels index `names`."""

    names: tuple[str, ...]
    objects: NDArray[np.void]
    edges: NDArray[np.int64]
    frames: NDArray[np.int64]
    outlines: Packed
    points: Packed
    stated_areas: Floats
    skeleton: Skeleton | None

    @classmethod
    def of(cls, samples: Sequence[Sample[Objects]]) -> "ObjectTable":
        """Return the table of these samples, in their order. Where they came from one, it takes no pass in Python."""
        annotations = samples.annotations if isinstance(samples, Samples) else None
        if isinstance(samples, Samples) and isinstance(table := getattr(annotations, "targets", None), ObjectTable):
            return table.take(samples.kinds)
        builder = TableBuilder()
        for sample in samples:
            builder.add(sample.target)
        return builder.table()

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, picture: int) -> Objects:
        return _Picture(self, picture)

    def take(self, pictures: NDArray[np.integer]) -> Self:
        counts = self.counts[pictures]
        edges = np.concatenate([[0], counts.cumsum()])
        rows = np.arange(edges[-1]) + np.repeat(self.edges[pictures] - edges[:-1], counts)
        return replace(self, objects=self.objects.take(rows), edges=edges, frames=self.frames[pictures])

    def keep(self, rows: NDArray[np.integer]) -> Self:
        """Keep only these objects, in this order, which must still be picture by picture."""
        counts = np.bincount(self.pictures[rows], minlength=len(self))
        return replace(self, objects=self.objects.take(rows), edges=np.concatenate([[0], counts.cumsum()]))

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.diff(self.edges)

    @property
    def pictures(self) -> NDArray[np.int64]:
        """The picture of each object."""
        return np.repeat(np.arange(len(self)), self.counts)

    @property
    def corners(self) -> Floats:
        return self.objects["corners"]

    @property
    def crowd(self) -> NDArray[np.bool_]:
        return self.objects["crowd"]

    @property
    def difficult(self) -> NDArray[np.bool_]:
        return self.objects["difficult"]

    @property
    def areas(self) -> Floats:
        """NaN where the annotation states none."""
        return self.stated_areas[self.objects["detail"]] if self.stated_areas.size else np.full(self.edges[-1], np.nan)

    def keypoints(self) -> NDArray[np.float32]:
        """Return an array of objects, points, and x, y and visibility."""
        return _unpack_points(self.each(self.points), self.skeleton)

    def each(self, details: Packed) -> list[bytes]:
        """Return each object's part of `outlines` or of `points`."""
        return [details[place] if details.content else b"" for place in self.objects["detail"].tolist()]

    def census(self, crowds: bool = True) -> dict[str, int]:
        """Count how many objects each name has, for those that have any."""
        labels = self.objects["label"] if crowds else self.objects["label"][~self.crowd]
        counts = np.bincount(labels, minlength=len(self.names)).tolist()
        return {name: number for name, number in sorted(zip(self.names, counts, strict=True)) if number}

    def numbered(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """Return the place of each object's name among `classes`, or -1."""
        return np.array(spelling.places(self.names, classes), np.int64)[self.objects["label"]]

    def with_usual_spellings(self) -> Self:
        """Give each class one name, however its objects spell it."""
        return self._renamed(spelling.usual(Counter(self.census())))

    def spelt_as(self, classes: Sequence[str]) -> Self:
        """Spell each name as the one of `classes` that it means."""
        places = zip(self.names, spelling.places(self.names, classes), strict=True)
        return self._renamed({name: classes[place] for name, place in places if place >= 0})

    def _renamed(self, usual: dict[str, str]) -> Self:
        names = tuple(dict.fromkeys(usual.get(name, name) for name in self.names))
        if names == self.names:
            return self
        objects = self.objects.copy()
        objects["label"] = np.array([names.index(usual.get(name, name)) for name in self.names])[objects["label"]]
        return replace(self, names=names, objects=objects)


class _Picture(Objects):
    """One picture of a table. It costs nothing until it is looked into."""

    _table: ObjectTable
    _number: int

    def __init__(self, table: ObjectTable, number: int) -> None:
        vars(self).update(_table=table, _number=number)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle one picture's objects. Without the rest of the table."""
        return Objects, (self.boxes, self.frame, self.outlines, self.points, self.areas, self.skeleton)

    @property
    def _objects(self) -> NDArray[np.void]:
        return self._table.objects[self._table.edges[self._number] : self._table.edges[self._number + 1]]

    @cached_property
    def boxes(self) -> tuple[Box, ...]:
        fields, names = self._objects, self._table.names
        columns = (fields[name].tolist() for name in ("label", "corners", "difficult", "crowd"))
        return tuple(
            Box._make((names[label], *corners, *flags)) for label, corners, *flags in zip(*columns, strict=True)
        )

    @property
    def frame(self) -> Size | None:
        width, height = self._table.frames[self._number].tolist()
        return (width, height) if width else None

    @property
    def outlines(self) -> tuple[bytes, ...]:
        return self._details(self._table.outlines)

    @property
    def points(self) -> tuple[bytes, ...]:
        return self._details(self._table.points)

    @property
    def areas(self) -> tuple[float, ...]:
        stated = self._table.stated_areas
        return tuple(stated[self._objects["detail"]].tolist()) if stated.size else ()

    @property
    def skeleton(self) -> Skeleton | None:
        return self._table.skeleton

    def _details(self, packed: Packed) -> tuple[bytes, ...]:
        return tuple(packed[place] for place in self._objects["detail"].tolist()) if packed.content else ()

    def corners(self) -> Floats:
        return self._objects["corners"].copy()


class TableBuilder:
    """Takes one picture at a time, so that a dataset is never held as Python objects."""

    def __init__(self) -> None:
        self._names: dict[str, int] = {}
        self._labels, self._corners, self._flags = array("i"), array("d"), array("b")
        self._edges, self._frames = array("q", [0]), array("q")
        self._outlines, self._points, self._areas = Packed(), Packed(), array("d")
        self._skeleton: Skeleton | None = None

    def add(self, objects: Objects) -> int:
        """Add a picture, and return its number."""
        if objects.areas:
            self._pad_areas()
            self._areas.extend(objects.areas)
        self._skeleton = self._skeleton or objects.skeleton
        for box in objects.boxes:
            self._labels.append(self._names.setdefault(box.label, len(self._names)))
            self._corners.extend(box[1:5])
            self._flags.extend(box[5:])
        for packed, values in ((self._outlines, objects.outlines), (self._points, objects.points)):
            packed.extend(values) if values else packed.pad(len(objects.boxes))
        self._edges.append(len(self._labels))
        self._frames.extend(objects.frame or (0, 0))
        return len(self._edges) - 2

    def _pad_areas(self) -> None:
        self._areas.extend([math.nan] * (len(self._labels) - len(self._areas)))

    def table(self) -> ObjectTable:
        if self._areas:
            self._pad_areas()
        objects = np.zeros(len(self._labels), OBJECT)
        objects["label"], objects["detail"] = self._labels, np.arange(len(objects))
        objects["corners"] = np.reshape(self._corners, (-1, 4))
        objects["difficult"], objects["crowd"] = np.reshape(self._flags, (-1, 2)).T
        outlines, points = (packed if packed.content else Packed() for packed in (self._outlines, self._points))
        edges, frames, areas = np.array(self._edges), np.reshape(self._frames, (-1, 2)), np.array(self._areas)
        return ObjectTable(tuple(self._names), objects, edges, frames, outlines, points, areas, self._skeleton)


def _unpack_points(rows: Sequence[bytes], skeleton: Skeleton | None) -> NDArray[np.float32]:
    """Unpack one object's points. An object without points has them all unlabelled."""
    points = len(skeleton.names) if skeleton else 0
    unlabelled = np.zeros((points, 3), np.float32).tobytes()
    content = bytearray().join(row or unlabelled for row in rows)
    return np.frombuffer(content, np.float32).reshape(len(rows), points, 3)


def with_table(samples: Samples[Any], table: ObjectTable, labels: Iterable[str] = ()) -> Samples[Objects]:
    """Return the same files, the i-th with the i-th picture of `table` as its target."""
    annotations = Annotations.of(table, labels)
    return replace(samples, annotations=annotations, kinds=np.arange(len(samples), dtype=np.int32))


def classes_in(*sides: Sequence[Sample[Objects]]) -> tuple[str, ...]:
    """List the names that have a box, in order, so that a layout's ids and unused categories do not matter."""
    classes: list[str] = []
    for names in (list(ObjectTable.of(samples).census()) for samples in sides):
        places = zip(names, spelling.places(names, classes), strict=True)
        classes += [name for name, place in places if place < 0 or len(name) == 1]
    return tuple(sorted(set(classes)))


@dataclass(frozen=True)
class PictureFrames:
    """For each picture: its size, the pixels in a unit, and the EXIF turn that its annotation lacks, or 0.

    A picture is `mismatched` where its size is not the one that its annotation states.
    """

    sizes: NDArray[np.int64]
    scales: NDArray[np.int64]
    turns: NDArray[np.uint8]
    mismatched: Flags

    @classmethod
    def of(cls, table: ObjectTable, samples: Samples[Any]) -> Self:
        frames, sizes, turns = table.frames, samples.sizes, samples.facts["orientation"]
        in_shares = (frames == SHARES).all(axis=1)
        differs = frames.any(axis=1) & ~in_shares & (frames != sizes).any(axis=1) & (table.counts > 0)
        # Most tools draw on the picture as it is shown. One that ignored the EXIF tag gives itself away by the size.
        unturned = differs & (frames == sizes[:, ::-1]).all(axis=1) & np.isin(turns, SIDEWAYS)
        return cls(sizes, np.where(in_shares[:, None], sizes, 1), turns * unturned, differs & ~unturned)

    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.sizes, self.scales, self.turns

    def points(self, written: Floats, pictures: NDArray[np.integer]) -> Floats:
        """Convert an array of objects, points, and x and y, where each object is in one of `pictures`."""
        points = written * self.scales[pictures, None]
        if (rows := np.flatnonzero(self.turns[pictures])).size:
            swapped, owners = points[rows, :, ::-1], pictures[rows]
            points[rows] = np.where(self._mirrored(owners)[:, None], self.sizes[owners, None] - swapped, swapped)
        return points

    def boxes(self, written: Floats, pictures: NDArray[np.integer]) -> Floats:
        corners = self.points(written.reshape(-1, 2, 2), pictures)
        rows = np.flatnonzero(self.turns[pictures])
        corners[rows] = np.where(self._mirrored(pictures[rows])[:, None], corners[rows, ::-1], corners[rows])
        return corners.reshape(-1, 4)

    def outline(self, written: bytes, picture: int) -> tuple[bytes, tuple[float, ...]] | None:
        """Convert an outline.

        With the box around it, or None where nothing is drawn. Raises `ValueError` for a bad one.
        """
        (width, height), turn = self.sizes[picture].tolist(), self.turns[picture]
        size = (height, width) if turn else (width, height)
        if polygons := outlines.polygons(written, size):
            moved = [self.points(polygon[None], np.array([picture]))[0].round(4) for polygon in polygons]
            corners = np.concatenate(moved)
            extent = (*corners.min(axis=0), *corners.max(axis=0))
            return outlines.of_polygons([polygon.ravel().tolist() for polygon in moved]), extent
        if (region := outlines.region(written, size)) is None:
            return None
        if not turn:
            outlines.cropped(region)  # It checks the runs.
            return outlines.of_region(region), outlines.box(region)
        inside = outlines.pixels(region).T[
            :: -1 if turn in MIRRORED_DOWN else 1, :: -1 if turn in MIRRORED_ACROSS else 1
        ]
        return outlines.of_pixels(inside), outlines.extent(inside)

    def _mirrored(self, pictures: NDArray[np.integer]) -> Flags:
        return np.stack([np.isin(self.turns[pictures], turns) for turns in (MIRRORED_ACROSS, MIRRORED_DOWN)], axis=1)
