import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from treadle.data.sources.store import Store
from treadle.engine.randomness import RandomSampler
from treadle.jobkit.classification.batches import ClassBatches, augment
from treadle.jobkit.pipeline import Pipeline
from treadle.jobs.classify.recipe import ClassifyRecipe


class PureColours(Store):
    """Class n is pure red, green or blue, so an image's mean colour is the target that it deserves."""

    def fetch(self, rows):
        return (torch.eye(3)[rows % 3] * 255).byte()[..., None, None, :].expand(*rows.shape, 9, 9, 3)


def prepared(step, part=slice(0, 7), **options):
    recipe = ClassifyRecipe.parse({"size": "16x12", "flip": "both", "color": 0, "crop": 0.6, **options})
    batches = ClassBatches(recipe, RandomSampler(30, 7, 0), np.arange(30) % 3, np.ones(30))
    return augment(recipe.size, 3, Pipeline(PureColours(), batches, None).draw(step, part))


@pytest.mark.parametrize("mixing", [{}, {"mixup": 1}, {"cutmix": 1}, {"mixup": 0.4, "cutmix": 1}])
@given(step=st.integers(0, 1000))
def test_targets_say_what_the_mixed_image_shows(mixing, step):
    batch = prepared(step, **mixing)
    torch.testing.assert_close(batch["images"].mean((2, 3)), batch["targets"])


@pytest.mark.parametrize("mixing", [{"mixup": 1}, {"cutmix": 1}])
def test_mixing_mixes(mixing):
    assert (prepared(0, **mixing)["targets"].amax(1) < 0.95).any()


@given(step=st.integers(0, 1000), cut=st.integers(1, 6))
def test_parts_of_a_batch_add_up_to_the_whole(step, cut):
    options = {"mixup": 1, "cutmix": 1, "cutout": 4, "color": 0.4}
    parts = [prepared(step, part, **options) for part in (slice(0, cut), slice(cut, 7))]
    for name, whole in prepared(step, **options).items():
        assert torch.equal(torch.cat([part[name] for part in parts]), whole)


def test_cutout_greys_a_square_of_at_most_its_side():
    grey = (prepared(0, cutout=4)["images"] == 0.5).all(1).sum((1, 2))
    assert grey.min() > 0
    assert grey.max() == 16
