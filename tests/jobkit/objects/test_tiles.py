import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import treadle
from tests.jobkit.objects import shapes
from tests.support import TINY, train
from treadle.data.listing import Samples
from treadle.data.samples import Facts, Sample
from treadle.data.structures import outlines
from treadle.data.structures.boxes import Box, Objects, ObjectTable
from treadle.engine.randomness import RandomSampler
from treadle.errors import UserError
from treadle.jobkit.graphs import on_arrays
from treadle.jobkit.objects.batches import BoxBatches, BoxTable
from treadle.jobkit.objects.chips import Chips, store_chips
from treadle.jobkit.objects.prediction import windows_around
from treadle.jobkit.objects.predictor import ObjectPredictor
from treadle.jobkit.objects.recipe import ObjectEvalOptions, ObjectPredictOptions
from treadle.jobkit.objects.regions import MAP_SIDE, crops
from treadle.jobkit.objects.spec import DetectorSpec
from treadle.jobkit.objects.tiles import spans
from treadle.jobkit.prediction import Compute
from treadle.jobs.detect.recipe import DetectRecipe
from treadle.jobs.instance.predictor import InstanceSpec

SPEC = InstanceSpec(
    backbone="test_resnet",
    network="onestage",
    classes=("a",),
    preprocessing={"size": (64, 48), "mean": (0,) * 3, "std": (1,) * 3},
    strides=(8,),
    max_detections=40,
    tile=64,
)


class Perfect:
    """Finds whatever it sees of each object, which has a level of red to itself."""

    def detect(self, images, overlap, least):
        assert len(images) <= 2
        boxes, scores, masks = torch.zeros(len(images), 40, 4), torch.zeros(len(images), 40), []
        levels = (images[:, 0] * 255).round() * (images[:, 1] == 0)
        for image, own in enumerate(levels):
            inside = own == torch.arange(1, 41)[:, None, None]
            boxes[image] = torch.tensor([outlines.extent(one.numpy()) for one in inside])
            scores[image] = inside.sum((1, 2)) / 4000
            masks.append(crops(inside[:, None].float(), windows_around(boxes[image])[:, None], MAP_SIDE)[:, 0])
        return boxes, torch.zeros_like(scores).long(), scores, torch.stack(masks)


@given(length=st.integers(1, 5000), side=st.integers(32, 700))
def test_spans_cover_their_length_and_overlap_by_a_quarter(length, side):
    starts, ends = np.transpose(spans(length, side))
    assert (starts[0], ends[-1]) == (0, length)
    assert set(ends - starts) == {min(side, length)}
    assert (ends[:-1] - starts[1:] >= side / 4 - 1).all()


@pytest.mark.parametrize("seed", range(8))
def test_each_object_is_found_once_and_whole_however_seams_cut_it(seed, context):
    rng = np.random.default_rng(seed)
    pixels, boxes = np.zeros((rng.integers(30, 200), rng.integers(100, 260), 3), np.uint8), []
    for longest in [150, 70, *[20] * 30]:
        x, y = rng.integers(np.subtract(pixels.shape[1::-1], 5))
        x2, y2 = np.minimum(np.add((x, y), rng.integers(5, longest, 2)), pixels.shape[1::-1])
        if not pixels[y:y2, x:x2].any():
            boxes.append([x, y, x2, y2])
            pixels[y:y2, x:x2, 0] = len(boxes)
    compute = Compute({"": on_arrays(lambda images: Perfect().detect(images, None, 0), context.device)})
    predictor = ObjectPredictor(SPEC, ObjectEvalOptions(eval_batch_size=2), context, uses_thresholds=False)
    found = predictor.tiled(compute, Image.fromarray(pixels))
    # A box is the one around its mask, whose edge may be a pixel off.
    is_near = np.abs(found.corners[:, None] - boxes).max(axis=2) <= 1
    assert (is_near.sum(axis=0) == 1).all()
    assert len(found) == len(boxes)
    assert found.scores.tolist() == sorted(found.scores, reverse=True)
    for level, mask in zip(is_near.argmax(axis=1) + 1, found.masks, strict=True):
        inside = pixels[..., 0] == level
        assert (outlines.pixels(mask) != inside).sum() <= 0.05 * inside.sum()


def test_small_objects_in_large_pictures_are_tiled_and_found(said):
    shapes.write(Path("data"), pictures=5, size=(640, 320), side=16)
    run = train("data", "detect", size=96, steps=60, eval_every=0, val_fraction=0)
    assert "Chose tiles of 96 pixels" in said.text
    least_scale, _ = yaml.safe_load((run.folder / "recipe.yaml").read_text())["scale"]
    assert 16 * least_scale == pytest.approx(11, abs=1)
    model = treadle.load(run)
    assert model.evaluate("data").metrics["voc_map"] > 0.9 > 0.1 > model.evaluate("data", tile=0).metrics["voc_map"]
    with pytest.raises(UserError, match="--tile 8: give at least 32"):
        model.predict("data/0.png", tile=8)


@pytest.mark.parametrize(("tile", "side", "size"), [(96, 28, 96), (96, 12, 192), (96, 8, 256), (320, 28, 256)])
def test_a_named_tile_is_enlarged_only_for_small_objects(tile, side, size, said):
    shapes.write(Path("data"), pictures=2, size=(320, 96), side=side)
    train("data", "detect", size="auto", tile=tile, steps=1, batch_size=2, val_fraction=0)
    assert f"at {size}x{size}" in said.text


def test_objects_that_are_large_enough_are_not_tiled(said):
    shapes.write(Path("data"), size=(640, 320), side=120)
    treadle.check("detect", "data", **TINY | {"size": 96})
    assert "tiles" not in said.text


def first_blobs(pixels):
    """Finds the white and then the red squares, in a list of ten."""
    boxes, labels, scores = (
        np.zeros((len(pixels), 10, 4)),
        np.zeros((len(pixels), 10), int),
        np.zeros((len(pixels), 10)),
    )
    for image, own in enumerate(pixels):
        for row, (down, across) in enumerate(ndimage.find_objects(ndimage.label(own[..., 0] > 200)[0])[:10]):
            boxes[image, row], scores[image, row] = (across.start, down.start, across.stop, down.stop), 0.9
            labels[image, row] = own[down, across, 1].max() < 200
    return boxes, labels, scores


@pytest.mark.parametrize("tile", [0, 200])
def test_no_confident_object_is_lost_to_the_length_of_the_list(tile, context, said):
    spec = DetectorSpec(**SPEC.model_dump() | {"classes": ("white", "red"), "max_detections": 10, "tile": tile})
    spec = spec.model_copy(update={"preprocessing": spec.preprocessing.model_copy(update={"size": (200, 200)})})
    picture, corners = Image.new("RGB", (200, 200)), [(x, y) for y in range(5, 200, 25) for x in range(5, 200, 25)]
    for x, y in corners:
        picture.paste("red" if y > 170 else "white", (x, y, x + 8, y + 8))

    def found(**options):
        predictor = ObjectPredictor(spec, ObjectPredictOptions(eval_batch_size=2, **options), context)
        return next(predictor.predict(Compute({"": first_blobs}), [picture]))

    assert sorted(map(tuple, found().xyxy.tolist())) == sorted((x, y, x + 8, y + 8) for x, y in corners)
    assert found(classes="red").labels == ["red"] * 8
    assert "more objects" not in said.text


def small_or_whole_blobs(pixels):
    """Like a real network, it is unsure of a piece that fills most of its input, and misses what is tiny."""
    boxes, labels, scores = first_blobs(pixels)
    sides = (boxes[..., 2:] - boxes[..., :2]).max(axis=2)
    return boxes, labels, np.where(sides > 60, 0.1, scores) * (sides > 5)


@pytest.mark.parametrize("overview", [False, True])
def test_the_whole_picture_gives_what_is_too_large_for_tiles(overview, context):
    spec = DetectorSpec(**SPEC.model_dump() | {"classes": ("white", "red"), "tile": 100, "overview": overview})
    spec = spec.model_copy(update={"preprocessing": spec.preprocessing.model_copy(update={"size": (100, 100)})})
    picture, large, small = Image.new("RGB", (400, 400)), (100, 100, 300, 300), [(20, 20, 30, 30), (340, 20, 380, 60)]
    for box in (large, *small):
        picture.paste("white", box)
    predictor = ObjectPredictor(spec, ObjectPredictOptions(eval_batch_size=4, threshold=0.05), context)
    (found,) = predictor.predict(Compute({"": small_or_whole_blobs}), [picture])
    confident = sorted(map(tuple, found.xyxy[np.array(found.scores) > 0.5].tolist()))
    assert confident == sorted([*small, large] if overview else small)
    assert len(found.labels) == 3


def tiled_batches(boxes, **options):
    recipe = DetectRecipe.parse({"size": 64, "tile": 64, "scale": "0.9,1.1", "flip": "both", "mosaic": 0} | options)
    table = ObjectTable.of([Sample("", Path(), Objects(tuple(boxes)), facts=Facts(0, 640, 640))])
    chips = Chips.cut(np.array([[640, 640]]), table, recipe)
    tables = (BoxTable(table, chips, ("common", "rare"), crowds) for crowds in (False, True))
    return BoxBatches(recipe, RandomSampler(len(chips), 200, 0), chips, *tables, turns=True)


COMMON = [Box("common", x, y, x + 10, y + 10) for x in range(0, 640, 40) for y in range(0, 640, 40)]


def test_tiles_often_show_a_rare_class():
    rare = [Box("rare", x, y, x + 8, y + 8) for x in range(15, 35, 4) for y in range(300, 316, 4)]
    labels = tiled_batches([*COMMON, *rare])(0, slice(None))["labels"]
    # A quarter are aimed at it. By chance alone, one tile in a hundred would have it.
    assert 0.18 < (labels == 1).any(dim=1).float().mean() < 0.35


def test_training_sees_a_picture_whole_only_for_its_large_objects():
    assert not tiled_batches(COMMON).chips.is_overview.any()
    batches = tiled_batches([*COMMON, Box("rare", 100, 100, 400, 400)])
    (row,) = np.flatnonzero(batches.chips.is_overview)
    assert batches.chips.windows[row].tolist() == [0, 0, 960, 960]
    assert batches.objects[np.array([row])][3].tolist() == [1]


def test_a_model_remembers_that_it_learnt_from_whole_pictures_too():
    content = shapes.write(Path("data"), pictures=2, size=(256, 128), side=12)
    content["annotations"].append({"id": 0, "image_id": 0, "category_id": 1, "bbox": [20, 10, 150, 100]})
    Path("data/annotations.json").write_text(json.dumps(content))
    run = train("data", "detect", size=64, tile=64, steps=2, val_fraction=0)
    assert treadle.load(run)._spec.overview


def test_a_whole_picture_is_stored_where_its_boxes_are(context):
    picture = Image.new("RGB", (640, 320))
    picture.paste("red", (100, 60, 400, 260))
    picture.save("a.png")
    objects = Objects((Box("a", 100, 60, 400, 260),))
    samples = Samples.of([Sample("a.png", Path("a.png"), objects, facts=Facts(1, 640, 320))])
    recipe = DetectRecipe.parse({"size": 64, "tile": 64, "scale": "1,1"})
    store, chips, table = store_chips(samples, recipe, SPEC.preprocessing.decoder(10**7), context)
    rows = np.flatnonzero(chips.is_overview)
    is_red = store.fetch(rows)[0, ..., 0].numpy() > 200
    corners = BoxTable(table, chips, "a", crowds=False)[rows][2].ravel()
    assert (corners + 1) / 2 * 96 == pytest.approx(outlines.extent(is_red), abs=1)
