"""Input that would hang or crash gets one line, or a named skip."""

import os
from pathlib import Path

import pytest

from tests.data.support import DATA, for_training, lines, new_context, pictures, put
from tests.support import TINY, flags
from treadle.cli.main import main

PETS = [f"{kind}/{number}.png" for kind in ("cat", "dog") for number in range(3)]
BOMB = "a0: &a0 [x, x, x, x]\n" + lines(*(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}x]" for n in range(12)))
YAML = [
    (BOMB, "aliases written out"),
    ("a: &a [*a]", "aliases written out"),
    (f"a: {'[' * 60}{']' * 60}", "levels deep"),
]


def refusal(capsys, *arguments):
    assert main(["check", *arguments]) == 2
    return capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(("content", "cause"), YAML)
def test_yaml(capsys, content, cause):
    put("a.png")
    put("data.yaml", f"names: [a]\n{content}")
    assert cause in refusal(capsys, "detect", "data")
    assert cause in refusal(capsys, "detect", "digits", "--config", "data/data.yaml")


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.json", '{"annotations": [], "x":'),
        ("a.json", '{"shapes":'),
        ("metadata.jsonl", '{"file_name": "a.png", "x":'),
    ],
)
def test_deep_json(capsys, name, start):
    put("a.png")
    put(name, start + "[" * 50_000 + "]" * 50_000 + "}")
    assert "nested too deeply" in refusal(capsys, "detect", "data")


def test_deep_folders_and_a_huge_size(capsys):
    put("a/" * 120 + "1.png")
    assert "100 levels deep" in refusal(capsys, "classify", "data")
    assert "--size 100000: it should be less than or equal to 8192" in refusal(
        capsys, "classify", "data", "--size=100000"
    )


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("name", ["cat/odd.png", "cat/odd", "labels.csv", "cat/odd.mp4"])
@pytest.mark.parametrize("make", [lambda path: os.mkfifo(path), lambda path: path.symlink_to(path.name)])
def test_a_pipe_or_a_link_to_itself_is_skipped_by_name(name, make):
    pictures(*PETS)
    make(DATA / name)
    splits = for_training("classify", context := new_context())
    assert (len(splits.train) + len(splits.val), list(context.skips.reasons)) == (len(PETS), [DATA / name])


def test_names_that_are_not_utf8(capsys):
    pictures(*PETS, os.fsdecode(b"cat/caf\xe9.png"))
    assert main(["train", "classify", "data", *flags(**TINY, steps=1)]) == 0
    put(os.fsdecode(b"caf\xe9/1.png"))
    assert main(["check", "classify", "data", *flags(**TINY)]) == 0
    assert r"folder caf\xe9 in data is not UTF-8" in capsys.readouterr().err


@pytest.mark.parametrize("note", ["Note: " + "word " * 100_000, "Note: " + "a, b, " * 1000, "x" * 300 + ".png,cat"])
def test_a_long_note_is_passed_over(note):
    pictures(*PETS)
    put("train.csv", lines(note[:-8], "image,label", *(f"{name},{name[:3]}" for name in PETS), note))
    splits = for_training("classify")
    assert len(splits.train) + len(splits.val) == len(PETS)


def test_control_characters_do_not_reach_the_terminal(capsys):
    pictures(*PETS, "e\x1b[2J\nvil/1.png", "e\x1b[2J\nvil/2.png", "x\x07.png")
    put("cat/b\x1b]0;d\x9b.png", "damaged")
    assert main(["check", "classify", "data", *flags(**TINY)]) == 0
    assert main(["train", "classify", "data", *flags(**TINY, steps=1, out="run")]) == 0
    assert main(["eval", "run", "data"]) == main(["predict", "run", "data", "--top-k", "3"]) == 0
    assert main(["predict", "run", str(Path("data/cat/b\x1b]0;d\x9b.png"))]) == 2
    printed = "".join(capsys.readouterr())
    assert r"e\x1b[2J\nvil" in printed
    assert not {"\x1b", "\x07", "\x9b"} & set(printed)


def test_data_itself_may_be_a_loop_or_have_such_a_name(capsys):
    Path("loop").symlink_to("loop")
    assert "There is no dataset at loop" in refusal(capsys, "classify", "loop")
    pictures(*PETS)
    data = str(DATA.rename(os.fsdecode(b"caf\xe9")))
    assert main(["train", "classify", data, *flags(**TINY, steps=1)]) == main(["eval", "runs/classify-caf_", data]) == 0
