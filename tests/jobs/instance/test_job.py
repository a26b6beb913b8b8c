import json
from pathlib import Path

import numpy as np
import pytest
from faster_coco_eval.core import mask as run_lengths
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_masks

import treadle
from tests.jobkit.objects import shapes
from tests.jobkit.objects.oracle import pycocotools_map
from tests.support import train
from treadle.data.structures import outlines


@pytest.mark.slow
def test_masks_are_learnt_and_scored_as_pycocotools_scores_them():
    content = shapes.write(Path("data"), pictures=12)
    first, second, crowd, *_ = content["annotations"]
    first["segmentation"] += [[0, 60, 3, 60, 3, 63]]
    second["segmentation"] = outlines.place_pixels(np.ones((28, 14), bool), second["bbox"][:2], (96, 64))
    crowd["iscrowd"] = 1
    Path("data/annotations.json").write_text(json.dumps(content))
    model = treadle.load(
        train("data", "instance", size="64x64", steps=80, eval_every=0, val_fraction=0, max_detections=9)
    )

    metrics, predictions = model.evaluate("data").metrics, model.predict("data", threshold=0.001)
    lines = [json.loads(json.dumps(own.plain())) for own in predictions]
    assert [metrics["mask_map"], metrics["mask_map50"]] == pytest.approx(pycocotools_map(content, lines, "segm"))
    assert [metrics["map"], metrics["map50"]] == pytest.approx(pycocotools_map(content, lines, "bbox"))
    assert metrics["mask_map"] > 0.4
    assert (predictions[0].masks == coco_masks.decode(lines[0]["masks"]).transpose(2, 0, 1)).all()
    assert model.predict("data/11.png", threshold=1)[0].masks.shape == (0, 64, 96)
    for every, sure in zip(predictions, model.predict("data", threshold=0.25), strict=True):
        kept = sum(score >= 0.25 for score in every.scores)
        assert sure.boxes == every.boxes[:kept]
        assert (sure.masks != every.masks[:kept]).sum() <= 1


def test_hundreds_of_objects_in_a_picture_are_all_allowed():
    content = shapes.write(Path("data"), pictures=2, size=(256, 256), side=8)
    model = treadle.load(train("data", "instance", size=256, tile=0, batch_size=2, steps=1, val_fraction=0))
    assert len(model.predict("data/0.png", threshold=0)[0].masks) > len(content["annotations"]) > 200


@given(inside=arrays(bool, st.tuples(*[st.integers(0, 4)] * 2)), margins=st.tuples(*[st.integers(0, 2)] * 4))
def test_placed_pixels_are_encoded_as_the_whole_picture_would_be(inside, margins):
    whole = np.pad(inside, np.reshape(margins, (2, 2)))
    if whole.size:
        expected = coco_masks.encode(np.asfortranarray(whole, np.uint8))["counts"].decode()
        assert outlines.place_pixels(inside, margins[2::-2], whole.shape[::-1])["counts"] == expected


@pytest.mark.parametrize("window", [(2, 3, 15, 12), (-4, -2, 30, 25)])
def test_a_window_of_an_outline_is_that_of_the_whole_picture(window):
    polygons = [[3.5, 2, 17, 4.2, 9, 14.7]]
    whole = run_lengths.decode(run_lengths.segmToRle(polygons, 20, 16)) > 0
    left, top, right, bottom = np.add(window, 10)
    for outline in (outlines.of_polygons(polygons), outlines.of_pixels(whole)):
        # COCO's rasteriser rounds negative corners the other way.
        assert (outlines.within(outline, (20, 16), window) != np.pad(whole, 10)[top:bottom, left:right]).sum() <= 2
