"""A caller's own criterion and transform."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import treadle
from tests.support import CrashAt, history, same, train, untimed, weights
from tests.test_contract import CASES, STEPPING, briefly

LIKE_CROSS_ENTROPY = {
    "classify": {"label_smoothing": 0},
    "video": {"label_smoothing": 0},
    "segment": {"loss": "ce", "class_weights": "none"},
}
EXACT = {"precision": "fp32", "steps": 3, "log_every": 1, "eval_every": 0, "accumulate": 2}


def noisy(images):
    assert images.shape[1:2] == (3,)
    assert images.ndim == 4
    assert 0 <= images.min() <= images.max() <= 1
    return (images * random.uniform(0.5, 1) + np.random.rand() * torch.rand_like(images) / 4).clamp(0, 1)


def doubled(outputs, targets):
    return 2 * F.cross_entropy(outputs, targets)


def losses(run):
    return [record["train/loss"] for record in history(run)]


@pytest.mark.parametrize("task", STEPPING)
@pytest.mark.matrix("classify")
def test_a_transform_takes_effect_and_resumes_exactly(task):
    options = {"transform": noisy, "steps": 4, "save_every": 2, "eval_every": 0}
    with pytest.raises(ZeroDivisionError):
        briefly(task, out="broken", extensions=[CrashAt(3)], **options)
    resumed, whole = briefly(task, out="broken", **options), briefly(task, out="whole", **options)
    assert same(weights(resumed), weights(whole))
    assert untimed(history(resumed)) == untimed(history(whole))
    assert not same(weights(whole), weights(briefly(task, out="plain", **options | {"transform": None})))


@pytest.mark.parametrize("task", LIKE_CROSS_ENTROPY)
def test_a_criterion_replaces_the_loss(task):
    built_in = losses(briefly(task, out="built-in", **EXACT, **LIKE_CROSS_ENTROPY[task]))
    assert losses(briefly(task, out="own", **EXACT, criterion=F.cross_entropy)) == pytest.approx(built_in, rel=1e-3)
    assert losses(briefly(task, out="twice", **EXACT, criterion=doubled))[0] == pytest.approx(2 * built_in[0], rel=1e-4)


def test_ignored_pixels_get_the_criterions_own_index():
    usual = losses(briefly("segment", out="usual", **EXACT, criterion=F.cross_entropy))
    assert (
        losses(briefly("segment", out="own", **EXACT, criterion=torch.nn.CrossEntropyLoss(ignore_index=255))) == usual
    )


def test_a_run_with_both_ends_like_any_other(photos):
    def focal(outputs, targets):
        own = outputs.log_softmax(1).gather(1, targets[:, None])
        return (-own * (1 - own.exp()) ** 2).mean()

    run = train(photos, epochs=12, criterion=focal, transform=noisy)
    assert run.metrics["top1"] == 1
    assert (run.folder / "report.html").exists()
    assert treadle.load(run).export()[0].exists()
    with pytest.raises(treadle.UserError, match="another criterion: it was focal and is now not set"):
        train(photos, epochs=13, transform=noisy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": torch.nn.CrossEntropyLoss(reduction="none")}, "the batch's mean"),
        ({"criterion": torch.nn.CrossEntropyLoss}, "an instance"),
        ({"transform": lambda images: images[:, :1]}, "Keep the shape"),
        ({"transform": lambda images: images, "processes": 2}, "not as a lambda"),
    ],
)
def test_a_mistaken_function_is_named(photos, options, message):
    with pytest.raises(treadle.UserError, match=message):
        train(photos, **options)


@pytest.mark.parametrize("task", sorted(CASES.keys() - LIKE_CROSS_ENTROPY.keys()))
def test_other_jobs_refuse_a_criterion(task):
    with pytest.raises(treadle.UserError, match=r"no criterion"):
        briefly(task, criterion=doubled)
