import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file

import treadle
from tests.engine.test_loop import Trap
from tests.support import history, train, weights
from treadle import UserError
from treadle.inference import with_torch


def metadata(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


def test_a_model_describes_itself(photos):
    described = metadata(train(photos, size="48x32").model)
    assert (described["format_version"], described["job"]) == ("3", "classify")
    assert json.loads(described["classes"]) == ["blue", "green", "red"]
    assert json.loads(described["preprocessing"])["size"] == [48, 32]


@pytest.mark.parametrize(("metric", "sign"), [("top1", 1), ("loss", -1)])
def test_the_best_model_is_that_of_the_best_epoch(photos, metric, sign, said):
    run = train(photos, epochs=6, lr=0.2, best_by=metric)
    best = max(history(run), key=lambda record: (sign * record[f"val/{metric}"], -record["val/loss"], record["epoch"]))
    assert all(run.metrics[name] == best[f"val/{name}"] for name in ("top1", "macro_f1", "samples"))
    assert treadle.load(run).evaluate(photos).metrics == run.metrics
    assert f"epoch {best['epoch']}:" in said.text


def test_the_average_is_what_is_saved_and_scored(photos):
    plain, averaged = train(photos, out="plain"), train(photos, ema=0.9)
    assert not torch.equal(weights(plain)["head.weight"], weights(averaged)["head.weight"])
    assert treadle.load(averaged).evaluate(photos).metrics == averaged.metrics


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": "4"}, "Upgrade"),
        ({"job": "autoencode"}, "job=..."),
        ({"classes": '["a"]'}, "do not fit.*: head.weight and 1 more of another shape. Give"),
        ({"preprocessing": "{}"}, "damaged"),
        ({"backbone": '"hf-hub:someone/model"'}, "not a timm model"),
    ],
)
def test_a_model_that_cannot_be_honoured_is_refused(photos, change, message):
    run = train(photos, steps=1)
    save_file(weights(run), "edited.safetensors", metadata(run.model) | change)
    with pytest.raises(UserError, match=message):
        treadle.load("edited.safetensors")


def test_weights_from_a_run_keep_the_head_of_the_classes_that_remain(photos, said):
    first = weights(train(photos, out="first"), "best")
    frozen = {"weights": "first", "backbone": None, "lr": 0, "steps": 1}
    assert torch.equal(weights(train(photos, **frozen, out="same"))["head.weight"], first["head.weight"])
    for split in ("train", "val"):
        shutil.move(photos / split / "red", photos / split / "crimson")
    other = weights(train(photos, **frozen, out="other"))
    assert torch.equal(other["backbone.conv1.0.weight"], first["backbone.conv1.0.weight"])
    assert torch.equal(other["head.weight"][[0, 2]], first["head.weight"][:2])
    assert not other["head.weight"][1].any()
    assert "The classes that remain keep their weights" in said.text


@pytest.mark.parametrize(("name", "save"), [("timm.safetensors", save_file), ("timm.pth", torch.save)])
def test_weights_from_a_timm_file_need_no_download(photos, name, save, said):
    save(state := timm.create_model("test_resnet").state_dict(), name)
    run = train(photos, weights=name, pretrained=True, lr=0, steps=1)
    assert torch.equal(weights(run)["backbone.conv1.0.weight"], state["conv1.0.weight"])
    assert "backbone.fc." in said.text
    with pytest.raises(UserError, match="another network's weights"):
        train(photos, weights=name, backbone="test_vit", out="wrong")


def test_weights_cannot_run_code(photos):
    torch.save({"trap": Trap()}, "trap.pth")
    with pytest.raises(UserError, match="more than tensors"):
        train(photos, weights="trap.pth")
    with pytest.raises(UserError, match="not a model"):
        treadle.load("trap.pth")
    assert not Path("sprung").exists()


def test_a_failed_download_names_the_remedies(photos):
    with pytest.raises(UserError, match=r"--weights FILE.*--no-pretrained"):
        train(photos, pretrained=True)


def test_a_network_is_placed_only_once(classifier, monkeypatch):
    placed, model = [], treadle.load(classifier.path, device="cpu")
    monkeypatch.setattr(with_torch, "place", lambda network, device: placed.append(network))
    for _ in range(2):
        model.predict(Image.new("RGB", (8, 8)))
    assert placed == [model.network]
