"""Explanations, on pictures in which a planted patch decides the answer."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageDraw
from torch import nn

import treadle
from tests.support import COLOURS, photo, train
from treadle.cli.main import main
from treadle.nn import evidence
from treadle.report import figures

GREY, PATCH, WIDE = (120, 120, 120), 20, (96, 64)


def patched(rng, colours, size=(64, 64)):
    """Noise with a patch of each colour, each in its own corner of the middle square, and the patches' boxes."""
    picture, boxes = photo(rng, GREY, size), []
    for colour, corner in zip(colours, rng.permutation(4), strict=False):
        x, y = np.array(divmod(corner, 2)) * 32 + rng.integers(2, 11, 2) + ((size[0] - 64) // 2, 0)
        boxes.append((x, y, x + PATCH, y + PATCH))
        ImageDraw.Draw(picture).rectangle(boxes[-1], COLOURS[colour])
    return picture, boxes


def write_patches(root):
    """Returns the box of a validation picture that has the wrong label."""
    rng = np.random.default_rng(0)
    for split, number in {"train": 16, "val": 2}.items():
        for name in COLOURS:
            (root / split / name).mkdir(parents=True)
            for index in range(number):
                patched(rng, [name])[0].save(root / split / name / f"{index}.png")
    picture, (box,) = patched(rng, ["red"])
    picture.save(root / "val/blue/wrong.png")
    return box


def points_at(heat, box):
    """By the middle of the peak, which is flat where it meets an edge."""
    y, x = np.median(np.argwhere(heat >= 0.9 * heat.max()), axis=0)
    return box[0] - 4 <= x <= box[2] + 4 and box[1] - 4 <= y <= box[3] + 4


def glow(picture):
    """Of the right half, which is grey but for that."""
    pixels = np.asarray(picture, float)[:, -picture.height :]
    return pixels[..., 0] - pixels[..., 2]


def mistakes(run):
    (gallery,) = (own for own in figures.load(run.folder) if own.title.startswith("Most confident"))
    return {caption[-1]: Image.open(io.BytesIO(base64.b64decode(jpeg))) for jpeg, caption in gallery.tiles}


@pytest.mark.parametrize(("backbone", "lr"), [("test_resnet", 0.002), ("test_vit", 0.0005)])
def test_the_report_and_predict_point_at_the_patch(backbone, lr):
    box = write_patches(Path("data"))
    run = train("data", backbone=backbone, size=64, epochs=12, lr=lr, crop=1, color=0)
    assert points_at(glow(mistakes(run)["val/blue/wrong.png"]), box)

    rng = np.random.default_rng(1)
    pictures, boxes = zip(*(patched(rng, [name], WIDE) for name in [*COLOURS] * 7), strict=True)
    model = treadle.load(run.folder)
    said = model.predict(pictures, explain=True, out="drawn")
    assert said == model.predict(pictures)
    heats = [own.explanations[0].at_size(WIDE) for own in said]
    assert np.mean([points_at(heat, box) for heat, (box,) in zip(heats, boxes, strict=True)]) >= 0.9
    assert {own.explanations[0].window for own in said} == {(0, 0, 1, 1)}
    drawn = Image.open(json.loads(Path("drawn/predictions.jsonl").read_text().splitlines()[0])["picture"])
    assert points_at(np.ptp(np.asarray(drawn.crop((484, 0, 964, 320)).resize(WIDE)), axis=2), boxes[0][0])


def test_each_column_points_at_its_own_patch():
    rng, rows = np.random.default_rng(0), ["path,colour,marks"]
    Path("data").mkdir()
    for index in range(64):
        colour, green = ("red", "blue")[index % 2], index % 4 < 2
        patched(rng, [colour] + ["green"] * green)[0].save(f"data/{index}.png")
        rows.append(f"{index}.png,{colour},{'green|any' if green else 'any'}")
    Path("data/labels.csv").write_text("\n".join(rows))
    model = treadle.load(train("data", "multitask", size=64, epochs=12, lr=0.003, color=0).folder)
    pictures, boxes = zip(*(patched(rng, ["red", "green"]) for _ in range(10)), strict=True)
    hits = []
    for said, (red, green) in zip(model.predict(pictures, explain=True), boxes, strict=True):
        heats = {" ".join(own.answer.split()[:2]): own.at_size((64, 64)) for own in said.explanations}
        hits += [points_at(heats["colour red"], red), points_at(heats["marks green"], green)]
        assert "explanations" not in said.plain()
    assert np.mean(hits) >= 0.9


class Wreck(treadle.Extension):
    """Blanks the weights after the first epoch."""

    def after_epoch(self, loop):
        for own in loop.updates[0].train_step.model.parameters() if loop.epoch == 1 else ():
            own.data.zero_()


def test_the_report_explains_the_best_model_and_not_the_last():
    write_patches(Path("data"))
    run = train("data", size=64, crop=1, extensions=[Wreck()], best_by="loss")
    model, (name, tile) = treadle.load(run.folder), next(iter(mistakes(run).items()))
    heat = model.predict(Path("data", name), explain=True)[0].explanations[0].at_size((64, 64))
    assert np.corrcoef(heat.ravel(), glow(tile).ravel())[0, 1] > 0.95


def test_a_convolutional_network_gets_its_class_activation_map():
    torch.manual_seed(0)
    network, image = timm.create_model("test_resnet", num_classes=2).eval(), torch.rand(3, 128, 160)
    with torch.inference_mode():
        (heat,) = evidence.maps(network, image.clone(), [evidence.for_class(1)])
        weights = network.fc.weight[1] - network.fc.weight[0]
        expected = torch.einsum("c,cyx->yx", weights, network.forward_features(image[None])[0]).relu()
    assert expected.any()
    assert np.allclose(heat, expected / expected.max(), atol=1e-4)
    assert all(own.grad is None for own in network.parameters())


@pytest.mark.parametrize(
    ("name", "arguments", "grid"),
    [
        ("test_convnext", {}, (4, 6)),
        ("test_efficientnet", {}, (4, 6)),
        ("test_vit", {"img_size": (128, 192)}, (8, 12)),
        ("test_vit", {"img_size": (128, 192), "reg_tokens": 4, "global_pool": "map"}, (8, 12)),
        ("swin_tiny_patch4_window7_224", {"img_size": (128, 192), "embed_dim": 24, "depths": (1, 1, 1, 1)}, (4, 6)),
    ],
)
def test_a_map_has_the_cells_of_the_last_stage(name, arguments, grid):
    network = timm.create_model(name, num_classes=2, **arguments)
    heats = evidence.maps(network, torch.rand(3, 128, 192), [evidence.for_class(0), evidence.for_class(1)])
    assert [own.shape for own in heats] == [grid, grid]
    assert max(own.max() for own in heats) == 1


def test_attention_that_is_written_out_gives_the_same_map():
    torch.manual_seed(0)
    network, image = timm.create_model("test_vit", num_classes=2, img_size=64), torch.rand(3, 64, 64)
    fused = evidence.maps(network, image, [evidence.for_class(0), evidence.for_class(1)])
    for block in network.blocks:
        block.attn.fused_attn = False
    assert np.allclose(evidence.maps(network, image, [evidence.for_class(0), evidence.for_class(1)]), fused, atol=1e-4)


def test_holding_parts_fixed_changes_no_output():
    network, image, seen = timm.create_model("test_vit", num_classes=2, img_size=64), torch.rand(3, 64, 64), []
    evidence.maps(network, image, [lambda outputs: seen.append(outputs) or outputs[0]])
    assert torch.allclose(seen[0], network.eval()(image[None])[0], atol=1e-5)


def test_a_network_without_places_shows_nothing():
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 2))
    assert not evidence.maps(network, torch.rand(3, 8, 8), [evidence.for_class(0)])[0].any()


def test_a_failure_to_explain_costs_no_run(monkeypatch, said):
    def fail(*_):
        raise RuntimeError("no gradient")

    write_patches(Path("data"))
    monkeypatch.setattr(evidence, "maps", fail)
    assert mistakes(train("data", steps=1))
    assert "cannot show where the model looked (no gradient)" in said.text


def test_the_command_needs_somewhere_to_draw(photos, capsys):
    command = ["predict", str(train(photos, steps=1).folder), str(photos / "val/red/0.png"), "--explain"]
    assert main(command) == main([*command, "--out", "drawn", "--format", "csv"]) == 2
    assert "Add --out FOLDER" in capsys.readouterr().err
    assert main([*command, "--out", "drawn", "--top-k", "2"]) == 0
    assert Image.open("drawn/0.explained.jpg").size == (3 * 480 + 8, 360)
