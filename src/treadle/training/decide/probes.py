"""What deciding cannot tell from the listed samples, and has measured for it."""

from dataclasses import dataclass
from typing import Protocol, Self

from torch import nn

from treadle.config.recipe import BaseRecipe, Recipe
from treadle.engine.devices import Precision
from treadle.jobkit.foundation import Budget
from treadle.nn.backbone import MapBackbone
from treadle.nn.network import Network, count_weights


@dataclass(frozen=True)
class Traits:
    """What the optimiser's settings depend on in a network.

    `kernel_growth` is how many times their usual size the kernels are in a trained backbone that gives maps.
    """

    weights: int
    has_batch_norm: bool
    trains_transformer: bool
    trains_without_batch_norm: bool
    kernel_growth: float

    @classmethod
    def of(cls, network: Network) -> Self:
        trained = [backbone for backbone in network.backbones() if not backbone.is_frozen]
        bodies = trained if network.backbones() else [network]
        mapping = [backbone for backbone in trained if isinstance(backbone, MapBackbone)]
        growths = [backbone.kernel_growth() if _has_batch_norm(backbone) else 1 for backbone in mapping]
        return cls(
            weights=count_weights(network),
            has_batch_norm=_has_batch_norm(network),
            trains_transformer=any(backbone.is_transformer for backbone in trained),
            trains_without_batch_norm=bool(bodies) and not any(map(_has_batch_norm, bodies)),
            kernel_growth=min(growths, default=1),
        )


@dataclass(frozen=True)
class Build:
    """What came of building a recipe: that recipe with all that `Job.plan` resolved, and the samples that decode."""

    recipe: BaseRecipe
    samples: int
    traits: Traits


class Probes(Protocol):
    def can_download(self) -> bool:
        """Say whether the foundation backbone's weights can be had."""

    def time_backbone(self, recipe: Recipe) -> Budget:
        """Measure what the foundation backbone can do within --minutes."""

    def frozen_error(self, recipe: BaseRecipe) -> float | None:
        """Fit a head to frozen features, and give its error on samples left out. None where no weights are run."""

    def mirror_doubt(self, recipe: BaseRecipe) -> str | None:
        """Say why a mirror may change a class, or give "" if it does not. None where the job shows no examples."""

    def fastest_precision(self) -> Precision: ...

    def build(self, recipe: BaseRecipe) -> Build:
        """Open the training data, and make the network."""


def _has_batch_norm(network: nn.Module) -> bool:
    return any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in network.modules())
