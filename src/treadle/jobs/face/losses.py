"""The losses that shape an embedding. Each holds weights per identity, which only training needs."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treadle.engine.batch_loader import Batch
from treadle.engine.devices import at_least_fp32
from treadle.engine.objective import Forward, Objective
from treadle.jobs.face.recipe import FaceRecipe

SPHERE_MARGIN = 4
# Keeps the sine's gradient finite where an embedding lies exactly on its identity's direction.
LEAST_SQUARED_SINE = 1e-7


class IdentityLoss(nn.Module):
    """Plain softmax. A call gives each sample's loss, and the identity that it scores highest without any margin.

    `strength` is how much of a margin applies, from 0 to 1.
    """

    strength: Tensor

    def __init__(self, recipe: FaceRecipe, identities: int) -> None:
        super().__init__()
        self.recipe = recipe
        self.weight = nn.Parameter(0.01 * torch.randn(identities, recipe.embedding_size))
        self.register_buffer("strength", torch.ones(()), persistent=False)

    def strength_at(self, step: int, length: int) -> float:
        return min(1.0, step / (self.recipe.margin_warmup * length)) if self.recipe.margin_warmup else 1.0

    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        logits = embeddings @ self.weight.T
        return F.cross_entropy(logits, labels, reduction="none"), logits.argmax(1)


class Center(IdentityLoss):
    def __init__(self, recipe: FaceRecipe, identities: int) -> None:
        super().__init__(recipe, identities)
        self.centres = nn.Parameter(torch.zeros(identities, recipe.embedding_size))

    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        losses, guesses = super().forward(embeddings, labels)
        squared_distances = (embeddings - F.embedding(labels, self.centres)).square().sum(1)
        return losses + self.recipe.penalty / 2 * squared_distances, guesses


class Ring(IdentityLoss):
    def __init__(self, recipe: FaceRecipe, identities: int) -> None:
        super().__init__(recipe, identities)
        # The length that the embedding's BatchNorm starts out giving.
        self.radius = nn.Parameter(torch.tensor(math.sqrt(recipe.embedding_size)))

    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        losses, guesses = super().forward(embeddings, labels)
        return losses + self.recipe.penalty / 2 * (embeddings.norm(dim=1) - self.radius).square(), guesses


class CosFace(IdentityLoss):
    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        cosines = F.normalize(embeddings) @ F.normalize(self.weight).T
        is_own = labels[:, None] == torch.arange(len(self.weight), device=labels.device)
        harder = self._with_margin(cosines.gather(1, labels[:, None]))
        logits = torch.where(is_own, harder, cosines) * self._scale(embeddings)
        return F.cross_entropy(logits, labels, reduction="none"), cosines.argmax(1)

    def _with_margin(self, cosine: Tensor) -> Tensor:
        return cosine - self.recipe.margin * self.strength

    def _scale(self, embeddings: Tensor) -> Tensor | float:
        return self.recipe.logit_scale


class ArcFace(CosFace):
    def _with_margin(self, cosine: Tensor) -> Tensor:
        margin = self.recipe.margin * self.strength
        sine = (1 - cosine.square()).clamp(min=LEAST_SQUARED_SINE).sqrt()
        # Past pi - margin, the cosine of the sum would rise again.
        return torch.where(
            cosine > -margin.cos(), cosine * margin.cos() - sine * margin.sin(), cosine - margin * margin.sin()
        )


class SphereFace(CosFace):
    def strength_at(self, step: int, length: int) -> float:
        return 1 / (1 + max(5, 1500 / (1 + 0.1 * step)))

    def _with_margin(self, cosine: Tensor) -> Tensor:
        turns = (cosine.detach().clamp(-1, 1).acos() * SPHERE_MARGIN / math.pi).floor()
        quadrupled = 8 * cosine**4 - 8 * cosine**2 + 1
        return cosine.lerp((1 - 2 * (turns % 2)) * quadrupled - 2 * turns, self.strength)

    def _scale(self, embeddings: Tensor) -> Tensor:
        return embeddings.norm(dim=1, keepdim=True)


LOSSES: dict[str, type[IdentityLoss]] = {
    "arcface": ArcFace,
    "cosface": CosFace,
    "sphereface": SphereFace,
    "center": Center,
    "ring": Ring,
    "softmax": IdentityLoss,
}


class Learner(nn.Module):
    """The network with its loss: what trains and is checkpointed, where only the network is saved."""

    def __init__(self, network: nn.Module, loss: IdentityLoss) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, images: Tensor, labels: Tensor, features: Tensor | None = None) -> tuple[Tensor, Tensor]:
        embeddings = at_least_fp32(self.network(images, features))
        # A scale of 64 would magnify half precision's error in a cosine into a whole logit.
        with torch.autocast(images.device.type, enabled=False):
            return self.loss(embeddings, labels)


class Identify(Objective):
    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        losses, guesses = model(batch["images"], batch["labels"])
        return {
            "loss": losses.sum() / counts["samples"],
            "top1": (guesses == batch["labels"]).sum() / counts["samples"],
        }
