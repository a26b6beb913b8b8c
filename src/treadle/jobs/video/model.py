"""The video classifier: an encoder and a linear layer, for both streams together or for each."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from treadle.jobs.video.encoders import ClipBackbone, MotionBackbone
from treadle.jobs.video.inflation import fitted_kernel
from treadle.jobs.video.recipe import Fusion
from treadle.jobs.video.spec import VideoSpec
from treadle.nn.layers import blank_head
from treadle.nn.network import Network


class VideoClassifier(Network):
    """From (batch, segments, frames, channels, height, width), between 0 and 1, to (batch, networks, classes)."""

    class_weights = ("heads.",)

    def __init__(self, spec: VideoSpec, pretrained: bool) -> None:
        super().__init__()
        groups = [spec.streams] if spec.fusion == "joint" else [(stream,) for stream in spec.streams]
        self._whole_clips = spec.network == "motion"
        kind = MotionBackbone if self._whole_clips else ClipBackbone
        self._encoders = [kind(spec, streams, pretrained) for streams in groups]
        self.backbone, self.second_backbone = self._encoders[0], self._encoders[1] if len(groups) > 1 else None
        self.dropout = nn.Dropout(spec.dropout)
        self.heads = nn.ModuleList(blank_head(encoder.width(), len(spec.classes)) for encoder in self._encoders)

    def forward(self, clips: Tensor, features: Tensor | None = None) -> Tensor:
        each = self._segment_features(clips) if features is None else [features[:, None]]
        return torch.stack(
            [head(self.dropout(segments)) for head, segments in zip(self.heads, each, strict=True)], 2
        ).mean(1)

    def backbone_features(self, inputs: Tensor) -> Tensor:
        """A linear head gives the same for the mean of the segments as it does for them on average."""
        return self._segment_features(inputs)[0].mean(1)

    def _segment_features(self, clips: Tensor) -> list[Tensor]:
        """Each network's, of shape (batch, segments, width)."""
        clips = clips.flatten(1, 2)[:, None] if self._whole_clips else clips
        streams = clips.flatten(0, 1).split([encoder.channels for encoder in self._encoders], 2)
        pairs = zip(self._encoders, streams, strict=True)
        return [encoder.encode(stream).unflatten(0, (-1, clips.shape[1])) for encoder, stream in pairs]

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
