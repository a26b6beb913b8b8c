"""Masks and keypoints stay on their objects through crops, flips, mosaics and chips."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from tests.jobkit.objects import shapes
from tests.support import TINY
from treadle.jobkit.objects.regions import MAP_SIDE, cell_centres, crops
from treadle.jobs import registry
from treadle.training.preparation import prepare
from treadle.training.probing import WeightlessProbes

CPU = torch.device("cpu")


def batches(task, tile, flip="both"):
    shapes.write(Path("data"), size=(200, 140) if tile else (96, 64))
    job = registry.job_named(task)
    options = TINY | {"size": "96x64", "tile": tile, "flip": flip, "color": 0, "batch_size": 6, "val_fraction": 0}
    plan = prepare(job, Path("data"), job.options.train.parse(options | {"out": "run"}), CPU, WeightlessProbes).plan
    return [plan.prepare(plan.draw(step, slice(6))) for step in range(12)]


def colours_at(images, points):
    """For points of shape (batch, ..., 2), in pixels."""
    grid = points.reshape(len(images), 1, -1, 2) / torch.tensor(images.shape[:1:-1]) * 2 - 1
    return F.grid_sample(images, grid, align_corners=False)[:, :, 0].transpose(1, 2).reshape(*points.shape[:-1], 3)


@pytest.mark.parametrize("tile", [0, 80])
def test_a_mask_is_the_shown_part_of_its_object(tile):
    cut, filled = 0, []
    for batch in batches("instance", tile):
        x, y = cell_centres(batch["windows"], MAP_SIDE).unbind(2)
        red = colours_at(batch["images"], torch.stack(torch.broadcast_tensors(x[:, :, None], y[..., None]), -1))[..., 0]
        is_real = batch["weights"] > 0
        masks, red = batch["masks"][is_real], red[is_real]
        # Edges are blurred, so what lies off the red is measured as a band along the window's edge, in pixels.
        sides = batch["windows"][is_real].view(-1, 2, 2).diff(dim=1)[:, 0]
        assert ((masks * (1 - red)).mean((1, 2)) * sides.prod(1) / (2 * sides.sum(1))).max() < 0.75
        is_whole = ((batch["limits"][..., :2] < 0) & (batch["limits"][..., 2:] > 1)).all(-1)[is_real]
        filled += masks[is_whole].mean((1, 2)).tolist()
        cut += (~is_whole).sum()
    assert cut > 20
    # An L that is whole fills three quarters of its box, and about half of its window.
    assert 0.45 < sum(filled) / len(filled) < 0.6


@pytest.mark.parametrize("tile", [0, 80])
def test_keypoints_stay_on_their_dots_and_change_sides_in_a_mirror(tile):
    mirrored, brightness = 0, []
    for batch in batches("pose", tile, flip="horizontal"):
        low, high = batch["windows"][:, :, None].split(2, -1)
        points, is_labelled = (
            low + batch["points"] * (high - low),
            batch["labelled"] & (batch["weights"] > 0)[..., None],
        )
        assert not is_labelled[..., 2].any()  # It is written as (0, 0), and marked as visible.
        dots = colours_at(batch["images"], points)[..., 1:]
        brightness += dots.amax(-1)[is_labelled].tolist()
        both = is_labelled[..., :2].all(-1)
        assert (points[..., 0, 0] < points[..., 1, 0])[both].all()
        mirrored += (dots[..., 0, 1] > 0.9)[both].sum()
    assert mirrored > 20
    assert torch.tensor(brightness).quantile(0.05) > 0.9  # A point on a seam shares its pixel with another picture.


def test_crops_sample_as_torch_does_and_shrink_without_aliasing():
    maps = torch.rand(2, 3, 20, 30, generator=torch.Generator().manual_seed(0))
    windows = torch.tensor([[[2.2, 3, 9, 10.5], [27, 4, 20, 11]]] * 2)
    x, y = cell_centres(windows, 8).unbind(2)
    expected = colours_at(maps, torch.stack(torch.broadcast_tensors(x[:, :, None], y[..., None]), -1))
    torch.testing.assert_close(crops(maps, windows, 8), expected.flatten(0, 1).permute(0, 3, 1, 2))
    shrunk = F.interpolate(maps, (8, 8), mode="bilinear", antialias=True)
    torch.testing.assert_close(crops(maps, torch.tensor([[[0.0, 0, 30, 20]]] * 2), 8), shrunk)
