"""Tables as dataset sites and spreadsheets give them."""

import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet

from tests.data.support import DATA, SIZE, boxes, for_training, labels, lines, masks, new_context, pictures, put
from tests.support import train
from treadle import UserError
from treadle.data import scan
from treadle.data.structures import outlines

PETS = {"007": "cat", "012": "dog", "a3": "cat", "b.4": "dog"}


def workbook(name, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(DATA / name)


ROWS = [{"id": name, "label": label} for name, label in PETS.items()]
WRITERS = [
    lambda: put("labels.csv", lines("id,label", *map(",".join, PETS.items()))),
    lambda: put(
        "labels.csv",
        lines(
            "Survey;May",
            "",
            "Nr;Image ID;Label",
            *(f"{n};{k};{v}" for n, (k, v) in enumerate(PETS.items())),
            "Total;4;",
        ),
    ),
    lambda: put("labels.csv", lines(*(f"{name.lstrip('0')},{label}" for name, label in PETS.items()))),
    lambda: put("meta/labels.txt", lines(*(f"{name}.png {label}" for name, label in PETS.items()))),
    lambda: put("metadata.jsonl", lines(*(json.dumps(row | {"text": "A pet."}) for row in ROWS))),
    lambda: parquet.write_table(pa.Table.from_pylist(ROWS), DATA / "labels.parquet"),
    lambda: workbook(
        "labels.xlsx", About=[["Pets"]], Data=[["Pets"], [], ["id", "label"], [7, "cat"], *[*PETS.items()][1:]]
    ),
    lambda: put("labels.csv", lines("id,cat,dog", *(f"{k},{int(v == 'cat')}.0,{v == 'dog'}" for k, v in PETS.items()))),
]


@pytest.mark.parametrize("write", WRITERS)
def test_ids_in_any_kind_of_table_find_the_pictures_beside_it(write):
    pictures(*(f"photos_v2/{name}.png" for name in PETS))
    write()
    assert labels() == {"": {f"photos_v2/{name}.png": label for name, label in PETS.items()}}


def test_a_sheet_for_each_split():
    pictures("a.png", "b.png")
    workbook("all.xlsx", Train=[["image", "label"], ["a.png", 1.0]], Val=[["image", "label"], ["b.png", 2]])
    assert labels() == {"train": {"a.png": "1"}, "val": {"b.png": "2"}}


def test_parquet_files_that_hold_their_pictures():
    features = {"info": {"features": {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}}}
    DATA.mkdir()
    for name, level, label in (("train-0-of-2", 1, 0), ("train-1-of-2", 2, 1), ("validation-0-of-1", 3, 1)):
        Image.new("L", SIZE, level).save(file := io.BytesIO(), "PNG")
        table = pa.table({"image": [{"bytes": file.getvalue(), "path": None}], "label": [label]})
        parquet.write_table(
            table.replace_schema_metadata({"huggingface": json.dumps(features)}), DATA / f"{name}.parquet"
        )
    splits = for_training("classify")
    found = [[(s.label, Image.open(s.path).getpixel((0, 0))) for s in own] for own in (splits.train, splits.val)]
    assert found == [[("cat", 1), ("dog", 2)], [("dog", 3)]]


@pytest.mark.parametrize("table", ["metadata.csv", "train/metadata.csv"])
def test_metadata_outranks_folders_unless_it_has_only_captions(table):
    names = [f"{folder}/{number}.png" for folder in ("farm", "park") for number in range(2)]
    pictures(*(f"train/{name}" for name in names))
    written = [name if "/" in table else f"train/{name}" for name in names]
    put(table, lines("file_name,text", *(f"{name},A pet {name}" for name in written)))
    assert list(labels()["train"].values()) == ["farm", "farm", "park", "park"]
    put(table, lines("file_name,label", *(f"{name},{('cat', 'dog')[n % 2]}" for n, name in enumerate(written))))
    assert list(labels()["train"].values()) == ["cat", "dog", "cat", "dog"]


@pytest.mark.parametrize(
    ("folder", "table", "row"),
    [
        ("val", "val.csv", "{},{}"),
        ("val/images", "val/val_annotations.txt", "{}\t{}\t0\t3\t9\t9"),
        ("val", "truth.csv", "val/{},{}"),
    ],
)
def test_a_labelled_flat_val_beside_class_folders(folder, table, row):
    pictures("train/cat/1.png", "train/dog/1.png", f"{folder}/x.png", f"{folder}/y.png")
    put(table, lines(row.format("x.png", "dog"), row.format("y.png", "cat")))
    assert labels() == {
        "train": {"train/cat/1.png": "cat", "train/dog/1.png": "dog"},
        "val": {f"{folder}/x.png": "dog", f"{folder}/y.png": "cat"},
    }


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (["0", "0.0", "1.0", "1"], ["0", "0", "1", "1"]),
        (["0.0", "1.0"], ["0.0", "1.0"]),
        (["010", "10", "1.10", "1.1"], ["010", "10", "1.10", "1.1"]),
        (["None", "#N/A", "NA", "nan", "#REF!", "Nan"], ["None", "Nan"]),
        (["EU", "NA"], ["EU", "NA"]),
    ],
)
def test_values_stay_what_was_written(written, read):
    pictures(*(f"{number}.png" for number in range(len(written))))
    put("labels.csv", lines("image,label", *(f"{number}.png,{label}" for number, label in enumerate(written))))
    assert list(labels(context=(context := new_context()))[""].values()) == read
    assert len(context.skips.reasons) == len(written) - len(read)


@pytest.mark.parametrize("job", ["classify", "multitask"])
def test_a_picture_with_two_labels_is_skipped_and_most_with_two_are_refused(job):
    pictures("a.png", "b.png", "c.png")
    rows = ["image,label", "a.png,cat", "b.png,dog", "c.png,cat", "a.png,dog", "b.png,Dog"]
    put("labels.csv", lines(*rows))
    assert list(labels(job, context=(context := new_context()))[""]) == ["b.png", "c.png"]
    assert list(context.skips.reasons) == [DATA / "a.png"]
    put("labels.csv", lines(*rows, "c.png,dog"))
    with pytest.raises(UserError, match="Most pictures in data have several"):
        labels(job)


def test_a_copy_in_another_class_is_skipped_with_its_original():
    pictures("cat/1.png", "cat/2.png", "dog/1.png")
    put("dog/2.png", (DATA / "cat/2.png").read_bytes())
    assert list(for_training("classify", context := new_context()).train.names()) == ["cat/1.png", "dog/1.png"]
    assert context.skips.reasons[DATA / "dog/2.png"] == "it is dog, and its copy cat/2.png is cat"


@pytest.mark.parametrize("suffix", [".png", ""])
@pytest.mark.parametrize("last", ["", '5" wide', "fine"])
def test_an_open_quote_is_refused_and_a_note_of_two_lines_is_not(suffix, last):
    pictures("a.png", "b.png", "c.png")
    put("labels.csv", lines("image,label,note", f'a{suffix},cat,"blurry', f"b{suffix},dog,", f"c{suffix},cat,{last}"))
    with pytest.raises(UserError, match="line 2, opens a quote"):
        labels()
    put(
        "labels.csv",
        lines("image,label,note", f'a{suffix},cat,"blurry,', 'dark"', f"b{suffix},dog,", f"c{suffix},cat,"),
    )
    assert len(labels()[""]) == 3


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,width,height,class,xmin,ymin,xmax,ymax", "{0}.png,40,30,{1},{2},6,{3},18"),
        ("Image;Label;X Min;X Max;Y Min;Y Max", "{0};{1};{2},0;{3},0;6;18"),
        ("image_id,label,x,y,width,height", "{0},{1},{2},6,8,12"),
        ("label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name", "{1},{2},6,8,12,{0}.png"),
        ("image,class,x_center,y_center,w,h", "{0}.png,{1},{4},0.4,0.2,0.4"),
        ("image_id,width,height,bbox,category", '{0},40,30,"[{2}, 6.0, 8.0, 12.0]",{1}'),
        ("", "{0}.png,{2},6,{3},18,{1}"),
    ],
)
def test_a_row_for_each_box(header, row):
    pictures("images/a.png", "images/b.png")
    objects = [("a", "cat", 4), ("b", "dog", 4), ("a", "dog", 20)]
    put("boxes.csv", lines(header, *(row.format(name, label, x, x + 8, (x + 4) / 40) for name, label, x in objects)))
    assert boxes()[""] == {
        "images/a.png": [("cat", 4, 6, 12, 18), ("dog", 20, 6, 28, 18)],
        "images/b.png": [("dog", 4, 6, 12, 18)],
    }


def test_hugging_faces_objects_and_a_picture_without_any():
    pictures("train/a.png", "train/b.png")
    rows = {"a.png": {"bbox": [[4, 6, 8, 12]], "categories": [2]}, "b.png": {"bbox": [], "categories": []}}
    put("train/metadata.jsonl", lines(*(json.dumps({"file_name": name, "objects": own}) for name, own in rows.items())))
    assert boxes() == {"train": {"train/a.png": [("2", 4, 6, 12, 18)], "train/b.png": []}}


def runs(inside, order="F"):
    edges = np.flatnonzero(np.diff(np.r_[0, inside.ravel(order), 0])) + 1
    return " ".join(f"{start} {stop - start}" for start, stop in edges.reshape(-1, 2))


@given(seed=st.integers(0, 99), order=st.sampled_from("FC"))
def test_runs_give_back_their_mask(seed, order):
    inside = np.random.default_rng(seed).random((5, 7)) < seed / 99
    assert (outlines.pixels(outlines.region(outlines.of_starts(runs(inside, order), order), (7, 5))) == inside).all()


@pytest.mark.parametrize("order", "FC")
@pytest.mark.parametrize(
    ("header", "joint"), [("ImageId,ClassId,EncodedPixels", ","), ("ImageId_ClassId,EncodedPixels", "_")]
)
def test_a_row_for_each_mask(order, header, joint):
    pictures("train_images/a.png", "train_images/b.png")
    mask = np.zeros(SIZE[::-1], np.uint8)
    mask[3:12, 4:15], mask[14:25, 20:33] = 1, 2
    rows = [f"a.png{joint}{number},{runs(mask == number, order)}" for number in (1, 2)]
    put("train.csv", lines(header, *rows, f"b.png{joint}1,"))
    expected = {"train_images/a.png": mask.tolist(), "train_images/b.png": (0 * mask).tolist()}
    assert masks() == (("background", "1", "2"), expected)
    put("train.csv", lines(header, f"a.png{joint}1,1190 20"))
    with pytest.raises(UserError, match="within the image"):
        masks()


@pytest.mark.parametrize("numbers", [(0, 1, 2, 0, 1, 2), (0, 2, 4, 1, 3, 5)])
@pytest.mark.parametrize(
    ("name", "content"), [("labels.txt", "0 dog\n1 cat"), ("classes.csv", "id,name\n0,dog\n1,cat")]
)
def test_a_list_of_numbered_classes_labels_no_numbered_picture(numbers, name, content):
    pictures(*(f"{('cat', 'dog')[row > 2]}/{number}.png" for row, number in enumerate(numbers)))
    put(name, content)
    assert list(labels()[""].values()) == ["cat"] * 3 + ["dog"] * 3


def test_numbers_in_a_table_for_training_mean_the_training_pictures():
    pictures(*(f"{split}/{number}.png" for split in ("train", "test") for number in (1, 2)))
    put("trainLabels.csv", "id,label\n1,frog\n2,ship\n")
    assert labels() == {"train": {"train/1.png": "frog", "train/2.png": "ship"}}


def test_folders_that_are_parts_of_a_download_are_no_classes_beside_a_table():
    pictures("skin_images_part_1/ISIC_1.png", "skin_images_part_2/ISIC_2.png")
    put("skin.csv", "lesion_id,image_id,dx,age\nL1,ISIC_1,mel,40\nL2,ISIC_2,nv,50\n")
    with pytest.raises(UserError, match="--label-column: lesion_id, dx, age"):
        labels()
    assert list(labels(label_column="dx")[""].values()) == ["mel", "nv"]


def test_an_open_quote_in_a_title_is_refused():
    put("a.png")
    with pytest.raises(UserError, match="line 1, opens a quote"):
        labels("classify", put("labels.csv", '"Pets\nimage,label\na.png,cat\n'))


def test_a_run_that_began_with_such_copies_resumes_with_them(monkeypatch):
    pictures("cat/1.png", "cat/2.png", "dog/1.png")
    put("dog/2.png", (DATA / "cat/2.png").read_bytes())
    with monkeypatch.context() as released:
        released.setattr(scan, "without_copies_in_other_classes", lambda samples, *_: samples)
        train(DATA, steps=1, val_fraction=0)
    assert train(DATA, steps=2, val_fraction=0).steps == 2
    assert len(for_training("classify", out="run", overwrite=True).train) == 2
