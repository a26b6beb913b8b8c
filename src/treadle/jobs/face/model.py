"""The embedding networks, and fitting one to frozen features in closed form."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treadle.jobkit.spec import Spec
from treadle.jobs.face.recipe import MOBILEFACENET
from treadle.nn import catalog
from treadle.nn.backbone import Backbone
from treadle.nn.network import Network

# Added to each direction's variance, as a share of the mean one, because few samples understate the smallest.
SHRINKAGE = 0.1

# Expansion, channels, blocks and the first block's stride, from table 1 of the MobileFaceNets paper.
STAGES = ((2, 64, 5, 2), (4, 128, 1, 2), (2, 128, 6, 1), (4, 128, 1, 2), (2, 128, 2, 1))


def whitening(features: Tensor, labels: Tensor) -> Tensor:
    """Compute the symmetric map under which identities vary alike in all directions.

    Features are (samples, views, width).
    """
    features, identity_of = features.double(), labels.unique(return_inverse=True)[1]
    sums = features.new_zeros(int(identity_of.max()) + 1, features.shape[2]).index_add(0, identity_of, features.mean(1))
    residuals = (features - (sums / identity_of.bincount()[:, None])[identity_of, None]).flatten(0, 1)
    variances, directions = torch.linalg.eigh(residuals.T @ residuals / len(residuals))
    if not variances.mean() > 0:  # No identity has two different pictures.
        return torch.eye(len(variances))
    return (directions * (variances.clamp(min=0) / variances.mean() + SHRINKAGE).rsqrt() @ directions.T).float()


@torch.no_grad()
def fit_embedding(projection: nn.Linear, norm: nn.BatchNorm1d, features: Tensor, labels: Tensor) -> None:
    """Fit the embedding layer to features.

    `projection` is orthogonal so far, and so keeps the angles that whitening gives.
    """
    projection.weight.copy_(projection.weight.cpu() @ whitening(features, labels))
    variance, mean = torch.var_mean(features.flatten(0, 1) @ projection.weight.cpu().T, 0)
    norm.load_state_dict({"running_mean": mean, "running_var": variance}, strict=False)


def pair_error(features: Tensor, labels: Tensor) -> float:
    """Measure the equal error rate among half of the identities, with the whitening of the other half."""
    fits = labels.unique(return_inverse=True)[1] % 2 == 0
    centred = features[~fits].mean(1) - features[fits].mean((0, 1))
    embeddings, held_labels = (
        F.normalize(centred @ whitening(features[fits], labels[fits]))[:2000],
        labels[~fits][:2000],
    )
    first, second = torch.triu_indices(len(held_labels), len(held_labels), 1)
    same = (held_labels[first] == held_labels[second])[(embeddings @ embeddings.T)[first, second].argsort()]
    if same.all() or not same.any():
        return 0.0
    rejected, accepted = same.cumsum(0) / same.sum(), 1 - (~same).cumsum(0) / (~same).sum()
    return float(torch.maximum(rejected, accepted).min())


class EmbedderSpec(Spec):
    """It has no classes: the identities of training are no part of the model. `mirrors` averages with a flip."""

    embedding_size: int
    mirrors: bool


class Embedder(Network):
    """From RGB between 0 and 1 to an embedding that is not yet of unit length."""

    def __init__(self, spec: EmbedderSpec, pretrained: bool) -> None:
        super().__init__()
        self.backbone: Backbone = (
            Backbone(_mobile_face_net(spec.preprocessing.size), spec.preprocessing)
            if spec.backbone == MOBILEFACENET
            else catalog.pooled_backbone(spec, pretrained)
        )
        self.embed = nn.Sequential(
            nn.Linear(self.backbone.width(), spec.embedding_size, bias=False), nn.BatchNorm1d(spec.embedding_size)
        )
        # It keeps the angles between pretrained features, which already tell individuals apart.
        nn.init.orthogonal_(next(self.embed.parameters()))

    def forward(self, images: Tensor, features: Tensor | None = None) -> Tensor:
        return self.embed(self.backbone.encode(images) if features is None else features)


class _Bottleneck(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        wide = inputs * expansion
        super().__init__(_unit(inputs, wide, 1), _unit(wide, wide, 3, stride, wide), _unit(wide, outputs, 1)[:2])
        self._adds = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x) if self._adds else super().forward(x)


def _unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.PReLU(outputs))


def _mobile_face_net(size: tuple[int, int]) -> nn.Module:
    layers, channels = [_unit(3, 64, 3, 2), _unit(64, 64, 3, groups=64)], 64
    for expansion, outputs, blocks, stride in STAGES:
        for block in range(blocks):
            layers.append(_Bottleneck(channels, outputs, expansion, stride if block == 0 else 1))
            channels = outputs
    # A depthwise filter as large as the map takes the place of pooling, so each part of a face has its own weight.
    whole_map = math.ceil(size[1] / 16), math.ceil(size[0] / 16)
    pooling = nn.Conv2d(512, 512, whole_map, groups=512, bias=False)
    return nn.Sequential(*layers, _unit(channels, 512, 1), pooling, nn.BatchNorm2d(512), nn.Flatten())
