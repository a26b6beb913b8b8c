"""Fitting a network's head to its backbone's features, before any step."""

from typing import Any

import numpy as np

from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.engine.batch_loader import sliced
from treadle.engine.randomness import generator
from treadle.jobkit.foundation_job import PooledJob
from treadle.jobkit.job import Plan
from treadle.nn.network import Network
from treadle.training.decide.optimiser import usable_precision
from treadle.training.features import ViewFeatures

# A head that fine-tuning will change anyway needs fewer samples than one that stays.
SAMPLES_FOR_A_START, SAMPLES_PER_CLASS, MOST_SAMPLES = 1000, 10, 20_000


def fit_head(
    job: PooledJob[Any, Any, Any],
    plan: Plan[Any, Any],
    network: Network,
    train: Samples[Any],
    context: DataContext,
    final: bool,
) -> float:
    """Returns the head's estimated error. One that is `final` has seen every view of nearly every sample."""
    wanted = (
        MOST_SAMPLES
        if final
        else min(MOST_SAMPLES, max(SAMPLES_FOR_A_START, SAMPLES_PER_CLASS * len(plan.spec.classes)))
    )
    recipe = plan.recipe if final else plan.recipe.replace(flip="none")
    views = job.views(recipe, plan.spec, _some(train, wanted, recipe.seed), context)
    features = ViewFeatures(network, views, usable_precision(recipe, context.device), context)
    features.compute()
    each = features[np.arange(len(views)).reshape(views.samples, -1)].float()
    groups = np.arange(views.samples) if views.groups is None else np.unique_inverse(views.groups).inverse_indices
    targets = sliced({**views.targets, "groups": groups}, slice(None))
    return job.fit_head(recipe, plan.spec, network, each, targets)


def _some(samples: Samples[Any], wanted: int, seed: int) -> Samples[Any]:
    """So many samples, with every stratum in proportion and none left out, and each group whole."""
    if len(samples) <= wanted:
        return samples
    groups, group_of = samples.coded(lambda annotation: annotation.group)
    rank: np.ndarray
    if any(groups):
        rank = generator(seed, "fit").permutation(len(groups))[group_of]
    else:
        stratum_of = samples.coded(lambda annotation: annotation.stratum)[1]
        order, sizes = np.lexsort((samples.digests, stratum_of)), np.bincount(stratum_of)
        rank = np.empty(len(samples))
        rank[order] = (np.arange(len(samples)) - np.repeat(sizes.cumsum() - sizes, sizes)) / np.repeat(sizes, sizes)
    return samples[np.sort(np.argsort(rank, kind="stable")[:wanted])]
