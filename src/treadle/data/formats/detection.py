"""The layouts that have objects."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from treadle.data.context import DataContext
from treadle.data.formats import coco, dota, object_masks, object_tables, voc, yolo
from treadle.data.formats.objects import Wanted
from treadle.data.formats.tools import exports
from treadle.data.reading import recognition
from treadle.data.reading.choice import Layout, MisfitError
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset
from treadle.data.structures import outlines
from treadle.data.structures.boxes import Objects, ObjectTable

WITH_BOXES: list[Layout[Objects]] = [
    Layout("coco", coco.read),
    Layout("voc", voc.read),
    Layout("dota", dota.read),
    Layout("yolo", yolo.read),
    *(Layout(name, partial(exports.objects, tool=tool)) for name, tool in exports.TOOLS.items()),
    Layout("table", object_tables.boxes),
]
WITH_OUTLINES: list[Layout[Objects]] = [
    Layout("coco", partial(coco.read, wanted="outlines")),
    Layout("yolo", partial(yolo.read, polygons_only=True)),
    *(Layout(name, partial(exports.objects, tool=tool, as_masks=True)) for name, tool in exports.TOOLS.items()),
    Layout("table", object_tables.runs),
]
WITH_INSTANCES: list[Layout[Objects]] = [
    Layout("coco", partial(coco.read, wanted="outlines")),
    Layout("yolo", yolo.read),
    *(Layout(name, partial(exports.objects, tool=tool, wanted="outlines")) for name, tool in exports.TOOLS.items()),
    Layout("table", object_tables.runs),
    # Outlines in a file of annotations say more than pictures that were drawn from them.
    Layout("masks", object_masks.read, last_resort=True),
]
WITH_RECTANGLES: list[Layout[Objects]] = [
    Layout("coco", partial(coco.read, wanted="outlines")),
    *WITH_BOXES[1:-1],
    *WITH_INSTANCES[-2:],
]
WITH_KEYPOINTS: list[Layout[Objects]] = [
    Layout("coco", partial(coco.read, wanted="keypoints")),
    Layout("yolo", partial(yolo.read, wanted="keypoints")),
    Layout("label-studio", partial(exports.poses, tool=exports.TOOLS["label-studio"])),
]
NO_OUTLINES = (
    "Found no objects with outlines in {}. Give a COCO dataset with segmentations, a YOLO dataset with polygons, a "
    "labelme, CVAT or Label Studio export, or a PNG for each image with an id for each object."
)
NO_RECTANGLES = (
    "Found no turned boxes or outlines in {}. Give a DOTA, YOLO-OBB or roLabelImg dataset, a labelme, CVAT or Label "
    "Studio export, or a COCO dataset with segmentations."
)
NO_KEYPOINTS = (
    "Found no objects with keypoints in {}. Give a COCO dataset with keypoints, a YOLO dataset whose data.yaml has "
    "`kpt_shape`, or a Label Studio export."
)
REMEDIES = {
    "outlines": "Export them with polygons or masks, or train detect on their boxes.",
    "keypoints": "Export them with keypoints, which YOLO states with `kpt_shape`, or train detect on their boxes.",
}
NOTHING_FOUND = (
    "Found no images with boxes in {}. Give a Pascal VOC, COCO or YOLO dataset, a labelme, CVAT or Label Studio "
    "export, or a table with a row for each box."
)


def read(source: Path, context: DataContext, split_names: Collection[str]) -> Dataset[Objects]:
    return recognition.read(source, context, split_names, WITH_BOXES, NOTHING_FOUND, ["boxes"])


def read_outlines(source: Path, context: DataContext, split_names: Collection[str]) -> Dataset[Objects]:
    layouts = [_only_with("outlines", layout) for layout in WITH_INSTANCES]
    return recognition.read(source, context, split_names, layouts, NO_OUTLINES, ["outlines"])


def read_rectangles(source: Path, context: DataContext, split_names: Collection[str]) -> Dataset[Objects]:
    layouts = [_only_with("outlines", layout) for layout in WITH_RECTANGLES]
    return recognition.read(source, context, split_names, layouts, NO_RECTANGLES, ["rectangles"])


def read_keypoints(source: Path, context: DataContext, split_names: Collection[str]) -> Dataset[Objects]:
    layouts = [_only_with("keypoints", layout) for layout in WITH_KEYPOINTS]
    return recognition.read(source, context, split_names, layouts, NO_KEYPOINTS, ["keypoints"])


def _only_with(wanted: Wanted, layout: Layout[Objects]) -> Layout[Objects]:
    """Restrict a layout to data that has the wanted detail.

    Where the layout has bare boxes it gives way to any other, and says why if there is none.
    """

    def has_any(table: ObjectTable) -> bool:
        if wanted == "keypoints":
            return table.skeleton is not None and any(table.each(table.points))
        return any(map(outlines.is_drawn, table.each(table.outlines)))

    def read(tree: Tree) -> Dataset[Objects] | None:
        dataset = layout.read(tree)
        if (
            dataset
            and dataset.splits
            and not tree.ledger.oddities
            and not any(has_any(ObjectTable.of(samples)) for samples in dataset.splits.values())
        ):
            raise MisfitError(f"The {dataset.layout} annotations in {tree.source} have no {wanted}. {REMEDIES[wanted]}")
        return dataset

    return layout._replace(read=read)
