"""A frozen backbone's features: caching them, training on them, and fitting a head to them before any step."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from treadle.data.arrays import Rows
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.sources.cache import fingerprint
from treadle.data.sources.features import FeatureCache
from treadle.engine import distributed
from treadle.engine.batch_loader import Batch, Draw, slice_batch
from treadle.engine.devices import Precision, autocast
from treadle.engine.evaluation import Evaluation, eval_mode
from treadle.engine.objective import Forward, Objective
from treadle.engine.randomness import generator
from treadle.jobkit.foundation_job import PooledJob
from treadle.jobkit.job import Plan
from treadle.jobkit.pipeline import Views
from treadle.nn.backbone import Backbone
from treadle.nn.network import Network
from treadle.training.decide.optimiser import usable_precision
from treadle.waiting import with_progress

VALUES_PER_PASS = {"cpu": 2**19, "mps": 2**22, "cuda": 2**24}

# A head that fine-tuning will change anyway needs fewer samples than one that stays.
SAMPLES_FOR_A_START, SAMPLES_PER_CLASS, MOST_SAMPLES = 1000, 10, 20_000


class ViewFeatures:
    """The features of views by their numbers: from the cache, or else from the backbone, which gives the same bits."""

    def __init__(self, network: Network, views: Views, precision: Precision, context: DataContext) -> None:
        self._network, self._views, self._precision, self._device = network, views, precision, context.device
        self._cache = FeatureCache(context.cache, _encoder(network.backbones()[0], precision, context.device))
        self._keys = np.zeros(len(views), "S32")
        self._per_pass = max(1, VALUES_PER_PASS[self._device.type] // self._inputs(np.arange(1)).numel())

    def compute(self, doing: str = "Computing features") -> None:
        """Go through all views. Processes share the work, and then read each other's from the cache."""
        passes = np.array_split(np.arange(len(self._views)), range(self._per_pass, len(self._views), self._per_pass))
        try:
            for views in with_progress(passes[distributed.shard(len(passes))], doing):
                self[views]
        finally:
            self._cache.flush()
        self._keys = np.sort(distributed.all_gather(self._keys), axis=0)[-1]  # Those not yet known are empty.
        self._cache.refresh()

    def __getitem__(self, views: Rows) -> Tensor:
        found = {view: self._cache.get(self._keys[view].decode()) for view in views.ravel().tolist()}
        missing = np.array([view for view, features in found.items() if features is None], np.int64)
        for start in range(0, len(missing), self._per_pass):
            chunk = missing[start : start + self._per_pass]
            inputs = self._inputs(chunk)
            self._keys[chunk] = keys = _keys(inputs)
            found |= zip(chunk.tolist(), _through(self._cache, keys, self._encode, inputs), strict=True)
        return torch.stack([found[view] for view in views.ravel().tolist()]).unflatten(0, views.shape)  # type: ignore[misc]

    def _inputs(self, views: Rows) -> Tensor:
        return self._views.inputs(views, self._device)

    def _encode(self, inputs: Tensor) -> Tensor:
        # Always one shape, because kernels round differently at another batch size.
        padded = inputs[torch.arange(self._per_pass) % len(inputs)]
        with eval_mode(self._network), autocast(self._device, self._precision), self._network.backbones()[0].afresh():
            features = self._network.backbone_features(padded)[: len(inputs)]
        return features if self._precision == "fp32" else features.half()


class EvaluationMemo:
    """Gives a frozen backbone's output for inputs that it has seen, so that evaluations run only the head."""

    def __init__(self, backbone: Backbone, context: DataContext) -> None:
        self.cache = FeatureCache(context.cache, _encoder(backbone, "evaluation", context.device))

    def __call__(self, compute: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        return torch.stack(_through(self.cache, _keys(inputs), compute, inputs)).to(inputs.device)

    def __deepcopy__(self, _: object) -> "EvaluationMemo":
        return self


def on_cached_features(
    plan: Plan[Any, Any], network: Network, precision: Precision, context: DataContext
) -> Plan[Any, Any]:
    assert plan.views is not None
    features = ViewFeatures(network, plan.views, precision, context)
    features.compute()
    # No workers: a view that the cache had no room for goes through the backbone again, on the device.
    return replace(plan, draw=_WithFeatures(plan.draw, features), objective=_OnFeatures(plan.objective), workers=0)


def remember_evaluation(network: Network, evaluation: Evaluation[Any], context: DataContext) -> None:
    """Compute the validation data's features too, in the precision and with the code that `predict` has."""
    backbone = network.backbones()[0]
    backbone.memo = memo = EvaluationMemo(backbone, context)
    try:
        with eval_mode(network):
            for unit in with_progress(
                range(evaluation.units)[distributed.shard(evaluation.units)], "Computing validation features"
            ):
                evaluation.score(network, unit)
    finally:
        memo.cache.flush()


@dataclass(frozen=True)
class _WithFeatures:
    draw: Draw
    features: ViewFeatures

    def __call__(self, step: int, part: slice) -> Batch:
        batch = self.draw(step, part)
        return batch | {"features": self.features[batch["views"].numpy()].float()}


class _OnFeatures(Objective):
    def __init__(self, objective: Objective) -> None:
        self._objective, self.capturable = objective, objective.capturable

    def prepare(self, batch: Batch) -> Batch:
        return self._objective.prepare(batch)

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        return self._objective.counts(batch)

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        return self._objective(partial(model, features=batch["features"]), batch, counts)


def _through(cache: FeatureCache, keys: list[str], compute: Callable[[Tensor], Tensor], inputs: Tensor) -> list[Tensor]:
    """Compute each input's features on the host. Those that the cache lacks are computed together, and put in it."""
    found = {row: features for row, key in enumerate(keys) if (features := cache.get(key)) is not None}
    if missing := [row for row in range(len(keys)) if row not in found]:
        for row, features in zip(missing, compute(inputs[missing] if found else inputs).cpu(), strict=True):
            found[row] = features.clone(memory_format=torch.contiguous_format)
            cache.put(keys[row], found[row])
    return [found[row] for row in range(len(keys))]


def _keys(inputs: Tensor) -> list[str]:
    return [_digest(values) for values in inputs.cpu()]


def _digest(tensor: Tensor) -> str:
    digest = hashlib.sha256(str(tensor.shape).encode())
    digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()[:32]


def _encoder(backbone: Backbone, use: str, device: torch.device) -> str:
    """Return all that decides the features, beside the input."""
    tensors = chain(backbone.state_dict().values(), backbone.normalise.buffers())
    return fingerprint(
        [
            type(backbone).__name__,
            backbone.body,
            getattr(backbone, "channels", ()),
            use,
            device.type,
            *(_digest(tensor.cpu()) for tensor in tensors),
        ]
    )


def fit_head(
    job: PooledJob[Any, Any, Any],
    plan: Plan[Any, Any],
    network: Network,
    train: Samples[Any],
    context: DataContext,
    final: bool,
) -> float:
    """Fit the head to the backbone's features.

    Returns the head's estimated error. One that is `final` has seen every view of nearly every sample.
    """
    features, targets = head_inputs(job, plan, network, train, context, final)
    return job.fit_head(plan.recipe, plan.spec, network, features, targets)


def head_inputs(
    job: PooledJob[Any, Any, Any],
    plan: Plan[Any, Any],
    network: Network,
    train: Samples[Any],
    context: DataContext,
    final: bool,
) -> tuple[Tensor, Batch]:
    """Give the features and the targets that a head is fitted to."""
    wanted = (
        MOST_SAMPLES
        if final
        else min(MOST_SAMPLES, max(SAMPLES_FOR_A_START, SAMPLES_PER_CLASS * len(plan.spec.classes)))
    )
    recipe = plan.recipe if final else plan.recipe.replace(flip="none")
    views = job.views(recipe, plan.spec, _some(train, wanted, recipe.seed), context)
    features = ViewFeatures(network, views, usable_precision(recipe, context.device), context)
    features.compute("Computing features for the head")
    each = features[np.arange(len(views)).reshape(views.samples, -1)].float()
    groups = np.arange(views.samples) if views.groups is None else np.unique_inverse(views.groups).inverse_indices
    return each, slice_batch({**views.targets, "groups": groups}, slice(None))


def _some(samples: Samples[Any], wanted: int, seed: int) -> Samples[Any]:
    """Choose so many samples, with every stratum in proportion and none left out, and each group whole."""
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
