import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from pytorch_metric_learning import losses as reference

from treadle.jobs.face.losses import LOSSES, Learner
from treadle.jobs.face.recipe import FaceRecipe


def example(name, seed=0, **options):
    torch.manual_seed(seed)
    recipe = FaceRecipe.parse({"embedding_size": 3, "logit_scale": 64, "margin": 0.5, **options})
    # In three dimensions, angles reach every branch of each margin.
    return LOSSES[name](recipe, 5).double(), torch.randn(40, 3).double() * 3, torch.randint(5, (40,))


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("arcface", lambda: reference.ArcFaceLoss(5, 3, margin=math.degrees(0.5), scale=64)),
        ("cosface", lambda: reference.CosFaceLoss(5, 3, margin=0.5, scale=64)),
        ("sphereface", lambda: reference.SphereFaceLoss(5, 3, margin=4)),
    ],
)
@given(seed=st.integers(0, 1000))
def test_margin_losses_equal_pytorch_metric_learnings(name, theirs, seed):
    ours, embeddings, labels = example(name, seed)
    theirs = theirs().double()
    theirs.W.data = ours.weight.data.T.clone()
    torch.testing.assert_close(ours(embeddings, labels)[0].mean(), theirs(embeddings, labels), rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", ["arcface", "cosface"])
def test_the_margin_grows_from_nothing(name):
    loss, embeddings, labels = example(name, margin_warmup=0.4)
    assert [loss.strength_at(step, 100) for step in (0, 20, 40, 99)] == [0, 0.5, 1, 1]
    loss.strength.zero_()
    cosines = F.cosine_similarity(embeddings[:, None], loss.weight, dim=2)
    torch.testing.assert_close(loss(embeddings, labels)[0], F.cross_entropy(64 * cosines, labels, reduction="none"))


def test_center_and_ring_add_their_terms_to_softmax():
    (center, embeddings, labels), (ring, *_) = example("center", penalty=0.2), example("ring", penalty=0.2)
    torch.nn.init.normal_(center.centres)
    softmax = F.cross_entropy(F.linear(embeddings, center.weight), labels, reduction="none")
    distances = torch.cdist(embeddings, center.centres)[range(40), labels]
    torch.testing.assert_close(center(embeddings, labels)[0], softmax + 0.1 * distances**2)
    torch.testing.assert_close(ring(embeddings, labels)[0], softmax + 0.1 * (embeddings.norm(dim=1) - ring.radius) ** 2)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_losses_are_finite_in_half_precision_at_the_worst_angles(name, dtype):
    loss = example(name)[0].float()
    loss.weight.data[:3] = torch.eye(3)
    embeddings = torch.tensor([[9.0, 0, 0], [0, -9, 0], [0, 0, 300]], dtype=dtype, requires_grad=True)
    with torch.autocast("cpu", dtype):
        total = Learner(lambda embeddings, _: embeddings, loss)(embeddings, torch.arange(3))[0].sum()
    total.backward()
    assert all(tensor.isfinite().all() for tensor in [total, embeddings.grad, *(p.grad for p in loss.parameters())])
