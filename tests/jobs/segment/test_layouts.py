import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools import mask as coco_mask

from tests.support import photo
from treadle import UserError
from treadle.data.sources.images import Decoder
from treadle.data.structures import masks
from treadle.jobs.segment import classes, layouts

IDS = np.array([[0, 0, 1, 1], [0, 2, 2, 1], [0, 2, 2, 255]], np.uint8).repeat(8, 0).repeat(8, 1)
NAMES = ("sky", "traffic light", "car")
RGB = {0: (9, 8, 200), 1: (200, 0, 0), 2: (0, 0, 0), 255: (224, 224, 192)}


def save(name, content=None, **settings):
    path = Path("data", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        image = photo(np.random.default_rng(0), (99, 99, 99), (32, 24)) if content is None else content
        (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **settings)


def coloured(ids):
    return np.array([RGB.get(value, (0, 0, 0)) for value in range(256)], np.uint8)[ids]


def read(context, ignore=255):
    """The class names, and each split's masks as class numbers."""
    dataset = layouts.read(Path("data"), context, [])
    splits = {name: layouts.inspect(samples, context) for name, samples in dataset.splits.items()}
    everything = [sample for samples in splits.values() for sample in samples]
    classes.check_masks(everything, ignore)
    legend = classes.legend_of(everything, classes.WHITE if ignore is None else ignore)
    numbers = classes.numbering(legend, everything)

    def translated(sample):
        path = sample.target.path
        return masks.translate(masks.read(path, path.read_bytes(), sample.facts, Decoder(10**6)), numbers).tolist()

    return legend.names, {name: list(map(translated, samples)) for name, samples in splits.items()}


@pytest.mark.parametrize(
    ("image", "mask", "split"),
    [
        ("images/a.jpg", "masks/a.png", ""),
        ("images/val/a.JPG", "masks/val/A.PNG", "val"),
        ("Train/imgs/a.png", "Train/labels/a_mask.png", "train"),
        ("train/a.jpg", "train/a_mask.png", "train"),
        ("train/a.png", "trainannot/a.png", "train"),
        ("train/a.png", "train_labels/a_L.png", "train"),
        ("images/training/a.jpg", "annotations/training/a.tif", "training"),
    ],
)
def test_paired_folders(context, image, mask, split):
    save(image)
    save(mask, IDS)
    assert read(context) == (("0", "1", "2"), {split: [IDS.tolist()]})


def test_splits_may_reuse_file_names(context):
    for split, ids in (("train", IDS), ("val", IDS[::-1])):
        save(f"images/{split}/0.png")
        save(f"masks/{split}/0.png", ids.copy())
    assert read(context)[1] == {"train": [IDS.tolist()], "val": [IDS[::-1].tolist()]}


def paletted(ids):
    image = Image.fromarray(ids)
    image.putpalette([255 - level for level in range(256) for _ in range(3)])
    return image


@pytest.mark.parametrize("mask", [IDS, IDS.astype(np.uint16), np.dstack([IDS] * 3), paletted(IDS)])
def test_ids_however_they_are_stored(context, mask):
    save("images/a.png")
    save("masks/a.png", mask)
    save("classes.txt", "\ufeffsky\r\n\r\ntraffic light \r\ncar")
    assert read(context) == (NAMES, {"": [IDS.tolist()]})


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("class_dict.csv", "name,r,g,b\nsky,9,8,200\ntraffic light,200, 0, 0\ncar,0,0,0"),
        ("Class_Dict.csv", "Our classes\nName;R;G;B\n;;;\nsky;9;8;200\ntraffic light;200;0;0\ncar;0;0;0"),
        ("class_dict.csv", "b,g,r,name,note\n200.0,8,9,sky,ok\n0,0,200,traffic light,ok\n0,0,0,car,"),
        ("label_colors.txt", "9 8 200\tsky\n200 0 0\t\ttraffic light\n0 0 0 car"),
        ("labelmap.txt", "# label:color_rgb:parts:actions\nsky:9,8,200::\ntraffic light:200,0,0::\ncar:0,0,0::"),
        ("classes.csv", "id,name,colour\n0,sky,#0908c8\n1,traffic light,#C80000\n2,car,#000000"),
    ],
)
def test_colour_tables(context, name, table):
    save("images/a.png")
    save("masks/a.png", coloured(IDS))
    save(name, table)
    assert read(context) == (NAMES, {"": [IDS.tolist()]})


@pytest.mark.parametrize(("name", "form"), [("a.png", "L"), ("a.png", "1"), ("a.png", "RGB"), ("a.jpg", "L")])
def test_black_and_white_is_two_classes(context, name, form):
    save("images/a.png")
    save(f"masks/{name}", Image.fromarray((IDS == 2).astype(np.uint8) * 255).convert(form))
    assert read(context) == (("background", "foreground"), {"": [(IDS == 2).tolist()]})


def test_a_smoothed_mask_is_not_taken_for_many_classes(context):
    save("images/a.png")
    disc = Image.fromarray((np.hypot(*np.ogrid[-48:48, -64:64]) < 35).astype(np.uint8) * 255)
    save("masks/a.png", disc.resize((32, 24), Image.Resampling.HAMMING).rotate(9, Image.Resampling.BILINEAR))
    with pytest.raises(UserError, match=r"masks/a.png is black and white with \d+ greys"):
        read(context)


def test_another_value_can_be_ignored(context):
    save("images/a.png")
    save("masks/a.png", np.minimum(IDS, 3))
    save("classes.txt", "\n".join(NAMES))
    with pytest.raises(UserError, match=r"masks/a.png holds the id 3.*--ignore"):
        read(context)
    assert read(context, ignore=3) == (NAMES, {"": [IDS.tolist()]})


def test_a_mask_of_another_shape_is_named(context):
    save("images/a.png")
    save("masks/a.png", IDS.T.copy())
    with pytest.raises(UserError, match=r"masks/a.png is 24x32.*32x24"):
        read(context)


@pytest.mark.parametrize("drawn_upright", [True, False])
def test_a_mask_follows_its_photos_rotation(context, drawn_upright):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save("images/a.jpg", Image.new("RGB", (24, 32)), exif=exif)
    save("masks/a.png", IDS if drawn_upright else np.rot90(IDS).copy())
    assert read(context)[1] == {"": [IDS.tolist()]}


def test_unpaired_and_damaged_files_are_skipped(context):
    for name in "abc":
        save(f"images/{name}.png")
    save("masks/a.png", IDS)
    save("masks/b.png", "not a picture")
    save("masks/d.png", IDS)
    assert len(read(context)[1][""]) == 1
    assert sorted(map(str, context.skips.reasons)) == ["data/images/c.png", "data/masks/b.png", "data/masks/d.png"]


def test_pascal_voc(context):
    for name in ("2007_000001", "2007_000002", "2007_000003"):
        save(f"JPEGImages/{name}.jpg")
    for name, split in (("2007_000001", "train"), ("2007_000002", "val")):
        save(f"SegmentationClass/{name}.png", paletted(IDS))
        save(f"SegmentationObject/{name}.png", paletted(IDS * 0))
        save(f"ImageSets/Segmentation/{split}.txt", name)
        save(f"ImageSets/Main/{split}.txt", "2007_000003")
    names, splits = read(context)
    assert (names[:3], splits) == (
        ("background", "aeroplane", "bicycle"),
        {k: [IDS.tolist()] for k in ("train", "val")},
    )
    assert not context.skips


def test_cityscapes(context):
    save("leftImg8bit/train/ulm/ulm_000000_000019_leftImg8bit.png")
    stem = "gtFine/train/ulm/ulm_000000_000019_gtFine"
    save(f"{stem}_labelIds.png", np.select([IDS == 0, IDS == 1, IDS == 2], [7, 8, 11], 4).astype(np.uint8))
    save(f"{stem}_color.png", coloured(IDS))
    save(f"{stem}_instanceIds.png", IDS)
    names, splits = read(context)
    assert (names[:3], len(names), splits) == (("road", "sidewalk", "building"), 19, {"train": [IDS.tolist()]})


def test_coco_outlines_equal_pycocotools(context):
    polygon = [[2, 2, 30, 4, 25.5, 22, 3, 20]]
    compressed = coco_mask.encode(np.asfortranarray(IDS == 2))
    outlines = [
        {**compressed, "counts": compressed["counts"].decode()},
        polygon,
        {"counts": [0, 30, 738], "size": [24, 32]},
    ]
    content = {
        "images": [{"id": 4, "file_name": "a.png", "width": 32, "height": 24}],
        "categories": [
            {"id": 0, "name": "unused"},
            {"id": 3, "name": "b"},
            {"id": 9, "name": "a"},
            {"id": 11, "name": "c"},
        ],
        "annotations": [
            {"image_id": 4, "category_id": c, "segmentation": o} for c, o in zip((3, 9, 11), outlines, strict=True)
        ],
    }
    save("a.png")
    save("instances.json", json.dumps(content))
    expected = coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygon, 24, 32)))
    expected[IDS == 2] = 2
    expected[coco_mask.decode(coco_mask.frPyObjects(outlines[2], 24, 32)) == 1] = 3
    assert read(context) == (("background", "a", "b", "c"), {"": [expected.tolist()]})
