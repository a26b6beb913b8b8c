"""What a job adds so that it can use the foundation backbone by default, pool its features and train on cached ones."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treadle.config.recipe import JOINED
from treadle.data.arrays import Rows
from treadle.data.augment.colour import as_floats
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Target
from treadle.data.splits import Splits
from treadle.engine.batch_loader import Batch
from treadle.engine.objective import Objective
from treadle.engine.randomness import RandomSampler
from treadle.jobkit import foundation, whole
from treadle.jobkit.foundation import Budget, Suitability
from treadle.jobkit.job import Job, Plan, R, S
from treadle.jobkit.pipeline import ViewBatches, Views
from treadle.jobkit.spec import Spec
from treadle.nn import catalog
from treadle.nn.backbone import PeakBackbone
from treadle.nn.layers import blank_head
from treadle.nn.network import Network

P = TypeVar("P", bound=Plan[Any, Any])


class Pooled(Network):
    """From RGB between 0 and 1, of shape (batch, 3, height, width), to `outputs` values such as class logits."""

    class_weights = ("head.",)

    def __init__(self, spec: Spec, outputs: int, pretrained: bool, dropout: float = 0) -> None:
        super().__init__()
        backbone = catalog.pooled_backbone(spec, pretrained, spec.peaks)
        # A subclass may call or replace each of these by itself.
        self.normalise, self.backbone = backbone.normalise, backbone
        self.dropout = nn.Dropout(dropout)
        self.head = blank_head(backbone.width(), outputs)

    def adapted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Adapt another network's weights.

        A head that was trained without the peaks gives the same outputs with no weight on them.
        """
        head = weights.get("head.weight")
        if isinstance(self.backbone, PeakBackbone) and head is not None and 2 * head.shape[-1] == self.head.in_features:
            return weights | {"head.weight": F.pad(head, (0, head.shape[-1]))}
        return weights

    def pooled_heads(self) -> list[nn.Module]:
        return [self.head]

    def forward(self, images: Tensor, features: Tensor | None = None) -> Tensor:
        return self.head(self.dropout(self.backbone(self.normalise(images)) if features is None else features))


class FoundationJob(Job[R, S, Target]):
    def foundation_networks(self, device: torch.device) -> tuple[str, ...]:
        """Name the networks that the job may choose on the foundation backbone, if it has a choice."""
        return ()

    def default_backbone(self, recipe: R) -> str:
        return foundation.BACKBONE if recipe.network == JOINED else super().default_backbone(recipe)

    @abstractmethod
    def suitability(self, recipe: R, splits: Splits[Target], budget: Budget) -> Suitability:
        """Judge the foundation backbone for this data. Of the recipe, only what says how to read the data counts."""

    def can_cache_features(self, recipe: R) -> bool:
        """Return whether `plan` honours `cache_features` with this backbone and network."""
        return True


class PooledJob(FoundationJob[R, S, Target]):
    """One whose head, on pooled features, can be fitted in closed form."""

    def plain_views(self, spec: S, samples: Samples[Target], context: DataContext) -> tuple[Views, Samples[Target]]:
        """Return the samples as evaluation sees them, whatever their labels, and those that decode."""
        store, kept = whole.scoring_store(spec, samples, context, drafts=True)
        return Views(store, len(kept), as_floats, groups=kept.groups), kept

    @abstractmethod
    def views(self, recipe: R, spec: S, samples: Samples[Target], context: DataContext) -> Views:
        """Return `plain_views`, with their mirror images and their targets."""

    @abstractmethod
    def fit_head(self, recipe: R, spec: S, network: Any, features: Tensor, targets: Batch) -> float:
        """Set the head from features of shape (samples, views, width), and estimate its error, from 0 to 1.

        `targets` has those of the views, and a number for each sample's group under `groups`.
        """


def plan_on_views(
    kind: type[P],
    recipe: R,
    spec: Spec,
    views: Views,
    objective: Objective,
    order: Callable[[int], Rows] | None = None,
    **more: Any,
) -> P:
    """Make a plan on cached features alone. For a head that needs nothing of a picture but its cached features."""
    draw = ViewBatches(views, order or RandomSampler(views.samples, recipe.batch_size, recipe.seed), recipe.seed)
    return kind(recipe, spec, draw, objective, views.samples, augment=views.on_device, views=views, **more)
