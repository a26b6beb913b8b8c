from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.support import SIZE, boxes, coco, labels, lines, new_context, pictures, put
from tests.tasks.detect.datasets import xml
from treadle import UserError
from treadle.data import text

WESTERN = ["café", "thé", "Möwe", "señal", "maçã", "œuf", "€5", "10°", "µm", "però", "þorn", "Šek", "l’eau"]  # noqa: RUF001


@given(words=st.lists(st.sampled_from(WESTERN), min_size=1), before=st.sampled_from(["", "a.png,", "x,y\n" * 60_000]))
def test_windows_1252_reads_as_it_was_written(words, before):
    written = before + "\n".join(words)
    assert text.decoded(written.encode("cp1252"), Path(), None) == (written, True)


@given(
    words=st.lists(st.sampled_from([*WESTERN, "猫", "кот", "🐈", "a"]), min_size=1),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    other=st.sampled_from([None, "cp1251"]),
)
def test_unicode_is_recognised_whatever_encoding_is_given(words, encoding, other):
    written = "\n".join(words)
    assert text.decoded(written.encode(encoding), Path(), other) == (written, False)


@pytest.mark.parametrize(("encoding", "names"), [("cp1251", ["кошка", "собака"]), ("shift_jis", ["猫", "犬"])])
def test_another_encoding_is_announced_and_can_be_given(encoding, names, said):
    pictures("a.png", "b.png")
    put("labels.csv", lines("image,label", f"a.png,{names[0]}", f"b.png,{names[1]}"), encoding)
    assert list(labels(encoding=encoding)[""].values()) == names
    assert not said.text
    labels(context=(context := new_context()))
    assert "read as Windows-1252" in said.text
    assert list(context.skips.notes.values()) == [[Path("data/labels.csv")]]
    with pytest.raises(UserError, match="line 2, is not in the encoding utf-8"):
        labels(encoding="utf-8")


@pytest.mark.parametrize(
    ("declaration", "encoding", "name"),
    [("", "cp1252", "café"), ("utf-8", "cp1252", "café"), ("GBK", "gbk", "猫"), ("UTF-16", "utf-16", "猫")],
)
def test_xml_in_any_encoding(declaration, encoding, name):
    put("a.png")
    start = f'<?xml version="1.0" encoding="{declaration}"?>' if declaration else ""
    put("a.xml", start + xml(SIZE, [(name, 1, 1, 9, 9)]), encoding)
    assert boxes()[""]["a.png"] == [(name, 1, 1, 9, 9)]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-8-sig", "utf-32"])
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
