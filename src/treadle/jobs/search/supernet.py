"""The network that holds every architecture of a space."""

from collections.abc import Iterable, Iterator
from typing import Literal

import torch
from torch import Tensor, nn

from treadle.jobkit.spec import Spec
from treadle.jobs.search.decisions import Decisions
from treadle.nn.backbone import Backbone
from treadle.nn.cells.spaces import SPACES, Cells
from treadle.nn.cells.stack import CellStack, StackShape, every_operation
from treadle.nn.network import Network


class SupernetSpec(Spec):
    """A `mixed` supernet weighs all operations, as DARTS does. Any other runs one path."""

    space: Literal["darts", "nas-bench-201"]
    cells: int
    channels: int
    mixed: bool


class Supernet(Network):
    """From RGB between 0 and 1 to a logit per class. `choice` is the path that the search has chosen so far."""

    class_weights = ("head.",)
    choice: Tensor

    def __init__(self, spec: SupernetSpec) -> None:
        super().__init__()
        space = SPACES[spec.space]
        self.decisions = Decisions(space)
        # Affine norms could scale an operation up as its weight in the mixture falls.
        stack = CellStack(
            space, every_operation(space, space.operations), StackShape(spec.cells, spec.channels), affine=False
        )
        self.backbone: Backbone = Backbone(stack, spec.preprocessing)
        self.head = nn.Linear(stack.width, len(spec.classes))
        logits = 1e-3 * torch.randn(len(space.kinds), len(space.edges()), len(space.operations))
        self.logits = nn.Parameter(logits) if spec.mixed else None
        self.register_buffer("choice", torch.zeros(len(self.decisions.sizes), dtype=torch.int64))
        self.path: Cells | None = None
        """The path to run in place of `choice`."""

    def weights(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter is not self.logits]

    def head_parameters(self) -> Iterator[nn.Parameter]:
        """Nothing here is pretrained, so all weights share one rate."""
        return iter(())

    def forward(self, images: Tensor) -> Tensor:
        if self.logits is None:
            route = {"path": self.path or self.decisions.cells(self.choice.tolist())}
        else:
            route = {"mixtures": dict(zip(self.decisions.space.kinds, self.logits.softmax(-1), strict=True))}
        return self.head(self.backbone.encode(images, **route)[0])

    @torch.no_grad()
    def recalibrate(self, batches: Iterable[Tensor]) -> None:
        """Give the current path's BatchNorms the statistics of `batches`, in place of those of all paths mixed.

        Training never reads running statistics, so this needs no copy of the network.
        """
        norms = [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]
        usual = norms[0].momentum
        self.train()
        for seen, images in enumerate(batches, 1):
            for norm in norms:
                norm.momentum = 1 / seen
            self(images)
        for norm in norms:
            norm.momentum = usual
