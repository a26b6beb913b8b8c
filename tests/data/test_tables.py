from pathlib import Path

import pytest
import torch

from treadle import UserError
from treadle.data.context import DataContext
from treadle.data.sources.cache import Cache
from treadle.jobkit.classification import layouts

CLEAN = "path,label\nimages/a.png,cat\nimages/é b.png,café\n"
EXPECTED = [("images/a.png", "cat"), ("images/é b.png", "café")]


def read(content, column=None):
    Path("images").mkdir(exist_ok=True)
    for name, _ in EXPECTED:
        Path(name).touch()
    Path("labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    dataset = layouts.read(Path("labels.csv"), DataContext(Cache(None, 0), torch.device("cpu"), 10**7), [], column)
    return {split: [(s.name, s.target) for s in samples] for split, samples in dataset.splits.items()}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", " ; "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("images/", ""),
        CLEAN.replace("images/a.png", "Images/A.PNG"),
        CLEAN.replace("path,label", "File Name,LABEL"),
        CLEAN.removeprefix("path,label\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Pets, spring survey\nExported on Monday,\n\n" + CLEAN,
        CLEAN + "path,label\n",
        CLEAN + "Total,2\n",
        'label,path\n"café","images/é b.png"\n"cat","images/a.png"',
        ",path,label\n0,images/a.png,cat\n1,images/é b.png,café\n",
        "path;weight;class\nimages/a.png;1,5;cat\nimages/é b.png;2,5;café\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(saved):
    assert read(saved) == {"": EXPECTED}


def test_a_split_column():
    content = "path,kind,Split\nimages/a.png,cat,Train\nimages/é b.png,café,val\n"
    assert read(content) == {"train": EXPECTED[:1], "val": EXPECTED[1:]}


def test_an_ambiguous_label_column_must_be_chosen():
    content = "path,kind,age\nimages/a.png,cat,3\n"
    with pytest.raises(UserError, match="--label-column: kind, age"):
        read(content)
    assert read(content, "Kind") == {"": EXPECTED[:1]}


def test_a_row_without_a_label_is_skipped_and_named(said):
    assert read(CLEAN.replace("café", "")) == {"": EXPECTED[:1]}
    assert "no label on line 3" in said.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no row with an image"),
        ("id,label\n1,cat\n", "no row with an image"),
        (CLEAN + "images/a.png,cat,tabby\n", "line 4, has more cells"),
        ("path,label\nelsewhere/z.png,cat\n", "None of the images"),
        ("path,label,label\nimages/a.png,cat,dog\n", "two columns"),
    ],
)
def test_a_bad_table_names_the_cause(content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)
