import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from segmentation_models_pytorch.losses import DiceLoss

from treadle.data.sources.store import Store
from treadle.engine.randomness import RandomSampler
from treadle.jobs.segment.batches import MaskBatches, augment
from treadle.jobs.segment.objective import PixelLosses
from treadle.jobs.segment.recipe import SegmentRecipe

WEIGHTS = torch.tensor([0.5, 1, 3], dtype=torch.float64)


class Blocks(Store):
    """Random blocks, in which class n is pure red, green or blue."""

    def __init__(self):
        labels = torch.randint(3, (5, 5, 6), generator=torch.Generator().manual_seed(0))
        labels = labels.repeat_interleave(8, 1).repeat_interleave(8, 2)
        self.pixels = torch.cat([F.one_hot(labels) * 255, labels[..., None]], -1).byte()

    def fetch(self, rows):
        return self.pixels[rows]


@given(step=st.integers(0, 1000), size=st.sampled_from(["32x32", "64x32"]))
def test_masks_stay_on_their_images_through_every_augmentation(step, size):
    recipe = SegmentRecipe.parse({"size": size, "scale": "0.5,2", "flip": "both", "turns": True, "color": 0})
    drawn = MaskBatches(recipe, RandomSampler(5, 4, 0), np.tile([60.0, 30], (5, 1)))(step, slice(4))
    batch = augment(recipe.size, drawn | {"pixels": Blocks().fetch(drawn["rows"].numpy())})
    strongest, seen = batch["images"].max(1, keepdim=True)
    assert (seen == batch["labels"])[batch["counted"] & (strongest > 0.76)].all()
    assert ((batch["images"] == 0.5).all(1, keepdim=True) == ~batch["counted"]).all()
    # One pixel of the output is a square of the working image, whichever way it is turned.
    steps = (drawn["maps"][:, :, :2] * torch.tensor([60, 30])[:, None] / torch.tensor(recipe.size)).norm(dim=1)
    torch.testing.assert_close(steps[:, 0], steps[:, 1])


def example(seed):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(4, 3, 6, 5, generator=generator, dtype=torch.float64)
    labels = torch.randint(4, (4, 6, 5), generator=generator)
    labels[0], labels[1][labels[1] == 2] = 3, 0
    return logits, labels.masked_fill(labels == 3, 255)


def loss_of(name, logits, labels, parts=1, model=lambda logits: logits):
    objective = PixelLosses(frozenset(name.split("+")), WEIGHTS, 0.4)
    counted = (labels != 255)[:, None]
    numbers = labels[:, None] * counted
    batch = {"images": logits, "labels": numbers, "counted": counted, "weights": WEIGHTS[numbers] * counted}
    pieces = [{k: v.tensor_split(parts)[part] for k, v in batch.items()} for part in range(parts)]
    return sum(objective(model, piece, objective.counts(batch))["loss"] for piece in pieces)


@given(seed=st.integers(0, 1000), parts=st.integers(1, 4))
def test_losses_equal_their_references_however_the_batch_is_split(seed, parts):
    logits, labels = example(seed)
    entropy = F.cross_entropy(logits, labels, WEIGHTS, ignore_index=255)
    plain = F.cross_entropy(logits, labels, ignore_index=255, reduction="none")
    weights = WEIGHTS[labels.clamp(max=2)] * (labels != 255)
    focal = (weights * plain * (1 - (-plain).exp()) ** 2).sum() / weights.sum()
    dice = [
        DiceLoss("multiclass", classes=mask[mask != 255].unique().tolist(), ignore_index=255)(image[None], mask[None])
        for image, mask in zip(logits[1:], labels[1:], strict=True)
    ]
    for name, expected in {"ce": entropy, "focal": focal, "dice": sum(dice) / 3}.items():
        assert float(loss_of(name, logits, labels, parts)) == pytest.approx(float(expected))
    assert float(loss_of("ce", logits, labels, parts, lambda x: (x, x))) == pytest.approx(1.4 * float(entropy))


def test_a_batch_of_ignored_pixels_has_no_loss_and_finite_gradients():
    logits, labels = example(0)
    loss = loss_of("focal+dice", logits.requires_grad_(), torch.full_like(labels, 255))
    loss.backward()
    assert loss == 0
    assert not logits.grad.any()
