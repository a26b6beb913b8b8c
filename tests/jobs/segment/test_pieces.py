from pathlib import Path

import numpy as np
import pytest

from treadle.data.samples import Facts, Sample
from treadle.data.structures.masks import Mask
from treadle.jobs.segment import batches


def pieces_of(width, height, base_size, crop):
    sample = Sample("a", Path("a.jpg"), Mask(Path("a.png"), {}), facts=Facts(width=width, height=height))
    return [own.target for own in batches.cut_pieces([sample], base_size, crop)]


@pytest.mark.parametrize("seed", range(20))
def test_pieces_cover_a_picture_of_any_shape_once(seed):
    width, height = np.random.default_rng(seed).integers(20, 700, size=2).tolist()
    covered = np.zeros((height, width), int)
    for piece in pieces_of(width, height, (None, 64)[seed % 2], (64, 64)):
        left, top, right, bottom = piece.box
        assert right <= width
        assert bottom <= height
        assert max(piece.size) * piece.scale <= batches.LONGEST_PIECE * 64 + piece.scale
        covered[top:bottom, left:right] += 1
    assert (covered == 1).all()


@pytest.mark.parametrize(("size", "expected"), [((240, 180), (384, 288)), ((180, 240), (288, 384))])
def test_a_photo_stays_whole_and_keeps_its_shape(size, expected):
    assert batches.cached_size(pieces_of(*size, 288, (256, 192))) == expected
