from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.support import SIZE, boxes, coco, labels, lines, pictures, put
from tests.jobs.detect.datasets import xml
from treadle import UserError
from treadle.data import text

WESTERN = ["café", "thé", "Möwe", "señal", "maçã", "œuf", "€5", "10°", "µm", "però", "þorn", "Šek", "l’eau"]  # noqa: RUF001


@given(words=st.lists(st.sampled_from(WESTERN), min_size=1), lines_before=st.sampled_from([0, 1, 60_000]))
def test_what_is_not_unicode_is_refused_until_its_encoding_is_given(words, lines_before):
    written = "x,y\n" * lines_before + "\n".join(words)
    with pytest.raises(UserError, match=rf"a.csv, line {lines_before + 1}, is not in the encoding utf-8.*--encoding"):
        text.decode(written.encode("cp1252"), Path("a.csv"), None)
    assert text.decode(written.encode("cp1252"), Path(), "cp1252") == written


def test_utf_16_without_its_mark_is_not_taken_for_utf_8():
    with pytest.raises(UserError, match="--encoding"):
        text.decode("a.png,cat".encode("utf-16-le"), Path(), None)
    assert text.decode("a.png,cat".encode("utf-16-le"), Path(), "utf-16-le") == "a.png,cat"


@given(
    words=st.lists(st.sampled_from([*WESTERN, "猫", "кот", "🐈", "a"]), min_size=1),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    other=st.sampled_from([None, "cp1251"]),
)
def test_unicode_is_recognised_whatever_encoding_is_given(words, encoding, other):
    written = "\n".join(words)
    assert text.decode(written.encode(encoding), Path(), other) == written


@pytest.mark.parametrize(("encoding", "names"), [("cp1251", ["кошка", "собака"]), ("shift_jis", ["猫", "犬"])])
def test_another_encoding_is_refused_and_can_be_given(encoding, names):
    pictures("a.png", "b.png")
    put("labels.csv", lines("image,label", f"a.png,{names[0]}", f"b.png,{names[1]}"), encoding)
    assert list(labels(encoding=encoding)[""].values()) == names
    with pytest.raises(UserError, match="line 2, is not in the encoding utf-8"):
        labels()


@pytest.mark.parametrize(
    ("declaration", "encoding", "name"),
    [("", "utf-8", "café"), ("ISO-8859-1", "latin-1", "café"), ("GBK", "gbk", "猫"), ("UTF-16", "utf-16", "猫")],
)
def test_xml_in_any_encoding(declaration, encoding, name):
    put("a.png")
    start = f'<?xml version="1.0" encoding="{declaration}"?>' if declaration else ""
    put("a.xml", start + xml(SIZE, [(name, 1, 1, 9, 9)]), encoding)
    assert boxes()[""]["a.png"] == [(name, 1, 1, 9, 9)]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "utf-32"])
def test_a_validation_file_in_another_encoding_is_used(encoding):
    for split in ("train", "val"):
        put(f"{split}/{split}.png")
        put(f"{split}.json", coco((f"{split}.png", (0, 1, 1, 9, 9))), encoding if split == "val" else "utf-8")
    assert list(boxes()) == ["train", "val"]


@pytest.mark.parametrize("kept", [0, 5, 60, -9])
def test_a_validation_file_that_is_cut_is_refused(kept):
    for split in ("train", "val"):
        put(f"{split}/{split}.png")
        path = put(f"{split}.json", coco((f"{split}.png", (0, 1, 1, 9, 9))))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match=r"val.json is not a valid COCO file"):
        boxes()
