"""The video classifier: an encoder and a linear layer, for both streams together or for each."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from treadle.engine.evaluation import eval_mode
from treadle.errors import UserError
from treadle.jobkit.pooled import blank_head
from treadle.nn import backbones
from treadle.nn.network import Network
from treadle.tasks.video import encoders
from treadle.tasks.video.inflation import fitted_kernel
from treadle.tasks.video.recipe import Fusion
from treadle.tasks.video.spec import VideoSpec

FLOW_MEAN, FLOW_STD = (0.5, 0.5), (0.226, 0.226)


class VideoClassifier(Network):
    """From (batch, segments, frames, channels, height, width), between 0 and 1, to (batch, networks, classes)."""

    class_weights = ("heads.",)

    def __init__(self, spec: VideoSpec, pretrained: bool) -> None:
        super().__init__()
        inputs, self._stacks = spec.preprocessing, spec.network == "tsn"
        statistics = [(inputs.mean, inputs.std) if kind == "rgb" else (FLOW_MEAN, FLOW_STD) for kind in spec.streams]
        self.normalise = backbones.Normalise(*(sum(parts, ()) for parts in zip(*statistics, strict=True)))
        self._channels = [sum(spec.channels)] if spec.fusion == "joint" else spec.channels
        self.backbone, *others = (encoders.create(spec, channels, pretrained) for channels in self._channels)
        self.second_backbone = others[0] if others else None
        self.dropout = nn.Dropout(spec.dropout)
        self.heads = nn.ModuleList(blank_head(width, len(spec.classes)) for width in self._widths(spec))

    def forward(self, clips: Tensor) -> Tensor:
        logits = [head(self.dropout(own)) for head, own in zip(self.heads, self._features(clips), strict=True)]
        return torch.stack(logits, 1).unflatten(0, clips.shape[:2]).mean(1)

    def _features(self, clips: Tensor) -> Iterator[Tensor]:
        streams = self.normalise(clips.flatten(0, 2)).unflatten(0, (-1, clips.shape[2])).split(self._channels, 2)
        for encoder, frames in zip(filter(None, (self.backbone, self.second_backbone)), streams, strict=True):
            if self._stacks:
                yield encoder(frames.flatten(1, 2).contiguous(memory_format=torch.channels_last))
            else:
                yield encoder(frames.transpose(1, 2).contiguous(memory_format=torch.channels_last_3d))

    def _widths(self, spec: VideoSpec) -> list[int]:
        width, height = spec.preprocessing.size
        try:
            with eval_mode(self):
                blank = torch.zeros(1, 1, spec.frames, sum(spec.channels), height, width)
                return [features.shape[1] for features in self._features(blank)]
        except (AssertionError, RuntimeError, ValueError) as error:
            raise UserError(
                f"--network {spec.network} with {spec.backbone} does not take --frames {spec.frames} at --size "
                f"{width}x{height} ({str(error).splitlines()[0]}). Change those, or choose another."
            ) from error

    def head_parameters(self) -> Iterator[nn.Parameter]:
        return self.heads.parameters()

    def adapted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """A 2-D backbone's weights are inflated, and start the second network too."""
        wanted = self.state_dict()
        copies = {f"second_{name}": tensor for name, tensor in weights.items() if f"second_{name}" in wanted}
        return {
            name: fitted_kernel(tensor, wanted[name].shape) if name in wanted else tensor
            for name, tensor in (copies | weights).items()
        }


def fused(logits: Tensor, fusion: Fusion | None) -> Tensor:
    """Probabilities of shape (batch, classes), from each network's logits."""
    each = logits.softmax(2)
    if fusion == "max":
        return each.amax(1) / each.amax(1).sum(1, keepdim=True)
    return each.mean(1) if fusion == "mean" else each[:, -1 if fusion == "second" else 0]
