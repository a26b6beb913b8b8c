"""Overlapping pairs, and masks that are decoded only where they lie."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from treadle.data.structures import outlines, pairs

seeds = given(seed=st.integers(0, 10_000))


def dense(near, shape):
    matrix = np.zeros(shape)
    matrix[near.first, near.second] = near.overlap
    return matrix


def masks(rng, count):
    """Some are empty, and some have runs that go on in the next column."""
    return rng.random((count, 7, 9)) < rng.choice([0, 0.05, 0.5, 1], (count, 1, 1))


@seeds
def test_the_pairs_of_boxes_are_those_of_the_full_matrix(seed):
    rng = np.random.default_rng(seed)
    first, second = (np.sort(rng.random((rng.integers(9), 2, 2)), axis=1).reshape(-1, 4) for _ in range(2))
    expected = box_iou(torch.tensor(first), torch.tensor(second)).numpy()
    assert dense(pairs.of_boxes(first, second), expected.shape) == pytest.approx(expected)


@seeds
def test_the_pairs_of_masks_are_those_of_their_pixels(seed):
    inside = masks(np.random.default_rng(seed), 6)
    regions = [outlines.place_pixels(own, (0, 0), (9, 7)) for own in inside]
    expected = (inside[:, None] & inside).sum((2, 3)) / (inside[:, None] | inside).sum((2, 3)).clip(min=1)
    assert dense(pairs.of_regions(regions, regions), (6, 6)) == pytest.approx(expected)


@seeds
def test_a_cropped_mask_is_the_whole_one_within_its_box(seed):
    for whole in masks(np.random.default_rng(seed), 6):
        part, (left, top) = outlines.cropped(outlines.region(outlines.of_pixels(whole), (9, 7)))
        assert part.sum() == whole.sum()
        assert (whole[top : top + part.shape[0], left : left + part.shape[1]] == part).all()
        padded = np.pad(whole, 2)
        assert (outlines.within(outlines.of_pixels(whole), (9, 7), (-2, 1, 6, 9)) == padded[3:11, :8]).all()


def test_a_mask_of_a_huge_picture_is_never_made_whole():
    region = outlines.place_pixels(np.eye(3, dtype=bool), (40_000, 30_000), (50_000, 40_000))
    part, corner = outlines.cropped(region)
    assert (part.tolist(), corner) == (np.eye(3, dtype=bool).tolist(), (40_000, 30_000))
