"""The labels as a dataset that `train` and other tools open: tables of classes, or COCO files with their pictures."""

import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import numpy as np

from treadle import files, own_files
from treadle.data.sources import images
from treadle.data.sources.images import Decoder
from treadle.data.structures import tracing
from treadle.errors import UserError
from treadle.inference.outputs.folder import Ledger
from treadle.inference.outputs.labels import fit_to_copy
from treadle.inference.outputs.spreadsheet import Table, relative_location
from treadle.labelling.folder import TEST, TRAIN, VAL, Folder
from treadle.labelling.labels import Label, Shape

Sides = Mapping[str, dict[str, Label]]
"""The labels of each side, by the names of their pictures."""


class DatasetWriter(ABC):
    """Writes the whole dataset anew. It replaces no file that someone else has changed."""

    def __init__(self, folder: Folder, out: Path, overwrite: bool) -> None:
        self._folder, self._out = folder, out
        self._ledger = Ledger(out, overwrite, own_files.LABELS)
        self._written: dict[str, object] = {}

    def require_unchanged(self) -> None:
        for path in map(self.path_of, (TRAIN, VAL, TEST)):
            try:
                self._ledger.require_own(path)
            except UserError:
                raise UserError(
                    f"{path} was changed outside the labelling page. To go on from it, give {self._out} as FOLDER and "
                    "another --out. To write the page's labels over it, add --overwrite."
                ) from None

    def write(self, sides: Sides, classes: list[str]) -> None:
        sides = self.fit_for_training(sides)
        with self._writing():
            for side in (TRAIN, VAL, TEST):
                if self._written.get(side) == (content := (sides.get(side), classes)):
                    continue
                if labels := sides.get(side):
                    self.write_side(side, labels, classes)
                else:
                    self._ledger.require_own(self.path_of(side))
                    self.path_of(side).unlink(missing_ok=True)
                self._written[side] = content
            self.tidy(sides)

    @abstractmethod
    def path_of(self, side: str) -> Path: ...

    @abstractmethod
    def fit_for_training(self, sides: Sides) -> Sides:
        """Move to the training side what could not be scored yet."""

    @abstractmethod
    def write_side(self, side: str, labels: dict[str, Label], classes: list[str]) -> None: ...

    def tidy(self, sides: Sides) -> None:
        """Remove the files that the dataset no longer has."""
        return

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with files.writing(self._out), files.admitting(self._ledger.note):
            yield


class TableWriter(DatasetWriter):
    def __init__(self, folder: Folder, out: Path, overwrite: bool) -> None:
        super().__init__(folder, out, overwrite)
        self._locations: dict[str, str] = {}

    def path_of(self, side: str) -> Path:
        return self._out / f"{side}.csv"

    def fit_for_training(self, sides: Sides) -> Sides:
        train, val = sides.get(TRAIN, {}), sides.get(VAL, {})
        known = {label.label for label in train.values()}
        strays = {name: label for name, label in val.items() if label.label not in known}
        return {**sides, TRAIN: train | strays, VAL: {name: val[name] for name in val if name not in strays}}

    def write_side(self, side: str, labels: dict[str, Label], classes: list[str]) -> None:
        for name in labels.keys() - self._locations.keys():
            self._locations[name] = relative_location(self._folder.paths[self._folder.rows[name]], self._out)
        with Table.writing(self.path_of(side), ("path", "label")) as table:
            for name in sorted(labels):
                table.add((self._locations[name], labels[name].label))


class CocoWriter(DatasetWriter):
    """Copies each labelled picture too, since tools take any other picture beside the file for background."""

    def __init__(self, folder: Folder, out: Path, overwrite: bool, decoder: Decoder) -> None:
        super().__init__(folder, out, overwrite)
        self._decoder = decoder
        flat = {name: PurePosixPath(name.replace("../", "").replace("/", "-")).stem for name in folder.names}
        uses = Counter(map(str.casefold, flat.values()))
        self._stems = {
            name: stem if uses[stem.casefold()] == 1 else f"{stem}-{zlib.crc32(name.encode()):08x}"
            for name, stem in flat.items()
        }
        written = (path for path in own_files.written_in(out) if path.parent.parent == out / "images")
        self._copies = {(path.parent.name, path.stem): path for path in written if path.exists()}

    def path_of(self, side: str) -> Path:
        return self._out / "annotations" / f"instances_{side}.json"

    def fit_for_training(self, sides: Sides) -> Sides:
        train, val = sides.get(TRAIN, {}), sides.get(VAL, {})
        both_have_objects = all(any(label.shapes for label in side.values()) for side in (train, val))
        return sides if both_have_objects else {**sides, TRAIN: train | val, VAL: {}}

    def write_side(self, side: str, labels: dict[str, Label], classes: list[str]) -> None:
        categories = {name: number for number, name in enumerate(classes, 1)}
        pictures, annotations, ids = [], list[dict[str, Any]](), count(1)
        for number, name in enumerate(sorted(labels), 1):
            (width, height), shapes = labels[name].size, labels[name].shapes
            pictures.append({"id": number, "file_name": self._copy(side, name).name, "width": width, "height": height})
            annotations += (
                {"id": next(ids), "image_id": number, "category_id": categories[shape.label], **_geometry(shape)}
                for shape in shapes
            )
        listed = [{"id": number, "name": name} for name, number in categories.items()]
        content = {"info": {}, "licenses": [], "categories": listed, "images": pictures, "annotations": annotations}
        files.write(self.path_of(side), msgspec.json.encode(content))

    def tidy(self, sides: Sides) -> None:
        wanted = {(side, self._stems[name]) for side, labels in sides.items() for name in labels}
        for key in self._copies.keys() - wanted:
            self._copies.pop(key).unlink(missing_ok=True)

    def _copy(self, side: str, name: str) -> Path:
        """Put a picture in the dataset. Tools differ on EXIF turns, so a turned one is written upright."""
        key, source = (side, self._stems[name]), self._folder.paths[self._folder.rows[name]]
        if key not in self._copies:
            stem = self._out / "images" / side / self._stems[name]
            if content := fit_to_copy(source):
                files.write(path := Path(f"{stem}{source.suffix.lower()}"), content)
            else:
                images.save(path := Path(f"{stem}.jpg"), self._decoder(source), quality=95, subsampling=0)
            self._copies[key] = path
        return self._copies[key]


def _geometry(shape: Shape) -> dict[str, Any]:
    left, top, right, bottom = shape.box
    areas = [tracing.area(np.reshape(polygon, (-1, 2))) for polygon in shape.polygons]
    return {
        "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
        "area": round(sum(areas) or (right - left) * (bottom - top), 2),
        "iscrowd": int(shape.crowd),
        "segmentation": shape.polygons,
    }
