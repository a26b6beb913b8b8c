"""What a job adds so that it can use the foundation backbone by default, and train on cached features."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from treadle.data.augment.colour import as_floats
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Target
from treadle.data.sources.store import Rows
from treadle.data.splits import Splits
from treadle.engine.batch_loader import Batch
from treadle.engine.objective import Objective
from treadle.engine.samplers import RandomSampler
from treadle.jobkit import whole
from treadle.jobkit.foundation import Budget, Suitability
from treadle.jobkit.job import Job, Plan, R, S
from treadle.jobkit.spec import Spec
from treadle.jobkit.views import ViewBatches, Views

P = TypeVar("P", bound=Plan[Any, Any])


class FoundationJob(Job[R, S, Target]):
    foundation_network = ""
    """The network that the job builds on the foundation backbone, if that is not its default one."""

    @abstractmethod
    def suitability(self, recipe: R, splits: Splits[Target], budget: Budget) -> Suitability:
        """Judge the foundation backbone for this data. Of the recipe, only what says how to read the data counts."""

    def can_cache_features(self, recipe: R) -> bool:
        """Whether `plan` honours `cache_features` with this backbone and network."""
        return True


class PooledJob(FoundationJob[R, S, Target]):
    """One whose head, on pooled features, can be fitted in closed form."""

    def plain_views(self, spec: S, samples: Samples[Target], context: DataContext) -> tuple[Views, Samples[Target]]:
        """The samples as evaluation sees them, whatever their labels, and those that decode."""
        store, kept = whole.scoring_store(spec, samples, context, drafts=True)
        return Views(store, len(kept), as_floats, groups=kept.groups), kept

    @abstractmethod
    def views(self, recipe: R, spec: S, samples: Samples[Target], context: DataContext) -> Views:
        """`plain_views`, with their mirror images and their targets."""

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
    """For a head that needs nothing of a picture but its cached features."""
    draw = ViewBatches(views, order or RandomSampler(views.samples, recipe.batch_size, recipe.seed), recipe.seed)
    return kind(recipe, spec, draw, objective, views.samples, augment=views.on_device, views=views, **more)
