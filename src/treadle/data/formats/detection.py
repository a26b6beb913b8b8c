"""The layouts that have objects."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from treadle.data.context import DataContext
from treadle.data.formats import coco, object_tables, voc, yolo
from treadle.data.formats.tools import exports
from treadle.data.reading import recognition
from treadle.data.reading.choice import Layout
from treadle.data.samples import Dataset
from treadle.data.structures.boxes import Objects

WITH_BOXES: list[Layout[Objects]] = [
    Layout("coco", coco.read),
    Layout("voc", voc.read),
    Layout("yolo", yolo.read),
    *(Layout(name, partial(exports.objects, tool=tool, as_masks=False)) for name, tool in exports.TOOLS.items()),
    Layout("table", object_tables.boxes),
]
WITH_OUTLINES: list[Layout[Objects]] = [
    Layout("coco", partial(coco.read, outlines=True)),
    Layout("yolo", partial(yolo.read, polygons_only=True)),
    *(Layout(name, partial(exports.objects, tool=tool, as_masks=True)) for name, tool in exports.TOOLS.items()),
    Layout("table", object_tables.runs),
]
NOTHING_FOUND = (
    "Found no images with boxes in {}. Give a Pascal VOC, COCO or YOLO dataset, a labelme, CVAT or Label Studio "
    "export, or a table with a row for each box."
)


def read(source: Path, context: DataContext, split_names: Collection[str]) -> Dataset[Objects]:
    return recognition.read(source, context, split_names, WITH_BOXES, NOTHING_FOUND, ["boxes"])
