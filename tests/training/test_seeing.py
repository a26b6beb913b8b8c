"""A model sees all of a picture, with its true contrast, and in no mirror that would change its class."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image, ImageDraw, ImageOps

import treadle
from tests.scenes import save, texture
from tests.support import COLOURS, TINY, by_the_example, photo, roughly, train
from treadle.data.listing import Samples
from treadle.data.samples import Facts, Sample
from treadle.data.sources import deep_images
from treadle.data.sources.images import Decoder
from treadle.jobkit.foundation import shape_input
from treadle.jobkit.foundation_job import Pooled
from treadle.jobkit.spec import Preprocessing, Spec

ARROW = np.array([(0, 14), (14, 0), (14, 9), (34, 9), (34, 19), (14, 19), (14, 28)])


def marked_at_an_end(rng, colour):
    (picture := photo(rng, (128, 128, 128), (120, 30))).paste(colour, (left := rng.choice([0, 108]), 0, left + 12, 30))
    return picture


def test_a_classifier_sees_the_ends_of_a_wide_picture_in_training_prediction_and_export():
    rng = np.random.default_rng(0)
    for number, (name, colour) in enumerate([*COLOURS.items()] * 16):
        save(marked_at_an_end(rng, colour), f"data/{name}/{number}.png")
    model = treadle.load(train("data", epochs=12, lr=0.005))
    paths = [save(marked_at_an_end(rng, colour), f"new/{name}.png") for name, colour in COLOURS.items()]
    said = model.predict(paths)
    assert [own.label for own in said] == list(COLOURS)
    expected = roughly([{"label": own.label, "score": own.score} for own in said])
    (exported,) = model.export()
    for others in ([own.plain() for own in treadle.load(exported).predict(paths)], by_the_example(exported, *paths)):
        assert [{name: own[name] for name in ("label", "score")} for own in others] == expected


def test_a_video_model_sees_the_ends_of_its_frames():
    rng = np.random.default_rng(0)
    for number, (name, colour) in enumerate([*COLOURS.items()] * 3):
        for frame in range(2):
            save(marked_at_an_end(rng, colour), f"data/{name}/{number}/{frame}.png")
    model = treadle.load(train("data", "video", frames=2, steps=3))
    plain = np.full((2, 30, 120, 3), 128, np.uint8)
    (painted := plain.copy())[:, :, :12] = (255, 0, 0)
    first, second = (model.predict(clip)[0].probabilities for clip in (plain, painted))
    assert first != second
    assert model.predict(painted, crops=3)[0].probabilities == second


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(1920, 1080)] * 9 + [(500, 900)], (294, 168)),
        ([(1080, 1920)], (168, 294)),
        ([(400, 300), (300, 400)], (224, 224)),
        ([(4000, 100)], (448, 112)),
    ],
)
def test_the_input_has_the_pictures_usual_shape(sizes, expected):
    samples = Samples.of(Sample("", Path(), None, facts=Facts(0, *size)) for size in sizes)
    assert shape_input(224, samples, 14, 28) == expected


def test_peaks_follow_the_pooled_features_and_an_earlier_head_carries_over():
    inputs = Preprocessing(size=(32, 48), mean=(0, 0, 0), std=(1, 1, 1))
    plain, peaked = (
        Pooled(Spec(backbone="test_vit", network="", classes=(), preprocessing=inputs, peaks=peaks), 3, False).eval()
        for peaks in (False, True)
    )
    torch.nn.init.normal_(plain.head.weight)
    peaked.load_state_dict(peaked.adapted(plain.state_dict()))
    images = torch.rand(2, 3, 48, 32)
    torch.testing.assert_close(peaked(images), plain(images))
    patches = plain.backbone.forward_features(images)[:, 1:]
    torch.testing.assert_close(peaked.backbone_features(images).chunk(2, 1)[1], patches.max(1).values)


def write_shapes(task, mirrored):
    """Arrows that point both ways. Their class is their direction, or else their colour."""
    rng = np.random.default_rng(0)
    for number in range(40):
        label, mask = number % 2, Image.new("L", (64, 64))
        ImageDraw.Draw(mask).polygon((ARROW + rng.integers(4, 26, 2)).ravel().tolist(), 255)
        mask = ImageOps.mirror(mask) if (label if mirrored else number // 2 % 2) else mask
        (picture := texture(rng, side=64)).paste("black" if mirrored else ("red", "blue")[label], mask=mask)
        save(picture, f"data/{('ost', 'west')[label] if task == 'classify' else 'images'}/{number}.png")
        if task == "segment":
            save(mask.point(lambda value, label=label: bool(value) * (label + 1)), f"data/masks/{number}.png")
        elif task == "detect":
            low, high = np.reshape(mask.getbbox(), (2, 2)) / 64
            Path(f"data/images/{number}.txt").write_text(" ".join(map(str, [label, *(low + high) / 2, *high - low])))


@pytest.mark.parametrize(("mirrored", "flip"), [(True, "none"), (False, "horizontal")])
@pytest.mark.parametrize("task", ["classify", "detect", "segment"])
def test_the_data_decides_on_mirroring(task, mirrored, flip):
    write_shapes(task, mirrored)
    run = train("data", task, steps=1, size=64, eval_every=0)
    assert yaml.safe_load((run.folder / "recipe.yaml").read_text())["flip"] == flip


def write_microscope(values_of):
    rng = np.random.default_rng(0)
    for number in range(12):
        values = values_of(rng.normal(50 + 100 * (number % 2), 10, (32, 32)))
        save(Image.fromarray(values), f"data/{('dim', 'bright')[number % 2]}/{number}.tif")


@pytest.mark.parametrize(
    "values_of",
    [lambda v: (33_000 + v).astype("u2"), lambda v: (v / 1e5).astype("f4"), lambda v: (4 * v - 1000).astype("i4")],
    ids=["narrow", "faint", "negative"],
)
def test_deep_pictures_get_their_range_from_the_training_data_and_the_model_keeps_it(values_of):
    write_microscope(values_of)
    run = train("data", steps=1)
    dim, bright = (
        np.asarray(own.original_picture()) for own in treadle.load(run).predict("data/dim/0.tif", "data/bright/1.tif")
    )
    assert dim.mean() < 80 < 175 < bright.mean()
    assert len(np.unique(dim)) > 50
    shutil.copy(run.model, "alone.safetensors")
    from_array = treadle.load("alone.safetensors").predict(np.asarray(Image.open("data/dim/0.tif")))[0]
    assert (np.asarray(from_array.original_picture()) == dim).all()
    assert json.loads((run.folder / "run.json").read_text())["spec"]["preprocessing"]["levels"]


def test_a_black_frame_hot_pixels_and_holes_leave_the_range_alone():
    rng, facts = np.random.default_rng(0), []
    for number in range(20):
        values = rng.uniform(33_000, 33_200, (64, 64)).astype("f4") * (number > 0)
        values[0, :2] = 65_535, np.nan
        path = save(Image.fromarray(values), f"{number}.tif")
        facts.append(Sample("", path, None, facts=Decoder(10**6).measure(path, path.read_bytes())))
    assert deep_images.levels_of(Samples.of(facts).facts) == pytest.approx((33_000, 33_200), abs=1)


@pytest.mark.parametrize("layout", ["yolo", "voc"])
def test_a_half_labelled_folder_is_refused_until_the_user_says_what_it_is(layout):
    rng = np.random.default_rng(0)
    box = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>20</xmax><ymax>20</ymax></bndbox>"
    suffix, text = {
        "yolo": (".txt", "0 0.5 0.5 0.4 0.4"),
        "voc": (".xml", f"<annotation><object><name>a</name>{box}</object></annotation>"),
    }[layout]
    paths = [save(photo(rng, (99, 99, 99)), f"data/{number}.png") for number in range(20)]
    for path in paths[:10]:
        path.with_suffix(suffix).write_text(text)

    def samples(**options):
        return sum(treadle.check("detect", "data", **TINY, **options).splits.values())

    with pytest.raises(treadle.UserError, match=r"10 of 20 pictures .* --unannotated background.*--unannotated skip"):
        samples()
    assert (samples(unannotated="background"), samples(unannotated="skip")) == (20, 10)
    for path in paths[10:18]:
        path.with_suffix(suffix).write_text(text)
    assert samples() == 20
