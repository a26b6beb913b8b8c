import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
from PIL import Image
from safetensors.torch import save_file

import treadle
from tests.support import COLOURS, TINY, photo, same, train, weights
from treadle import UserError
from treadle.data.sources import videos

TSN = {"segments": 2, "steps": 2}


def clips():
    """Each clip's split, label, name and frames. Some are shorter than any sampling."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 3), ("val", 1)):
        for label, colour in enumerate(COLOURS.values()):
            for index in range(count):
                yield split, label, f"{split} clip{index}", [photo(rng, colour) for _ in range(1 + 3 * index)]


def write_frames(folder, frames, pattern="img_{:05}.png", first=1):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, first):
        frame.save(folder / pattern.format(number))


def as_folders(root=Path("folders")):
    for split, label, name, frames in clips():
        write_frames(root / split / str(label) / name, frames, "{}.png", 0)
    return root


def as_videos(root=Path("videos")):
    for split, label, name, frames in clips():
        videos.write(root / split / str(label) / f"{name}.avi", frames, lossless=True)
    return root


def as_lists(root=Path("lists"), line="{}/{} {} {}\n", title=""):
    (root / "annotations").mkdir(parents=True)
    lines = {"train": title, "val": title}
    for split, label, name, frames in clips():
        write_frames(root / "rawframes" / str(label) / name, frames)
        lines[split] += line.format(label, name, len(frames), label)
    for split, text in lines.items():
        (root / f"annotations/toy_{split}_list_rawframes.txt").write_text(text)
    return root


def test_every_layout_trains_the_same_weights():
    typed = as_lists(Path("typed"), "{}\\{};{};{}\r\n\r\n", "\ufeffMy clips\npath;frames;label\n")
    roots = as_folders(), as_videos(), as_lists(), typed
    first, *others = (train(root, "video", **TSN, out=f"{root}-run") for root in roots)
    assert all(same(weights(first), weights(other)) and first.metrics == other.metrics for other in others)


def test_a_lists_faults_are_reported(said):
    listing = as_lists() / "annotations/toy_train_list_rawframes.txt"
    listing.write_text(listing.read_text().replace("clip1 4 0", "clip1 40 0") + "0/gone 5 0\n")
    found = treadle.check("video", "lists", **TINY)
    assert [Path(path).name for path in found.unreadable] == ["gone"]
    assert [[Path(path).name for path in paths] for paths in found.faults.values()] == [["train clip1"]]
    listing.write_text("0/train clip1 4 0 2\n")
    with pytest.raises(UserError, match="line 1, may give several labels or a part"):
        treadle.check("video", "lists", **TINY)


@pytest.mark.parametrize("cache_limit", [0, 10**9])
def test_damaged_clips_are_skipped_counted_and_named(cache_limit, said):
    clean = train(as_folders(), "video", **TSN, out="clean")
    Path("folders/train/0/a.mp4").write_bytes(b"no video")
    frame = shutil.copytree("folders/train/0/train clip2", Path("folders/train/0/b")) / "3.png"
    frame.write_bytes(frame.read_bytes()[:200])
    assert same(weights(train("folders", "video", **TSN, cache_limit=cache_limit, workers=0)), weights(clean))
    assert all(words in said.text for words in ("a.mp4", "its frame 3.png is damaged", "2 files skipped"))


def test_views_are_averaged_and_a_video_counts_once():
    model = treadle.load(train(as_videos(), "video", network="tsn", frames=2, **TSN))
    scores = model.evaluate("videos", split="train", clips=3, crops=3)
    predictions = model.predict("videos/train", clips=3, crops=3, top_k=3)
    truths = [next(g.score for g in p.top if g.label == p.path.parent.name) for p in predictions]
    assert scores.metrics["samples"] == len(predictions) == 9
    assert scores.metrics["loss"] == pytest.approx(-np.log(truths).mean(), abs=1e-6)
    assert scores.metrics["loss"] != model.evaluate("videos", split="train").metrics["loss"]

    frames = next(frames for split, _, name, frames in clips() if name == "train clip2")
    forms = model.predict("videos/train/0/train clip2.avi", np.stack(frames), frames)
    assert [prediction.score for prediction in forms] == [forms[0].score] * 3


@pytest.mark.slow
def test_tsn_cannot_tell_clips_that_differ_only_in_order():
    run = train("digits", "video", network="tsn", segments=4, steps=100, eval_every=9, val_fraction=0.4)
    assert 0.35 < run.metrics["top1"] < 0.65


def write_two_streams():
    """The picture's colour tells the first letter of the class, and the flow's y the second."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 6), ("val", 3)):
        for label, index in ((label, index) for label in ("aa", "ab", "ba", "bb") for index in range(count)):
            folder = Path(split, label, str(index))
            colour = COLOURS["red" if label[0] == "a" else "blue"]
            write_frames("rgb" / folder, [photo(rng, colour, (16, 16)) for _ in range(3)])
            for axis, level in (("x", 128), ("y", 60 if label[1] == "a" else 190)):
                flow = [Image.new("L", (16, 16), level)] * 2
                write_frames("flow" / folder, flow, f"flow_{axis}_{{:05}}.png")


@pytest.mark.slow
def test_fusing_two_half_informed_streams_beats_either():
    write_two_streams()
    options = {"second_stream": "flow", "segments": 1, "steps": 45, "eval_every": 45, "color": 0}
    model = treadle.load(train("rgb", "video", **options))
    Path("flow").rename("moved")
    top1 = {
        f: model.evaluate("rgb", fusion=f, second_stream="moved").metrics["top1"] for f in ("mean", "first", "second")
    }
    assert top1["mean"] == 1 > 0.8 > max(top1["first"], top1["second"])
    assert [own.label for own in model.predict("rgb/val/ba", second_stream="moved")] == ["ba"] * 3
    assert model.predict("rgb/val/ba/0", second_stream="moved/val/ab/1", fusion="max", top_k=4)[0].top[3].label == "aa"
    with pytest.raises(UserError, match="takes two streams"):
        model.predict("rgb/val/ba")

    joint = train("rgb", "video", **options | {"second_stream": "moved", "fusion": "joint", "out": "joint"})
    assert joint.metrics["top1"] == 1
    with pytest.raises(UserError, match="--fusion needs a model of two networks"):
        treadle.load(joint).evaluate("rgb", fusion="first")
    shutil.rmtree("moved/val/ab")
    with pytest.raises(UserError, match=r"has no clip for rgb/val/ab/0"):
        treadle.load(joint).evaluate("rgb")


def test_a_timm_file_starts_both_inflated_networks():
    flat = timm.create_model("test_resnet").state_dict()
    save_file(flat, "flat.safetensors")
    started = weights(train(as_videos(), "video", second_stream="videos", weights="flat.safetensors", lr=0, steps=1))
    for network in ("backbone", "second_backbone"):
        assert started[f"{network}.layer1.0.conv1.weight"].sum(2).allclose(flat["layer1.0.conv1.weight"])


@pytest.mark.parametrize(
    ("options", "precision"),
    [
        ({"segments": 2, "size": 17}, "bf16"),
        ({"segments": 2, "size": 16}, "fp32"),
        ({"frames": 9, "size": 32}, "bf16"),
        ({"frames": 8, "size": 32}, "fp32"),
    ],
)
def test_a_cpu_avoids_bf16_where_its_convolutions_go_wrong(monkeypatch, options, precision):
    monkeypatch.setattr("treadle.training.probing.fastest_precision", lambda device: "bf16")
    small = {"backbone": "test_resnet", "pretrained": False, "steps": 1, "batch_size": 2, "device": "cpu"}
    run = treadle.train("video", as_folders(), **small, **options)
    assert f"precision: {precision}" in (run.folder / "recipe.yaml").read_text()
