"""How often the 95% interval holds the true score, on small simulated datasets.

python benchmarks/interval_coverage.py
"""

from functools import partial

import numpy as np

from treadle.jobkit.resampling import Bootstrap, mean_ap_bootstrap, mean_of_defined, weighted_mean
from treadle.jobs.face.verification import accuracy_bootstrap

POPULATION = 20_000


def estimate(bootstrap):
    return bootstrap.estimate("m", float(bootstrap.statistic(np.ones((1, bootstrap.units)))[0]))


def mean_of(values, is_share=True):
    return Bootstrap(len(values), partial(weighted_mean, values), is_share)


def detections(rng, pictures, classes=3, thresholds=2):
    """Some pictures are harder than others, so the detections of one are not independent."""
    objects, ease = rng.poisson(1.5, (pictures, classes)), rng.normal(size=pictures)
    picture, label = np.indices(objects.shape).reshape(2, -1).repeat(objects.ravel(), axis=1)
    quality = ease[picture] + rng.normal(size=len(picture))
    false = rng.integers([pictures, classes], size=(4 * pictures, 2)).T
    hits = np.hstack([quality > np.linspace(-1, 0, thresholds)[:, None], np.zeros((thresholds, false.shape[1]), bool)])
    scores = np.r_[quality + 1, rng.normal(size=false.shape[1])]
    return (
        np.r_[picture, false[0]],
        np.r_[label, false[1]],
        scores,
        hits,
        ~hits & (rng.random(hits.shape) < 0.1),
        objects,
    )


def masks(rng, pictures):
    union = rng.exponential(100, (pictures, 4)) * (rng.random((pictures, 4)) < 0.7)
    shared = union * rng.beta(5, 2, (pictures, 1))
    return Bootstrap(pictures, lambda weights: mean_of_defined(weights @ shared / (weights @ union)))


def pairs(rng, identities):
    ease, first = rng.normal(size=identities), rng.integers(identities, size=20 * identities)
    second = (first + np.arange(len(first)) % 2 * rng.integers(1, identities, size=len(first))) % identities
    right = (ease[first] + ease[second]) / 2 + rng.normal(size=len(first)) > -1.5
    return accuracy_bootstrap(right, np.stack([first, second], axis=1))


SIMULATED = {
    "sequences": (lambda rng, units: mean_of(rng.beta(3, 2, units)), 4),
    "errors": (lambda rng, units: mean_of(rng.gamma(4, size=units), is_share=False), 20),
    "masks": (masks, 15),
    "pairs": (pairs, 10),
    "boxes": (lambda rng, units: mean_ap_bootstrap(*detections(rng, units)), 20),
}


def coverage(kind, datasets):
    (draw, units), rng = SIMULATED[kind], np.random.default_rng(0)
    truth = draw(rng, POPULATION).statistic(np.ones((1, POPULATION)))[0]
    low, high = np.transpose([estimate(draw(rng, units)).interval() for _ in range(datasets)])
    return np.mean((low <= truth) & (truth <= high))


if __name__ == "__main__":
    for kind, (_, units) in SIMULATED.items():
        print(f"{kind}, {units} units: {coverage(kind, datasets=1000):.1%}")
