from pathlib import Path

import openpyxl
import pytest

import treadle
from treadle import UserError
from treadle.data import exclusions
from treadle.data.samples import Dataset, class_sample

NAMES = ["train/café/a, b.png", "train/café/1.png", "train/dog/1.png", "val/dog/1.png", "test/dog/9.png"]
LISTED = {NAMES[0], NAMES[4]}
LISTS = {
    "audit.csv": '\ufeffpath,problem\r\n"data/train/café/a, b.png",copy\r\ndata/test/dog/9.png,label\r\n'.encode(),
    "excel.csv": "sep=;\nscore;Path \n0,5;data\\train\\café\\a, b.png\n;\n1;./data/test/dog/9.png\n".encode(),
    "unicode.txt": "path\tlabel\ndata/train/café/a, b.png\tx\ndata/test/dog/9.png\ty\n".encode("utf-16"),
    "names.txt": "# Blurred\ntrain/cafe\u0301/a, b.png\n\n  9.png  \n9.png".encode(),
    "copied.txt": '"C:\\My path \\data\\train\\café\\a, b.png"\r\n"C:\\data\\test\\dog\\9.png"'.encode(),
}


@pytest.fixture
def excluded(context):
    def names(listing):
        splits = {}
        for name in NAMES:
            Path("data", name).parent.mkdir(parents=True, exist_ok=True)
            splits.setdefault(name.split("/")[0], []).append(class_sample(name, Path("data", name), "x"))
        dataset = Dataset(Path("data"), splits, "")
        kept = exclusions.read(Path(listing), [dataset], context).applied(dataset)
        return {*NAMES} - {sample.name for own in kept.splits.values() for sample in own}

    return names


@pytest.mark.parametrize("name", LISTS)
def test_a_list_is_read_as_people_save_it(excluded, name):
    Path(name).write_bytes(LISTS[name])
    assert excluded(name) == LISTED


def test_a_workbook_with_absolute_paths(excluded):
    book = openpyxl.Workbook()
    for row in [["To leave out"], ["note", "path"], *(["", str(Path("data", name).absolute())] for name in LISTED)]:
        book.active.append(row)
    book.save("audit.xlsx")
    assert excluded("audit.xlsx") == LISTED


def test_an_emptied_table_excludes_nothing_and_unknown_files_are_named(excluded, said):
    Path("list.csv").write_text("path,problem\n")
    assert excluded("list.csv") == set()
    Path("list.csv").write_text("path\ndata/val/dog/1.png\ndata/val/dog/2.png\n")
    assert excluded("list.csv") == {"val/dog/1.png"}
    assert "1 file that the dataset lacks: data/val/dog/2.png" in said.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.png", "could be data/train/café/1.png, data/train/dog/1.png"),
        ("file,label\nx.png,dog", "names no file of data"),
    ],
)
def test_a_list_that_cannot_be_meant_is_refused(excluded, text, message):
    Path("list.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        excluded("list.txt")


def test_a_list_of_all_that_trains_is_refused(photos):
    Path("list.txt").write_text("\n".join(map(str, photos.glob("train/*/*"))))
    with pytest.raises(UserError, match="leaves nothing to train"):
        treadle.check("classify", photos, exclude="list.txt")
