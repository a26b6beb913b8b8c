import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

import treadle
from tests.jobs.detect import datasets
from tests.jobs.detect.test_metrics import pycocotools_map, xywh
from tests.support import history, same, train, weights
from treadle.cli.main import main
from treadle.errors import UserError

DATA = Path("data")


def largest_overlap(predictions):
    """Within a class. Boxes at the edge are left out: they were cut after suppression, and may overlap more since."""
    largest = 0
    for own in predictions:
        boxes, size = torch.tensor(own.boxes), torch.tensor(Image.open(own.path).size * 2)
        is_inside = ((boxes > 0) & (boxes < size)).all(1)
        counted = is_inside.outer(is_inside) & torch.from_numpy(np.equal.outer(own.labels, own.labels))
        largest = max(largest, (box_iou(boxes, boxes) * counted).triu(1).max())
    return largest


def test_rescoring_the_predictions_gives_the_reported_map(capsys):
    datasets.coco(DATA, made := datasets.scenes(24, 9))
    run = train(DATA, "detect", size=64, steps=120, eval_every=40)
    capsys.readouterr()
    assert main(["predict", "run", "data/val2017", "--json", "--threshold", "0.001", "--out", "out"]) == 0
    results = [
        {
            "image_id": int(Path(line["path"]).stem),
            "category_id": datasets.CATEGORY_IDS[label],
            "bbox": xywh(*box),
            "score": score,
        }
        for line in map(json.loads, capsys.readouterr().out.splitlines())
        for box, label, score in zip(line["boxes"], line["labels"], line["scores"], strict=True)
    ]
    expected = pycocotools_map(datasets.coco_content(made[24:]), results)
    assert [run.metrics["map"], run.metrics["map50"]] == pytest.approx(expected, abs=1e-9)
    assert run.metrics["map50"] > 0.8
    assert Image.open("out/24.boxes.jpg").size == made[24][2].size

    # Predictions are cut at the model's own thresholds, which are those at which eval counts.
    model = treadle.load(run)
    scores, usual, everything = model.evaluate(DATA), *(model.predict("data/val2017", threshold=t) for t in (None, 0))
    assert scores.metrics == run.metrics
    assert 0.3 not in scores.thresholds.values()
    for cut, whole in zip(usual, everything, strict=True):
        assert cut.scores == [
            s for s, name in zip(whole.scores, whole.labels, strict=True) if s >= scores.thresholds[name]
        ]
    assert model.evaluate(DATA, threshold=0.001).metrics["precision"] < run.metrics["precision"]

    # The options of how to look, in `predict` and `eval` alike.
    red = model.predict("data/val2017", threshold=0, classes="red")
    assert [own.scores for own in red] == [
        [s for s, name in zip(own.scores, own.labels, strict=True) if name == "red"] for own in everything
    ]
    assert model.evaluate(DATA, classes=["red"]).per_class == {"red": scores.per_class["red"]}
    with pytest.raises(UserError, match="--classes rde: the model has no such class"):
        model.predict("data/val2017", classes="rde")
    assert largest_overlap(model.predict("data/val2017", threshold=0, iou=0.1)) < 0.11 < largest_overlap(everything)
    resized = model.evaluate(DATA, size=80).metrics
    assert resized["map50"] > 0.5
    assert resized["map"] != run.metrics["map"]

    # A large JPEG is decoded at a fraction of its size, and its boxes must still be in its own pixels.
    small = made[24][2]
    small.resize((small.width * 8, small.height * 8), Image.Resampling.NEAREST).save("large.jpg", quality=95)
    ours, large = treadle.load(run).predict(small, "large.jpg", threshold=0.2)
    assert min(max(abs(a * 8 - b) for a, b in zip(box, large.boxes[0], strict=True)) for box in ours.boxes) < 24
    assert min(ours.scores) >= 0.2


def test_layouts_train_the_same_weights():
    for layout in (datasets.voc, datasets.coco_roboflow, datasets.darknet):
        layout(Path(layout.__name__), datasets.scenes())
    voc, *others = (
        weights(train(name, "detect", size=64, steps=2, out=f"{name}-run"))
        for name in ("voc", "coco_roboflow", "darknet")
    )
    assert all(same(voc, other) for other in others)


@pytest.mark.parametrize("network", ["fasterrcnn", "ssd"])
@pytest.mark.slow
def test_torchvisions_detectors_learn_and_reload(network):
    datasets.voc(DATA, datasets.scenes(9, 3))
    run = train(DATA, "detect", network=network, size=64, batch_size=3, steps=40, eval_every=20, mosaic=0)
    losses = [record["train/loss"] for record in history(run)]
    assert min(losses[-3:]) < 0.8 * max(losses[:3])
    assert run.metrics["map50"] > 0.1
    assert treadle.load(run).evaluate(DATA).metrics == run.metrics
