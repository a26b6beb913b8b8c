"""The shape that every job's network has."""

from collections.abc import Hashable, Iterator, Sequence

import torch
from torch import Tensor, nn

from treadle.nn.backbone import Backbone, Inputs


class Network(nn.Module):
    """A `backbone`, whose weights can come from timm or from another job, and whatever the job adds to it."""

    backbone: nn.Module

    class_weights: tuple[str, ...] = ()
    """Prefixes of the weights that mean something only for one list of classes."""

    def row_meanings(self, name: str, rows: int, classes: Sequence[str]) -> list[Hashable]:
        """Say what each row of one of the `class_weights` stands for. A row keeps its weights as classes come and go.

        By default there is one for each class, and any after those are known by their place.
        """
        return [*classes, *range(rows - len(classes))]

    def adapted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return another network's weights, under the names and in the shapes that this one can take."""
        return weights

    def backbones(self) -> list[Backbone]:
        """List the network's backbones.

        Those of its children that are one. A job from outside may have a plain module, and so none.
        """
        return [child for child in self.children() if isinstance(child, Backbone)]

    def freeze_backbones(self, inputs: Inputs) -> None:
        if not self.backbones():
            self.backbone = Backbone(self.backbone, inputs)  # It is called as before, and keeps its names.
        for backbone in self.backbones():
            backbone.freeze()

    def pooled_heads(self) -> Sequence[nn.Module]:
        """List the layers that decide on pooled features, in a network that has such."""
        return ()

    def backbone_features(self, inputs: Tensor) -> Tensor:
        """Compute what a frozen backbone contributes.

        A network that trains on cached features takes them as `features`.
        """
        return self.backbones()[0].encode(inputs)

    def lr_scales(self, layer_decay: float) -> dict[nn.Parameter, float]:
        """Return the parameters whose rate is a multiple of the backbone's or the head's, each with its factor."""
        return {
            parameter: scale
            for backbone in self.backbones()
            for parameter, scale in backbone.lr_scales(layer_decay).items()
        }

    def head_parameters(self) -> Iterator[nn.Parameter]:
        return (parameter for name, parameter in self.named_parameters() if not name.startswith("backbone."))


def place(network: nn.Module, device: torch.device) -> None:
    """Move a network to `device`, with its convolutions in the channels-last layout, except on MPS."""
    network.to(device)
    for parameter in network.parameters() if device.type != "mps" else ():
        if layout := {4: torch.channels_last, 5: torch.channels_last_3d}.get(parameter.ndim):
            parameter.data = parameter.data.to(memory_format=layout)


def count_weights(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())
