import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_curve
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from treadle.jobkit import linear_probe
from treadle.jobs.face.model import pair_error, whitening


def blobs(samples, apart, seed=0, classes=3):
    rng, labels = np.random.default_rng(seed), np.arange(samples) % classes
    return torch.tensor(rng.normal(apart * np.eye(12)[labels] + 5))[:, None].float(), torch.tensor(labels)


def fit_classes(features, labels, classes, *more, **options):
    return linear_probe.fit(features, torch.nn.functional.one_hot(labels, classes), "class", *more, **options)


@pytest.mark.parametrize("groups", [np.arange(40), np.arange(40) % 9, np.arange(40) // 17])
def test_leaving_a_group_out_equals_fitting_without_it(groups):
    features, targets = torch.randn(2, 40, 12, generator=torch.Generator().manual_seed(0)).double().numpy()
    each = linear_probe._leave_groups_out(torch.tensor(features), torch.tensor(targets), groups)
    for penalty, guesses in zip(linear_probe.PENALTIES, each, strict=True):
        expected = cross_val_predict(Ridge(12 * penalty), features, targets, groups=groups, cv=LeaveOneGroupOut())
        np.testing.assert_allclose(guesses, expected, atol=1e-6)


def test_copies_do_not_vouch_for_an_arbitrary_label():
    features, labels = torch.randn(60, 1, 200, generator=torch.Generator().manual_seed(0)), torch.arange(60) % 2
    bursts = features.repeat(5, 1, 1), labels.repeat(5), 2
    assert fit_classes(*bursts).error == 0
    assert fit_classes(*bursts, groups=np.tile(np.arange(60), 5)).error > 0.35


@pytest.mark.parametrize("apart", [0, 1.5, 6])
def test_the_error_and_the_probabilities_hold_on_new_samples(apart):
    fit, (features, labels) = fit_classes(*blobs(900, apart), 3, 0), blobs(3000, apart, seed=1)
    confidences, guesses = (features[:, 0] @ fit.weight.T + fit.bias).softmax(1).max(1)
    right = float((guesses == labels).float().mean())
    assert 1 - fit.error == pytest.approx(right, abs=0.05)
    assert float(confidences.mean()) == pytest.approx(right, abs=0.05)


def test_balance_finds_a_rare_class_more_often():
    features, labels = blobs(900, 1.5)
    kept = (labels > 0) | (torch.arange(900) < 60)
    fits = [fit_classes(features[kept], labels[kept], 3, 0, balance) for balance in (False, True)]
    plain, balanced = (((features[labels == 0, 0] @ own.weight.T + own.bias).argmax(1) == 0).sum() for own in fits)
    assert balanced > 2 * plain


def test_a_number_is_fitted_in_its_own_unit():
    features = blobs(200, 0)[0]
    fit = linear_probe.fit(features, 3 * features[:, 0, 4:5] - 1, "number")
    assert (float(fit.weight[0, 4]), float(fit.bias), fit.error) == pytest.approx((3, -1, 0), abs=0.02)


@pytest.mark.parametrize("features", [torch.ones(4, 2, 5), torch.eye(4)[:, None]])
def test_features_that_say_nothing_give_a_finite_head(features):
    fit = fit_classes(features, torch.arange(4), 4, 0.1)
    assert fit.weight.isfinite().all()
    assert fit.bias.isfinite().all()


def test_whitening_plays_down_what_varies_within_an_identity():
    features, labels = blobs(240, 4, classes=8)
    features[:, 0, 11] *= 6
    whitened = (features[:, 0] - features.mean((0, 1))) @ whitening(features, labels)
    assert whitened[labels == 0].std(0).max() < 2 * whitened[labels == 0].std(0).min()

    fits = labels % 2 == 0
    rest = (features[~fits, 0] - features[fits].mean((0, 1))) @ whitening(features[fits], labels[fits])
    rest, pairs = torch.nn.functional.normalize(rest), np.triu_indices(120, 1)
    false, true, _ = roc_curve(
        (labels[~fits][:, None] == labels[~fits])[pairs], (rest @ rest.T)[pairs], drop_intermediate=False
    )
    assert pair_error(features, labels) == pytest.approx(np.maximum(false, 1 - true).min(), abs=1e-3)
