"""What every job's network is built on."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatch
from typing import Any, Protocol, Self, TypeVar

import torch
import torch.nn.functional as F
from timm.models import group_parameters
from torch import Tensor, nn

from treadle.engine.devices import in_fastest_layout
from treadle.engine.evaluation import eval_mode
from treadle.errors import UserError
from treadle.nn.stored_timm import TimmModel

T = TypeVar("T")
InputSize = tuple[int, int]
Memo = Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]

TOKEN_STRIDE = 16


class Inputs(Protocol):
    """The pictures that a backbone is made for: their width and height, and each channel's statistics."""

    @property
    def size(self) -> InputSize: ...

    @property
    def mean(self) -> tuple[float, ...]: ...

    @property
    def std(self) -> tuple[float, ...]: ...


def loosely(name: str) -> str:
    """Return a weight's name in a spelling that timm's variants share.

    timm renames `stages.0` to `stages_0` in a backbone that returns feature maps.
    """
    return name.replace("_", ".")


class Normalise(nn.Module):
    """From values between 0 and 1, with the channels third from the end, to what a backbone's weights expect."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return in_fastest_layout((images - self.mean) / self.std)


class Backbone(nn.Module):
    """A `body`, such as a timm model, with what a job needs to use it.

    It is a transparent wrapper: its layers and weights are the body's under the body's names, so a model file's
    `backbone.layer1...` is timm's `layer1...`. Calling it runs the body on inputs that are normalised already.
    """

    body: nn.Module
    normalise: Normalise

    def __init__(self, body: nn.Module, inputs: Inputs, whole: Callable[[], nn.Module] | None = None) -> None:
        """Wrap a model. `whole` gives the model that `body` was cut from, where only that one describes the layers."""
        super().__init__()
        shared = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")
        vars(self).update({name: vars(body)[name] for name in shared})
        vars(self).update(body=body, normalise=Normalise(inputs.mean, inputs.std))  # Not as children of the body.
        self.size, self.is_frozen, self._whole = inputs.size, False, whole
        self.exempts_from_decay = True
        """Whether the weights that the model lists in `no_weight_decay` are spared it."""
        self.memo: Memo | None = None
        """What a frozen backbone asks for features in evaluation, in place of computing them again."""

    def forward(self, normalised: Tensor, *more: Any, **arguments: Any) -> Any:
        if self.memo and not torch.is_grad_enabled():
            return self.memo(self._compute, normalised)
        return self._compute(normalised, *more, **arguments)

    def _compute(self, normalised: Tensor, *more: Any, **arguments: Any) -> Any:
        return self.body(normalised, *more, **arguments)

    def encode(self, images: Tensor, **arguments: Any) -> Any:
        """Compute the features of RGB between 0 and 1: for a plain backbone pooled, of shape (batch, `width`)."""
        return self(self.normalise(images), **arguments)

    def width(self) -> int:
        return self.probe().shape[1]

    def probe(self) -> Any:
        """Compute the features of one blank picture, from which a head learns its shapes."""
        try:
            with eval_mode(self):
                return self.encode(self.normalise.mean.new_zeros(1, 3, *self.size[::-1]))
        except (AssertionError, RuntimeError) as error:
            raise UserError(
                f"This --backbone does not take --size {self.size[0]}x{self.size[1]} ({error}). "
                "Try a larger multiple of 32."
            ) from error

    def freeze(self) -> None:
        """Keep the weights, and BatchNorm's statistics, as they are from here on."""
        self.is_frozen = True
        self.requires_grad_(False).eval()

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """Compute features without asking `memo`."""
        memo, self.memo = self.memo, None
        try:
            yield
        finally:
            self.memo = memo

    def verify(self) -> None:
        """Refuse to start training on a backbone that would serve its job badly."""

    @property
    def is_transformer(self) -> bool:
        return any(hasattr(module, "num_heads") for module in self.modules())

    def lr_scales(self, layer_decay: float) -> dict[nn.Parameter, float]:
        """Give each parameter its share of the rate.

        The last layer learns at the full rate, and each before it at `layer_decay` times the next one's.
        """
        if layer_decay == 1:
            return {}
        model: Any = self._described()
        if hasattr(model, "group_matcher"):
            layers = self._own(group_parameters(model, model.group_matcher(coarse=False), reverse=True))
        else:
            layers = {
                parameter: depth for depth, child in enumerate(self.children()) for parameter in child.parameters()
            }
        depths = sorted(set(layers.values()), reverse=True)
        return {parameter: layer_decay ** depths.index(depth) for parameter, depth in layers.items()}

    def undecayed(self) -> set[nn.Parameter]:
        """List the parameters without weight decay: position and class tokens, and whatever else the model lists."""
        if not (self.exempts_from_decay and self.is_transformer):
            return set()
        model = self._described()
        patterns: Iterable[str] = getattr(model, "no_weight_decay", tuple)()
        listed = {name: True for name, _ in model.named_parameters() if any(fnmatch(name, p) for p in patterns)}
        return set(self._own(listed))

    def _described(self) -> nn.Module:
        return self._whole() if self._whole else self.body

    def _own(self, by_name: Mapping[str, T]) -> dict[nn.Parameter, T]:
        """Key values by parameter. From values by the described model's names."""
        values = {loosely(name): value for name, value in by_name.items()}
        named = ((loosely(name.removeprefix("model.")), parameter) for name, parameter in self.named_parameters())
        return {parameter: values[name] for name, parameter in named if name in values}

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


class PeakBackbone(Backbone):
    """A transformer whose pooled features are followed by each channel's maximum over the patches.

    A small detail, such as a crack, hardly moves the pooled ones.
    """

    def _compute(self, normalised: Tensor, *more: Any, **arguments: Any) -> Tensor:
        body: Any = self.body
        tokens = body.forward_features(normalised)
        peaks = tokens[:, body.num_prefix_tokens :].amax(1)
        return torch.cat([body.forward_head(tokens), peaks], 1)


class MapBackbone(Backbone):
    """A backbone whose features are maps of `channels` at `strides`, the finest first."""

    size_multiple = 32
    """What the sides of an input should be multiples of."""

    def __init__(
        self,
        body: nn.Module,
        inputs: Inputs,
        strides: tuple[int, ...],
        channels: list[int],
        whole: Callable[[], nn.Module] | None = None,
    ) -> None:
        super().__init__(body, inputs, whole)
        self.strides, self.channels = strides, channels

    def verify(self) -> None:
        """Refuse a backbone whose maps do not line up with the picture.

        Convolutions without padding lose a border at each layer, so cells would not be where a head takes them.
        """
        for stride, level in zip(self.strides, self.probe(), strict=True):
            if any(
                abs(cells - side / stride) >= 1 for cells, side in zip(level.shape[2:], self.size[::-1], strict=True)
            ):
                raise UserError(
                    f"This --backbone gives a map of {level.shape[3]}x{level.shape[2]} at stride {stride} for "
                    f"{self.size[0]}x{self.size[1]} pixels, so its features do not line up with the picture. "
                    "Choose another."
                )

    def kernel_growth(self) -> float:
        """Measure how many times as large the convolutions' weights are as He's initialisation would make them."""
        layers = [module for module in self.modules() if isinstance(module, nn.Conv2d | nn.Conv3d)]
        # He's variance is 2 over the outputs that an input reaches, so a layer's squares sum to twice its inputs.
        fresh = sum(2 * layer.in_channels for layer in layers)
        return math.sqrt(sum(float(layer.weight.detach().square().sum()) for layer in layers) / max(1, fresh))

    def encode(self, images: Tensor, **arguments: Any) -> list[Tensor]:
        maps = super().encode(images)[-len(self.strides) :]
        channels_last = getattr(self.body, "output_fmt", None) == "NHWC"  # As Swin's are.
        return [level.permute(0, 3, 1, 2) for level in maps] if channels_last else maps


def patch_size(model: TimmModel) -> int:
    """Return the patch size, or 0 for anything but a plain transformer."""
    if not model.fixed_input_size and "patch" not in model.architecture:
        return 0
    try:
        outline: Any = model.outline()
        strides = {layer["reduction"] for layer in outline.feature_info}
    except (AttributeError, RuntimeError, TypeError):  # It describes no layers, or cannot be built without values.
        return 0
    return int(strides.pop()) if len(strides) == 1 and hasattr(outline, "forward_intermediates") else 0


def takes_any_size(model: TimmModel) -> bool:
    """Return whether it is a plain transformer that can resample its table of positions for each input."""
    return bool(patch_size(model)) and hasattr(model.outline(), "dynamic_img_size")


def patched_size(sides: tuple[int, ...], patch: int) -> tuple[int, ...]:
    """Return the sides at which a picture has one patch for every `TOKEN_STRIDE` pixels of these."""
    return tuple((side + TOKEN_STRIDE - 1) // TOKEN_STRIDE * patch for side in sides)


class SimplePyramid(MapBackbone):
    """The last layer's tokens, resampled to each stride. It adds no weights, so all of it can be frozen.

    The input is scaled so that a patch stands for 16 pixels, and jobs need not know the transformer's own patch size.
    One that `is_deep` also gives the tokens from two thirds of the way, which know more of shapes and places.
    """

    def __init__(self, body: Any, inputs: Inputs, strides: tuple[int, ...], patch: int, is_deep: bool = False) -> None:
        body.prune_intermediate_layers(1)  # Its pooling would get no gradient.
        last = len(body.feature_info) - 1
        blocks = sorted({2 * last // 3, last}) if is_deep else [last]
        super().__init__(body, inputs, strides, [len(blocks) * body.feature_info[-1]["num_chs"]] * len(strides))
        self._patch, self.tapped = patch, blocks

    def _compute(self, normalised: Tensor, *more: Any, **arguments: Any) -> Tensor:
        body: Any = self.body
        maps = body.forward_intermediates(normalised, indices=self.tapped, norm=True, intermediates_only=True)
        return torch.cat(maps, 1) if maps[1:] else maps[0]

    def tokens(self, images: Tensor) -> Tensor:
        """Compute a map at `TOKEN_STRIDE`, from which `encode` makes the others."""
        scaled = F.interpolate(images, patched_size(images.shape[2:], self._patch), mode="bicubic")
        return self(self.normalise(scaled))

    def encode(self, images: Tensor, tokens: Tensor | None = None, **arguments: Any) -> list[Tensor]:
        tokens = self.tokens(images) if tokens is None else tokens
        return [
            F.interpolate(tokens, [(side + stride - 1) // stride for side in images.shape[2:]], mode="bilinear")
            if stride != TOKEN_STRIDE
            else tokens
            for stride in self.strides
        ]
