"""The video classifier and its losses: an encoder and a linear layer, for both streams together or for each."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treadle.engine.batch_loader import Batch
from treadle.engine.devices import at_least_fp32
from treadle.engine.objective import Criterion, Forward, Objective
from treadle.jobkit.criterion import mean_loss
from treadle.jobs.video.encoders import ClipBackbone, MotionBackbone, fitted_kernel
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
        """Compute the mean features of the segments.

        A linear head gives the same for the mean of the segments as it does for them on average.
        """
        return self._segment_features(inputs)[0].mean(1)

    def _segment_features(self, clips: Tensor) -> list[Tensor]:
        """Compute each network's features, of shape (batch, segments, width)."""
        clips = clips.flatten(1, 2)[:, None] if self._whole_clips else clips
        streams = clips.flatten(0, 1).split([encoder.channels for encoder in self._encoders], 2)
        pairs = zip(self._encoders, streams, strict=True)
        return [encoder.encode(stream).unflatten(0, (-1, clips.shape[1])) for encoder, stream in pairs]

    def pooled_heads(self) -> list[nn.Module]:
        return list(self.heads)

    def head_parameters(self) -> Iterator[nn.Parameter]:
        return self.heads.parameters()

    def adapted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Adapt another network's weights. A 2-D backbone's weights are inflated, and start the second network too."""
        wanted = self.state_dict()
        copies = {f"second_{name}": tensor for name, tensor in weights.items() if f"second_{name}" in wanted}
        return {
            name: fitted_kernel(tensor, wanted[name].shape) if name in wanted else tensor
            for name, tensor in (copies | weights).items()
        }


def fuse(logits: Tensor, fusion: Fusion | None) -> Tensor:
    """Compute probabilities of shape (batch, classes), from each network's logits."""
    each = logits.softmax(2)
    if fusion == "max":
        return each.amax(1) / each.amax(1).sum(1, keepdim=True)
    return each.mean(1) if fusion == "mean" else each[:, -1 if fusion == "second" else 0]


@dataclass(frozen=True)
class ClipLoss(Objective):
    """Two networks each learn from their own stream alone, so that any fusion of them can be chosen afterwards."""

    fusion: Fusion | None

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        logits, labels = at_least_fp32(model(batch["clips"])), batch["labels"]
        losses = [self._summed(network_logits, labels) for network_logits in logits.unbind(1)]
        hits = (fuse(logits, self.fusion).argmax(1) == labels).sum()
        return {"loss": torch.stack(losses).sum() / counts["samples"], "top1": hits / counts["samples"]}

    @abstractmethod
    def _summed(self, logits: Tensor, labels: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class ClipCrossEntropy(ClipLoss):
    label_smoothing: float

    def _summed(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing, reduction="sum")


@dataclass(frozen=True)
class ClipCriterion(ClipLoss):
    criterion: Criterion

    capturable = False

    def _summed(self, logits: Tensor, labels: Tensor) -> Tensor:
        return len(logits) * mean_loss(self.criterion, logits, labels)
