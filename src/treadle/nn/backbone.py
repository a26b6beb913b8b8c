"""What every job's network is built on."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from treadle.engine.evaluation import eval_mode
from treadle.errors import UserError

Size = tuple[int, int]


class Inputs(Protocol):
    """The pictures that a backbone is made for: their width and height, and each channel's statistics."""

    @property
    def size(self) -> Size: ...

    @property
    def mean(self) -> tuple[float, ...]: ...

    @property
    def std(self) -> tuple[float, ...]: ...


class Normalise(nn.Module):
    """From values between 0 and 1, with the channels third from the end, to what a backbone's weights expect."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


class Backbone(nn.Module):
    """A `body`, such as a timm model, with what a job needs to use it.

    It is a transparent wrapper: its layers and weights are the body's under the body's names, so a model file's
    `backbone.layer1...` is timm's `layer1...`. Calling it runs the body on inputs that are normalised already.
    """

    body: nn.Module
    normalise: Normalise

    def __init__(self, body: nn.Module, inputs: Inputs) -> None:
        super().__init__()
        shared = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")
        vars(self).update({name: vars(body)[name] for name in shared})
        vars(self).update(body=body, normalise=Normalise(inputs.mean, inputs.std))  # Not as children of the body.
        self.size, self.is_frozen = inputs.size, False

    def forward(self, normalised: Tensor, **arguments: Any) -> Any:
        return self.body(normalised, **arguments)

    def encode(self, images: Tensor, **arguments: Any) -> Any:
        """The features of RGB between 0 and 1: for a plain backbone pooled, of shape (batch, `width`)."""
        return self(self.normalise(images), **arguments)

    def width(self) -> int:
        return self.probe().shape[1]

    def probe(self) -> Any:
        """The features of one blank picture, from which a head learns its shapes."""
        try:
            with eval_mode(self):
                return self.encode(torch.zeros(1, 3, *self.size[::-1]))
        except (AssertionError, RuntimeError) as error:
            raise UserError(
                f"This --backbone does not take --size {self.size[0]}x{self.size[1]} ({error}). "
                "Try a larger multiple of 32."
            ) from error

    def freeze(self) -> None:
        """Keep the weights, and BatchNorm's statistics, as they are from here on."""
        self.is_frozen = True
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        self.body.train(mode and not self.is_frozen)
        return super().train(mode and not self.is_frozen)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.normalise._apply(fn)
        return super()._apply(fn, recurse)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or "body" not in vars(self):
                raise
            return getattr(self.body, name)


class MapBackbone(Backbone):
    """A backbone whose features are maps of `channels` at `strides`, the finest first."""

    size_multiple = 32
    """What the sides of an input should be multiples of."""

    def __init__(self, body: Any, inputs: Inputs, strides: tuple[int, ...]) -> None:
        super().__init__(body, inputs)
        self.strides, self.channels = strides, body.feature_info.channels()[-len(strides) :]

    def encode(self, images: Tensor, **arguments: Any) -> list[Tensor]:
        maps = super().encode(images)[-len(self.strides) :]
        channels_last = getattr(self.body, "output_fmt", None) == "NHWC"  # As Swin's are.
        return [own.permute(0, 3, 1, 2) for own in maps] if channels_last else maps
