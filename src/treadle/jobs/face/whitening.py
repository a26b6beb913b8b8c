"""An embedding from frozen features, in closed form: the directions in which one identity varies are played down."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Added to each direction's variance, as a share of the mean one, because few samples understate the smallest.
SHRINKAGE = 0.1


def whitening(features: Tensor, labels: Tensor) -> Tensor:
    """The symmetric map under which identities vary alike in all directions. Features are (samples, views, width)."""
    features, identity_of = features.double(), labels.unique(return_inverse=True)[1]
    sums = features.new_zeros(int(identity_of.max()) + 1, features.shape[2]).index_add(0, identity_of, features.mean(1))
    residuals = (features - (sums / identity_of.bincount()[:, None])[identity_of, None]).flatten(0, 1)
    variances, directions = torch.linalg.eigh(residuals.T @ residuals / len(residuals))
    if not variances.mean() > 0:  # No identity has two different pictures.
        return torch.eye(len(variances))
    return (directions * (variances.clamp(min=0) / variances.mean() + SHRINKAGE).rsqrt() @ directions.T).float()


@torch.no_grad()
def fit_embedding(projection: nn.Linear, norm: nn.BatchNorm1d, features: Tensor, labels: Tensor) -> None:
    """`projection` is orthogonal so far, and so keeps the angles that whitening gives."""
    projection.weight.copy_(projection.weight.cpu() @ whitening(features, labels))
    variance, mean = torch.var_mean(features.flatten(0, 1) @ projection.weight.cpu().T, 0)
    norm.load_state_dict({"running_mean": mean, "running_var": variance}, strict=False)


def pair_error(features: Tensor, labels: Tensor) -> float:
    """The equal error rate among half of the identities, with the whitening of the other half."""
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
