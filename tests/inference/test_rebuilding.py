import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import treadle
from tests.support import train
from treadle import UserError
from treadle.inference import rebuilding


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backbone": "vit_gigantic_patch14_224"}, "much larger than they are"),
        ({"classes": [""] * 2_000_000}, "much larger than they are"),
        ({"preprocessing": {"size": [100_000, 9], "mean": [0] * 3, "std": [1] * 3}}, "the most is 8192"),
    ],
)
def test_a_small_file_cannot_name_a_huge_network(photos, change, message, monkeypatch):
    path = train(photos, steps=1, eval_every=0).model
    with safe_open(path, "pt") as file:
        metadata = file.metadata() | {name: json.dumps(value) for name, value in change.items()}
    save_file(load_file(path), "huge.safetensors", metadata)
    made, register = [], nn.Module.register_parameter
    monkeypatch.setattr(nn.Module, "register_parameter", lambda *own: made.append(own[2]) or register(*own))
    with pytest.raises(UserError, match=message):
        treadle.load("huge.safetensors")
    assert sum(own.numel() for own in made if own is not None and not own.is_meta) < 2 * rebuilding.SPARE_VALUES


def test_a_builder_may_make_large_parts_that_it_drops(tmp_path, monkeypatch):
    def build():
        return nn.Sequential(nn.Linear(2, 2), nn.Linear(99, 99))[:1]

    monkeypatch.setattr(rebuilding, "SPARE_VALUES", 10)
    save_file(weights := build().state_dict(), tmp_path / "a.safetensors")
    assert torch.equal(rebuilding.rebuild(tmp_path / "a.safetensors", (8, 8), build)[0].weight, weights["0.weight"])


def test_only_weights_that_the_file_replaces_go_undrawn():
    with rebuilding._undrawn():
        layer, buffer = nn.Conv2d(3, 4, 3), torch.empty(9).normal_()
    assert not any(own.any() for own in layer.parameters())
    assert buffer.all()
