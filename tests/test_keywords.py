"""Python callers read of keywords, and the command's users of flags."""

import ast
import os
import re
from pathlib import Path

import pytest
import torch

import treadle
from tests.support import TINY, flags, train
from treadle import UserError
from treadle.cli.main import main
from treadle.keywords import KEEP_FLAGS, PACKAGE, Call, reworded

OUR_FLAG = r"(^| )--[a-z-]++(?!=)"  # Other programs' flags are written with an equals sign.


@pytest.fixture(autouse=True)
def as_python_callers_have_it(monkeypatch):
    monkeypatch.delenv(KEEP_FLAGS)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("--batch-size 8 is odd.", "batch_size=8 is odd."),
        ("Add --no-pretrained, or --weights FILE.", "Add pretrained=False, or weights=FILE."),
        ("Use --device cpu, or fewer --processes.", "Use device='cpu', or fewer `processes`."),
        ("--patience has no effect (see --eval-every 0).", "`patience` has no effect (see eval_every=0)."),
        ("--size 33x32: give --lr 1e-05 or --clip -1.5.", "size='33x32': give lr=1e-05 or clip=-1.5."),
        ("Give it as --box X,Y,W,H.", "Give it as box=(X, Y, W, H)."),
        ("Did you mean --lr?", "Did you mean `lr`?"),
        ("Pass --targets age:class.", "Pass targets='age:class'."),
        ("--cells --channels", "`cells` `channels`"),
    ],
)
def test_flags_become_keywords(written, read):
    assert reworded(written, Call()) == read


@pytest.mark.parametrize(
    "text",
    [
        "runs/--lr is a--b, --x.png or --out/model -- so",
        "Next   treadle train classify photos --network run/architecture.json --seed 0",
        "Install it with: pip install --upgrade onnx",
    ],
)
def test_paths_and_shell_commands_stay(text):
    assert reworded(text, Call()) == text


def test_no_flag_in_the_source_survives():
    texts = [
        node.value
        for path in PACKAGE.rglob("*.py")
        if path.parent.name != "cli" and path.name != "keywords.py"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and re.search(OUR_FLAG, node.value)
    ]
    assert len(texts) > 100
    assert [text for text in texts if re.search(OUR_FLAG, reworded(text, Call())) and "treadle " not in text] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batchsize": 8}, "There is no option `batchsize`. Did you mean `batch_size`?"),
        ({"no_pretrained": True}, "There is no option `no_pretrained`. Did you mean `pretrained`?"),
        ({"optimizer": "lion"}, "optimizer='lion': it should be"),
        ({"size": (1, 2, 3)}, "size=(1, 2, 3): give one number"),
        ({"config": Path("my recipe")}, "Cannot read config='my recipe': "),
        ({"config": "a --lr 3.yaml"}, "Cannot read config='a --lr 3.yaml': "),
    ],
)
def test_an_error_quotes_the_call(options, message):
    for call in (treadle.train, treadle.check, lambda _, data, **given: treadle.search(data, **given)):
        with pytest.raises(UserError) as raised:
            call("classify", "photos", **options)
        assert message in str(raised.value)


def test_the_callers_paths_and_the_files_in_them_keep_their_names(photos, said):
    with pytest.raises(UserError, match=r"no model at old --epochs 3\. "):
        treadle.load("old --epochs 3")
    model = treadle.load(train(photos, steps=1))
    (photos / "val/red/0.png").rename(photos / "val/red/0 --size 8.png")
    with pytest.raises(UserError, match=r"/0 --size 8\.png has more.* raise `max_pixels`"):
        model.predict(photos / "val/red", max_pixels=9)


def test_a_models_methods_name_keywords(photos):
    model = treadle.load(train(photos, steps=1))
    for call, message in [
        (lambda: model.predict(photos, top_k=0), "top_k=0"),
        (lambda: next(model.stream([photos], {"top_k": 0})), "top_k=0"),
        (lambda: model.evaluate(photos, device="tpu"), "device='tpu'"),
        (lambda: model.compare("a", "b", threshold=2), "threshold=2"),
        (lambda: model.export("."), "out"),
    ]:
        with pytest.raises(UserError, match=message) as raised:
            call()
        assert "--" not in str(raised.value)


def test_what_the_users_own_code_raises_stays(photos):
    class Strict(treadle.Extension):
        def after_step(self, loop):
            raise UserError("Start this script with --force.")

    with pytest.raises(UserError, match="with --force"):
        train(photos, extensions=[Strict()])


def test_the_command_keeps_its_flags_and_python_does_not(photos, capsys):
    options = TINY | {"steps": 1, "patience": 2, "eval_every": 0}
    assert main(["train", "classify", "photos", *flags(**options, out="command")]) == 0
    assert main(["train", "classify", "photos", "--epochs", "0"]) == 2
    assert re.search(r"Warning: --patience has no effect.*Error: --epochs 0", capsys.readouterr().err, re.DOTALL)
    assert KEEP_FLAGS not in os.environ
    train(photos, **options)
    assert "Warning: `patience` has no effect" in capsys.readouterr().err


def test_other_processes_name_keywords_too(photos, capfd):
    with pytest.raises(UserError, match="batch_size=8 cannot be split over processes=2 and accumulate=5"):
        train(photos, processes=2, accumulate=5, warmup=9)
    assert "Warning: warmup=9.0 counts epochs" in capfd.readouterr().err


def test_a_loop_of_ones_own_names_keywords():
    def update(**options):
        pairs = torch.utils.data.TensorDataset(torch.ones(4, 1), torch.ones(4, 1))
        return treadle.Supervised(torch.nn.Linear(1, 1), pairs, torch.nn.MSELoss(), batch_size=2, **options)

    with pytest.raises(UserError, match="device='tpu' is not available"):
        update(device="tpu")
    treadle.Loop([update(device="cpu")], steps=2, out="run").run()
    with pytest.raises(UserError, match="choose another `out`"):
        treadle.Loop([update(device="cpu")], steps=1, out="run").run()
