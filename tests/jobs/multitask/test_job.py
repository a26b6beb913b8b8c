from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn import metrics
from sklearn.metrics import precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

import treadle
from tests.support import train
from treadle.jobs.multitask.evaluation import head_scores
from treadle.jobs.multitask.objective import HeadLosses
from treadle.jobs.multitask.spec import Head, MultitaskSpec

HEADS = (
    Head(name="a", kind="class", labels=("x", "y", "z")),
    Head(name="b", kind="number", mean=50, std=4, weight=2),
    Head(name="c", kind="tags", labels=("p", "q")),
)


def example(seed, rows=30):
    rng = np.random.default_rng(seed)
    targets = np.hstack(
        [np.eye(3)[rng.integers(3, size=rows)], rng.normal(size=(rows, 1)), rng.random((rows, 2)) < 0.5]
    )
    known = rng.random((rows, 4)) < 0.8
    return rng.normal(size=(rows, 6)).round(1), np.where(known[:, [0, 0, 0, 1, 2, 3]], targets, np.nan), known.T


@given(seed=st.integers(0, 1000))
def test_metrics_equal_scikit_learns_over_the_filled_cells(seed):
    outputs, targets, (a, b, p, q) = example(seed)
    precisions = [
        metrics.average_precision_score(targets[rows, tag], outputs[rows, tag]) for tag, rows in ((4, p), (5, q))
    ]
    scores = head_scores(HEADS, outputs, targets)
    assert [scores["a/top1"], scores["b/mae"], scores["c/map"]] == pytest.approx(
        [
            metrics.accuracy_score(targets[a, :3].argmax(1), outputs[a, :3].argmax(1)),
            metrics.mean_absolute_error(targets[b, 3], outputs[b, 3]),
            np.mean(precisions),
        ]
    )


@given(seed=st.integers(0, 1000), parts=st.integers(1, 30))
def test_the_loss_leaves_out_empty_cells_however_the_batch_is_split(seed, parts):
    outputs, targets, (a, b, _, _) = map(torch.tensor, example(seed))
    preprocessing = {"size": (1, 1), "mean": (0,), "std": (1,)}
    objective = HeadLosses(
        MultitaskSpec(backbone="", network="", classes=(), preprocessing=preprocessing, heads=HEADS), 0
    )
    batch = {"images": outputs, "targets": targets.nan_to_num(), "known": ~targets.isnan()}
    pieces = [{name: tensor.tensor_split(parts)[part] for name, tensor in batch.items()} for part in range(parts)]
    tags = batch["known"][:, 4:]
    expected = (
        F.cross_entropy(outputs[a, :3], targets[a, :3].argmax(1))
        + 2 * F.smooth_l1_loss(outputs[b, 3], targets[b, 3], beta=0.1)
        + F.binary_cross_entropy_with_logits(outputs[:, 4:][tags], targets[:, 4:][tags])
    )
    torch.testing.assert_close(
        sum(objective(lambda x: x, piece, objective.counts(batch))["loss"] for piece in pieces), expected
    )


@pytest.fixture
def squares(tmp_path):
    """Wide pictures of a square, whose place and size any crop or flip would falsify."""
    rng, lines = np.random.default_rng(0), ["file,x,side,colours,patient"]
    for index in range(200):
        pixels, x, side, colours = (
            np.zeros((32, 64, 3), np.uint8),
            rng.integers(48),
            rng.integers(6, 16),
            rng.integers(3),
        )
        pixels[8 : 8 + side, x : x + side] = [(255, 0, 0), (0, 255, 0), (255, 255, 0)][colours]
        pixels[0, 0] = index
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
        lines.append(f"{index}.png,{x * 10 + 0.5},{side},{('red', 'green', 'red|green')[colours]},p{index % 10}")
    (tmp_path / "table.csv").write_text("\n".join(lines))
    return {line.split(",")[0]: line.split(",")[1:] for line in lines[1:]}


def test_positions_are_learnt_and_predicted_in_their_own_units(squares):
    run = train("table.csv", "multitask", group_by="patient", batch_size=16, epochs=25, lr=0.004, eval_every=5)
    held_out = [row[:-4] for row in Path("run/split.csv").read_text().splitlines() if row.endswith(",val")]
    assert (len(held_out), len({squares[name][3] for name in held_out})) == (40, 2)
    assert run.metrics["x/mae"] < 45
    assert run.metrics["colours/map"] > 0.95

    model = treadle.load(run)
    predictions = model.predict(held_out)
    errors = [abs(p.targets["x"] - float(squares[p.path.name][0])) for p in predictions]
    assert np.mean(errors) == pytest.approx(run.metrics["x/mae"], rel=1e-4)
    assert [model.predict(held_out[0], threshold=t)[0].targets["colours"] for t in (0, 1)] == [["green", "red"], []]

    scores, tags = model.evaluate("table.csv"), MultiLabelBinarizer(classes=["green", "red"]).fit([])
    assert scores.metrics == run.metrics
    assert 0.5 not in scores.thresholds.values()
    truth = tags.transform([squares[name][2].split("|") for name in held_out])
    for threshold in (None, 0.999):
        given = tags.transform([p.targets["colours"] for p in model.predict(held_out, threshold=threshold)])
        metrics = model.evaluate("table.csv", threshold=threshold).metrics
        expected = np.nan_to_num(
            precision_recall_fscore_support(truth, given, average="macro", zero_division=np.nan)[:3]
        )
        assert [metrics[f"colours/{name}"] for name in ("precision", "recall", "f1")] == pytest.approx(expected)


@pytest.mark.parametrize(("column", "metric"), [("side", "side/mae"), ("colours", "colours/map")])
def test_a_lone_column_is_regression_or_tagging(squares, column, metric):
    metrics = train("table.csv", "multitask", targets=column, steps=1, best_by=metric).metrics
    assert metrics.keys() >= {"score", "score_low", "score_high", metric, "samples"}
    assert {name.split("/")[0] for name in metrics if "/" in name} == {column}


def test_training_names_its_heads_and_an_audit_does_not_claim_to_learn_them(squares, said):
    train("table.csv", "multitask", targets="side", steps=1)
    assert "Learning side: number" in said.text
    said.clear()
    assert treadle.audit("multitask", "table.csv", targets="side", backbone="test_resnet", pretrained=False).samples
    assert "Learning" not in said.text
