import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.v2 import functional as reference

from treadle.data.augment import colour, geometry

SEEDS = st.integers(0, 1000)
SIZES = st.tuples(st.integers(2, 40), st.integers(2, 40))


@given(seed=SEEDS, size=SIZES)
def test_the_grid_equals_torchs(seed, size):
    maps = torch.randn(3, 2, 3, generator=torch.Generator().manual_seed(seed))
    expected = F.affine_grid(maps, [3, 1, size[1], size[0]], align_corners=False)
    torch.testing.assert_close(geometry.sampling_grid(maps, size), expected)


@given(seed=SEEDS, size=SIZES, aspect=st.floats(0.2, 5), least=st.floats(0.1, 1))
def test_crops_stay_inside_and_keep_shapes(seed, size, aspect, least):
    maps = geometry.random_crops(np.random.default_rng(seed), np.full(50, aspect), size, least)
    assert (np.abs(maps).sum(axis=2) <= 1 + 1e-9).all()
    distortion = maps[:, 0, 0] * aspect / maps[:, 1, 1] / (size[0] / size[1])
    assert (np.abs(np.log(distortion)) <= np.log(4 / 3) + 1e-9).all()


def test_flips_mirror_about_half_of_the_images():
    image = torch.arange(6.0).view(1, 1, 2, 3)
    whole = geometry.windows(np.zeros((200, 2)), np.ones((200, 2)))
    for axes, flip in (([3], "horizontal"), ([2], "vertical")):
        maps = geometry.flip_randomly(np.random.default_rng(0), whole, flip)
        grid = geometry.sampling_grid(torch.tensor(maps).float(), (3, 2))
        seen = geometry.warp(image.expand(200, -1, -1, -1), grid).round()
        plain, mirrored = ((seen == version).flatten(1).all(1) for version in (image, image.flip(axes)))
        assert (plain ^ mirrored).all()
        assert 70 < mirrored.sum() < 130


@given(seed=SEEDS)
def test_colour_maps_equal_separate_adjustments(seed):
    image = 0.4 + 0.2 * torch.rand(1, 3, 4, 5, generator=torch.Generator().manual_seed(seed))
    brightness, contrast, saturation = np.random.default_rng(seed).uniform(0.7, 1.3, 3)
    expected = ((reference.adjust_saturation(image, saturation) - 0.5) * contrast + 0.5) * brightness
    maps = torch.tensor(colour.random_colours(np.random.default_rng(seed), 1, 0.3)).float()
    torch.testing.assert_close(colour.recolour(image, maps), expected, atol=1e-4, rtol=0)
