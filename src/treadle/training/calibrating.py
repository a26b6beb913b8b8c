"""Measuring a trained model for its spec: what its scores are worth, and what its training data is like."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treadle.data.listing import Samples
from treadle.engine.evaluation import eval_mode
from treadle.engine.randomness import generator
from treadle.errors import UserError
from treadle.jobkit.exam import Exam
from treadle.jobkit.graphs import Exported, as_network_input
from treadle.jobkit.job import Plan
from treadle.jobkit.spec import Spec
from treadle.jobkit.trust import familiarity
from treadle.jobkit.trust.familiarity import Traits
from treadle.jobkit.trust.stored import Familiarity
from treadle.nn.network import Network
from treadle.training.features import ViewFeatures
from treadle.training.setup import Setup

MOST_INPUTS, MOST_CACHED, CACHED_AT_ONCE = 400, 2000, 32
# A scene takes long to look at, and more than these flagged hardly any more foreign pictures.
MOST_SCENES = 64


def calibrated(setup: Setup, exam: Exam, network: Network, results: list[Any]) -> Spec:
    """Return the plan's spec with what is measured of this network, whose `results` in the exam are given."""
    with eval_mode(network):
        measured = {
            "calibrations": exam.scoring.calibrations(results),
            "familiarity": _familiarity(setup, exam, network),
        }
    return setup.plan.spec.model_copy(update=measured)


def _familiarity(setup: Setup, exam: Exam, network: Network) -> Familiarity | None:
    plan = setup.plan
    if isinstance(plan, Plan) and plan.recipe.cache_features == "on" and network.pooled_heads():
        train = list(_cached_traits(plan, exam, network))
    else:
        most = MOST_INPUTS if network.pooled_heads() else MOST_SCENES
        try:
            train = _traits(exam.on(draw_samples(setup.train, most)), network, most)
        except UserError:  # Those that were drawn may have no object.
            return None
    val = Traits.joined(_traits(exam, network, MOST_INPUTS))
    groups = min(len(np.unique(exam.samples.groups)), len(val.features))
    return familiarity.fit(Traits.joined(train), val, groups)


def draw_samples(samples: Samples[Any], most: int) -> Samples[Any]:
    """Draw samples at random. A smaller draw is part of a larger one, so that they share cached features."""
    return samples[np.sort(_shuffled(len(samples))[:most])]


def _shuffled(count: int) -> np.ndarray:
    return generator(0, "familiarity").permutation(count)


def _cached_traits(plan: Plan[Any, Any], exam: Exam, network: Network) -> Iterator[Traits]:
    """Describe the training samples by the features that the run has computed already."""
    assert plan.views
    features = ViewFeatures(network, plan.views, plan.recipe.precision, exam.context)
    rows = np.sort(_shuffled(plan.views.samples)[:MOST_CACHED])
    for views in np.split(rows * plan.views.per_sample, range(CACHED_AT_ONCE, len(rows), CACHED_AT_ONCE)):
        yield Traits.of(plan.views.inputs(views, exam.context.device), [features[views]])


def _traits(exam: Exam, network: Network, most: int) -> list[Traits]:
    """Describe the inputs that the exam gives the network, such as whole pictures or tiles, until there are enough."""
    device, batches = exam.context.device, list[Traits]()
    compute = exam.job.compute(network, exam.spec, exam.options, device)

    def record(inputs: Any) -> Sequence[Any]:
        with familiarity.watching(network) as seen:
            outputs = compute(inputs)
        batches.append(Traits.of(as_network_input(inputs, device), seen))
        return outputs

    for unit in _shuffled(exam.scoring.units).tolist():
        exam.scoring.score(Exported(replace(compute, parts={"": record})), unit)
        if sum(len(batch.features) for batch in batches) >= most:
            break
    return batches
