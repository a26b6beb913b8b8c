from pathlib import Path

import numpy as np
import pytest
import torch

from treadle import UserError
from treadle.data.context import DataContext
from treadle.data.sources.cache import Cache
from treadle.jobs.multitask import heads, layouts, targets

ROWS = 24
COLUMNS = {
    "kind": [("Cat", "Dog")[i % 2] for i in range(ROWS)],
    "Body mass": [f"{1000 + 7.25 * i:.2f}" for i in range(ROWS)],
    "seen": [("sky|sea", "sea", "sand|sky")[i % 3] for i in range(ROWS)],
    "has_hat": [str(i % 2) for i in range(ROWS)],
    "has_tie": [str(i // 2 % 2) for i in range(ROWS)],
}


def table(columns, delimiter=","):
    rows = [["image", *columns], *([f"p/{i:02}.png", *(cells[i] for cells in columns.values())] for i in range(ROWS))]
    return "".join(delimiter.join(row) + "\n" for row in rows)


def read(text, asked=()):
    Path("p").mkdir(exist_ok=True)
    for index in range(ROWS):
        Path(f"p/{index:02}.png").touch()
    Path("a.csv").write_text(text)
    context = DataContext(Cache(None, 0), torch.device("cpu"), 10**7)
    entries = [sample.target for sample in layouts.read(Path("a.csv"), context, [], None).splits[""]]
    chosen = heads.choose(entries, asked, None)
    return chosen, targets.encode(chosen, entries)


def kinds(chosen):
    return {head.name: head.kind for head in chosen}


def test_kinds_are_inferred_and_ids_left_out(said):
    ids = {
        "patientId": list("ab" * 12),
        "n": list(map(str, range(ROWS))),
        "note": [f"x{i}" for i in range(ROWS)],
        "site": ["a"] * ROWS,
    }
    chosen, encoded = read(table(COLUMNS | ids))
    assert kinds(chosen) == {"kind": "class", "Body mass": "number", "seen": "tags", "has": "tags"}
    assert all(f"Leaving out {name}," in said.text for name in ids)
    assert encoded[2, [0, 1, 3, 4, 5, 6, 7]].tolist() == [1, 0, 1, 0, 1, 0, 1]
    assert (encoded[:, 2].mean(), encoded[:, 2].std()) == pytest.approx((0, 1))
    assert "ambiguous" not in said.text


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffSurvey of 2024\n\n" + table(COLUMNS, " ; ").replace("/", "\\").replace("\n", "\n;;;\n"),
        table(COLUMNS | {"Body mass": [cell.replace(".", ",") for cell in COLUMNS["Body mass"]]}, ";"),
        table(COLUMNS | {"Body mass": [f"1.{cell[1:].replace('.', ',')}" for cell in COLUMNS["Body mass"]]}, ";"),
        table(COLUMNS | {"Body mass": [f'"1,{cell[1:]}"' for cell in COLUMNS["Body mass"]]}),
        table(COLUMNS | {"has_hat": [("FALSE", "TRUE")[i % 2] for i in range(ROWS)]}),
        table(COLUMNS).replace("Cat", "CAT", 2).replace("sky|sea", "Sky | sea", 1),
    ],
)
def test_a_table_as_spreadsheets_save_it_reads_like_a_clean_one(saved):
    (chosen, encoded), (clean_heads, clean) = read(saved), read(table(COLUMNS))
    assert chosen == clean_heads
    assert (encoded == clean).all()


def test_an_empty_cell_is_unknown_for_its_head_alone():
    _, encoded = read(table(COLUMNS).replace("Cat,1000.00", ",NA", 1))
    assert np.isnan(encoded).sum(axis=1).tolist() == [3] + [0] * (ROWS - 1)


def test_an_ambiguous_column_is_named_and_targets_decide(said):
    text = table(COLUMNS | {"grade": [str(i % 5) for i in range(ROWS)]})
    assert kinds(read(text)[0])["grade"] == "number"
    assert "--targets grade:class" in said.text
    chosen, _ = read(text, ["grade:class:0.5", "body MASS:2", "wear=has_hat+has_tie"])
    assert [(h.name, h.kind, h.weight) for h in chosen] == [
        ("grade", "class", 0.5),
        ("Body mass", "number", 2),
        ("wear", "tags", 1),
    ]


@pytest.mark.parametrize(
    ("text", "asked", "message"),
    [
        (table(COLUMNS).replace("1007.25", "10O7.25"), [], "line 3: Body mass is '10O7.25', which is no number"),
        (table(COLUMNS, ";").replace("1007.25", "1007,25"), [], "another decimal mark"),
        (table({"mass": [f'"1,{100 + i}"' for i in range(ROWS)]}), [], "may group thousands"),
        (table(COLUMNS), ["knid"], "Did you mean kind"),
        (table(COLUMNS), ["kind+has_hat"], "holds 0 or 1"),
        (table({"id": list("ab" * 12)}), [], "Choose what to learn"),
    ],
)
def test_what_cannot_be_read_names_its_cause(text, asked, message):
    with pytest.raises(UserError, match=message):
        read(text, asked)


@pytest.mark.parametrize(
    ("cells", "expected", "told"),
    [
        (["1.0", "0", "-1.0", ""], [1, 0, np.nan, np.nan], "Taking -1 as unknown in 6 cells"),
        (["1", "-1", "-1", ""], [1, 0, 0, np.nan], "Taking -1 as no"),
    ],
)
def test_flags_are_read_alike_and_minus_one_is_explained(cells, expected, told, said):
    (head,), encoded = read(table({"a": cells * 6, "b": cells[:2] * 12}))
    np.testing.assert_array_equal(encoded[:4], np.c_[expected, expected[:2] * 2])
    assert (head.kind, told in said.text) == ("tags", True)


def test_a_number_is_one_class_however_it_is_written():
    (head,), encoded = read(table({"label": ["0", "0.0", "2", "#REF!"] * 6}))
    assert (head.labels, np.nansum(encoded, axis=0).tolist()) == (("0", "2"), [12, 6])
